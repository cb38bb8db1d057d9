"""Bringing the contents of an older model file up to date, one version at a time.

A step works on stored names and plain values alone, so it stays right however the code changes.
"""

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


# The first step reads version 1, the second version 2, and so on.
STEPS = (_from_version_1,)
FORMAT_VERSION = len(STEPS) + 1


def migrated(contents: Contents, version: int) -> Contents:
    """The contents of a file of this version, as `FORMAT_VERSION` has them."""
    for step in STEPS[version - 1 :]:
        contents = step(contents)
    return contents
