"""Bringing the contents of an older model file up to date, one version at a time.

A step works on stored names and plain values alone, so it stays right however the code changes.
"""

import numpy as np

from pacjax.core import default_of_version_2
from pacjax.storage.contents import Contents


def _from_version_1(contents: Contents) -> Contents:
    """Version 2 states the names that version 1 took from Python, and changes none of them.

    Those of version 1's default, "mixed_model" and its two kin, belong to `pacjax.legacy`. A
    model of a table gains the target's range and the outlook, which version 1 did not know.
    Version 1 stored no state of a user's network, which therefore comes from the learner.
    """
    if "table" not in (header := contents.header):
        return contents._replace(header=header | {"lacks_network_state": True})
    return contents._replace(
        header=header | {"table": header["table"] | {"range": None}, "outlook": None}
    )


def _from_version_2(contents: Contents) -> Contents:
    """Version 3 keeps prefixes of hashes where version 2 kept whole ones.

    The whole ones still serve until the model is saved again.
    """
    return _with_prefixes(Contents(*default_of_version_2.converted(*contents)))


def _with_prefixes(contents: Contents) -> Contents:
    arrays = dict(contents.arrays)
    for part in ("table", "calibration"):
        if f"{part}/rows" in arrays:
            arrays[f"{part}/prefixes"] = np.zeros(0, np.int64)
    if "seen" in arrays:
        # Eight bits of a row's entry now tell how varied the targets are. These are not known, so
        # one random bit stays: that of a coin, which gives the shortest prefixes.
        first, second = arrays["seen"].T
        second = np.where(first < 0, second - second % 512 + second % 4, second)
        arrays["seen"] = np.stack([first, second], axis=-1)
    return contents._replace(arrays=arrays)


def fits_version(contents: Contents, version: int) -> bool:
    """Whether a file can be of this version. The checksum of versions 1 and 2 leaves that open."""
    arrays, header = contents
    if version > 1:
        return version > 2 or "table" not in header or "outlook" in header
    return (
        header.keys() <= {"learner", "rows", "table"}
        and (header["learner"] or {}).get("call") != "stacked_model"
        and not np.any(arrays.get("seen", 0) < 0)
    )


# The first step reads version 1, the second version 2, and so on.
STEPS = (_from_version_1, _from_version_2)
FORMAT_VERSION = len(STEPS) + 1


def migrated(contents: Contents, version: int) -> Contents:
    """The contents of a file of this version, as `FORMAT_VERSION` has them."""
    for step in STEPS[version - 1 :]:
        contents = step(contents)
    return contents
