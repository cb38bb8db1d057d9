"""Further inputs that tell the default which cells it does not know; see `Roles.marks`."""

import logging
import zlib

import numpy as np

from pacjax.data.wording import counted
from pacjax.tables.columns.column import MISSING, UNSEEN, Column, loosely
from pacjax.tables.files.table import Table

# What people write for a missing number.
_PLACEHOLDERS = [sign * (10.0**digits - 1) for sign in (-1, 1) for digits in range(2, 10)]

log = logging.getLogger(__name__)


def marks(column: Column, table: Table) -> np.ndarray:
    """-1 where a cell is missing, a code from 1 up for a level unseen in training, and else 0.

    A column that `is_coded` has 1 for a gap, its levels from 2 up, and negative unseen ones.
    """
    if column.kind == "text":
        codes, (index, texts) = column.codes(table), table.levels(column.name)
        # float32 holds whole numbers of 24 bits.
        hashes = np.array([1 + zlib.crc32(loosely(text).encode()) % 2**23 for text in texts], int)
        if column.is_coded:
            return np.where(codes == UNSEEN, -hashes[index], np.where(codes < 0, 1, codes + 2))
        return np.where(codes == UNSEEN, hashes[index], -1 * (codes == MISSING))
    values = column.values(table)
    is_far = np.abs(values - column.centre) > column.spread
    if is_far.any() and (is_far := is_far & np.isin(values, _PLACEHOLDERS)).any():
        log.warning(
            f"{table.source}: {counted(is_far.sum(), 'row')} with a {column.name!r} of "
            f"{values[is_far][0]:.0f}, far outside its range in training, taken for missing (first "
            f"at {table.first(is_far)})."
        )
    return -1 * (is_far | np.isnan(values))
