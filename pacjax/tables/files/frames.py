"""Tables whose columns have types: DataFrames, Arrow tables, and Parquet files and folders."""

import contextlib
import os
import pathlib
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from pacjax.tables.files.cells import cells_of, spell
from pacjax.tables.files.table import Sheet, require_size

PARQUET_SUFFIXES = ".parquet", ".pq"
MAX_UNPACKED_BYTES = 4 * 10**9
_ROWS_PER_BATCH = 8_192
# Spark's timestamps are otherwise read as nanoseconds, which wrap around after the year 2262.
_INT96: dict[str, Any] = {"coerce_int96_timestamp_unit": "us"}
# These keep the files of deleted rows, and only their log tells which are which.
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
# Or else one gap would turn a column of long ids into rounded floats.
_NULLABLE = {
    pa.from_numpy_dtype(np.dtype(name.lower())): pd.api.types.pandas_dtype(name)
    for name in (f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))
} | {
    pa.bool_(): pd.BooleanDtype(),
    pa.float32(): pd.Float32Dtype(),
    pa.float64(): pd.Float64Dtype(),
    pa.string(): pd.StringDtype(),
    pa.large_string(): pd.StringDtype(),
}


def of_frame(frame: pd.DataFrame, name: str) -> Sheet:
    """A named index counts as columns."""
    if named := [key for key in frame.index.names if key is not None and key not in frame.columns]:
        frame = frame.reset_index(named)
    require_size(name, *frame.shape)
    pairs = [(spell(label), cells_of(column)) for label, column in frame.items()]
    header, columns = [label for label, _ in pairs], [cells for _, cells in pairs]
    return Sheet(name, header, columns, np.arange(len(frame)), "position", frame=frame)


def is_arrow(source: Any) -> bool:
    """Whether Arrow can read it as a table. A single column offers a stream too."""
    return hasattr(source, "__arrow_c_stream__") and len(getattr(source, "shape", (0, 0))) == 2


def of_arrow(source: Any, name: str) -> Sheet:
    """From anything that offers an Arrow stream, such as a Polars frame."""
    return of_frame(arrow_to_pandas(source, name), name)


def arrow_to_pandas(source: Any, name: str = "The table") -> pd.DataFrame:
    """In pandas' nullable types, so that a column keeps its type where there are gaps."""
    table = source if isinstance(source, pa.Table) else pa.table(source)
    require_size(name, table.num_rows, table.num_columns)
    # Polars' categories have a type of text and of index that pandas does not take.
    fields = [
        field.with_type(pa.dictionary(pa.int64(), pa.large_string()))
        if pa.types.is_dictionary(field.type) and pa.types.is_string_view(field.type.value_type)
        else field
        for field in table.schema
    ]
    table = table.cast(pa.schema(fields, table.schema.metadata))
    return table.to_pandas(types_mapper=_NULLABLE.get)


def of_parquet(content: bytes, name: str) -> Sheet:
    """From one file's bytes."""
    import pyarrow.parquet

    with _parsing(name):
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(content), **_INT96)
        _require_small(name, [file.metadata])
        return of_arrow(_joined(name, file.iter_batches(_ROWS_PER_BATCH), file.schema_arrow), name)


def of_parquet_folder(path: str) -> Sheet:
    """All files in it, in the order of their names. A folder `site=A` gives a column `site`."""
    import pyarrow.dataset

    with _parsing(path):
        form = pyarrow.dataset.ParquetFileFormat(**_INT96)
        # With a schema, no file is opened yet.
        found = pyarrow.dataset.dataset(path, pa.schema([]), format=form)
        _require_no_log(found.files)
        if not (files := list(found.get_fragments())):
            raise ValueError(f"{path} is a folder with no Parquet files. Name a table's file.")
        _require_small(path, [file.metadata for file in files])
        stored = pa.unify_schemas([f.physical_schema for f in files], promote_options="permissive")
        within = (pathlib.Path(os.path.relpath(file, path)) for file in found.files)
        parts = (part for file in within for part in file.parent.parts)
        names = {unquote(part.partition("=")[0]): None for part in parts if "=" in part}
        # As text, or the folder site=007 would be the number 7. Polars stores the column too.
        keys = pa.schema((name, pa.string()) for name in names if name not in stored.names)
        whole = pyarrow.dataset.dataset(
            path,
            schema=pa.unify_schemas([stored, keys]),
            format=form,
            partitioning=pyarrow.dataset.partitioning(keys, flavor="hive"),
        )
        batches = whole.to_batches(batch_size=_ROWS_PER_BATCH, use_threads=False)
        return of_arrow(_joined(path, batches, whole.schema), path)


def _require_no_log(files: list[str]) -> None:
    for folder in {folder for file in files for folder in pathlib.Path(file).resolve().parents}:
        if kinds := [kind for pattern, kind in _LOGS.items() if any(folder.glob(pattern))]:
            raise ValueError(
                f"{folder} is a table of {kinds[0]}, whose files can hold deleted rows too. Read "
                "it with that format's own library, and pass the frame or save it as one file."
            )


def _require_small(name: str, files: list[Any]) -> None:
    require_size(name, sum(f.num_rows for f in files), max(f.num_columns for f in files))
    groups = (file.row_group(i) for file in files for i in range(file.num_row_groups))
    _require_bytes(name, sum(group.total_byte_size for group in groups))


def _joined(name: str, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    """A file stores a repeated text once, so the size that it states can be far too low."""
    kept, size = [], 0
    for batch in batches:
        kept.append(batch)
        plain = (cells for cells in batch.columns if not pa.types.is_dictionary(cells.type))
        _require_bytes(name, size := size + sum(cells.nbytes for cells in plain))
    return pa.Table.from_batches(kept, schema)


def _require_bytes(name: str, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(f"{name} is over the limit of 4 GB when unpacked. Keep fewer columns.")


@contextlib.contextmanager
def _parsing(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        cause = " ".join(str(error).split())
        raise ValueError(
            f"{name} cannot be read as Parquet ({cause}). Copy it again. A folder must hold "
            "Parquet files alone."
        ) from None
