"""Labelled texts: GLUE (Wang et al., 2019) and the few-shot tasks of Bansal et al. (2020)."""

import json
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from pacjax.data.wording import listed
from pacjax.environments.archives import DAMAGE, open_entries
from pacjax.environments.splits import require_download

GLUE_ADDRESS = "https://gluebenchmark.com/tasks"
LEOPARD_ADDRESS = "https://github.com/iesl/leopard"

# Each task's columns: its texts, then its label.
_GLUE = {
    "MNLI": ("sentence1", "sentence2", "gold_label"),
    "MRPC": ("#1 String", "#2 String", "Quality"),
    "QNLI": ("question", "sentence", "label"),
    "QQP": ("question1", "question2", "is_duplicate"),
    "RTE": ("sentence1", "sentence2", "label"),
    "SNLI": ("sentence1", "sentence2", "gold_label"),
    "SST-2": ("sentence", "label"),
}


class Texts(NamedTuple):
    """Labelled texts, in the order of their file.

    Attributes:
        texts: Strings, or pairs of strings, as `networks.Bert.encode` takes them.
        labels: One for each, as the file spells it.
    """

    texts: list[str | tuple[str, str]]
    labels: list[str]


def glue(path: str | os.PathLike[str], task: str, split: str = "train") -> Texts:
    """One file of a GLUE task. A warning names the lines that hold no labelled example.

    Args:
        path: A folder or archive with `<task>/<split>.tsv` somewhere in it.
        task: "MNLI", "MRPC", "QNLI", "QQP", "RTE", "SNLI" or "SST-2".
        split: Such as "train", "dev" or "dev_matched".

    Returns:
        `Texts`, with one label for each text or pair.
    """
    if task not in _GLUE:
        raise ValueError(f"task={task!r}; choose from {list(_GLUE)}.")
    files = _files(path, task, re.escape(f"{split}.tsv"), "GLUE", GLUE_ADDRESS)
    name, content = next(files)
    # Nothing is quoted, and characters that `splitlines` would break at occur within texts.
    header, *lines = (line.removesuffix("\r").split("\t") for line in content.split("\n"))
    if missing := [column for column in _GLUE[task] if column not in header]:
        raise ValueError(
            f"{name} has no column {listed(missing)}. Choose a labelled split, such as 'train'."
        )
    places = [header.index(column) for column in _GLUE[task]]
    if header[-1] == "gold_label":
        # SNLI's lines have one to five annotators' labels ahead of the agreed one.
        places[-1], header = -1, header[: max(places[:-1]) + 2]
    found, unusable = Texts([], []), []
    for number, cells in enumerate(lines, start=2):
        if len(cells) >= len(header) and cells[places[-1]] not in ("", "-"):
            *texts, label = (cells[place] for place in places)
            found.texts.append(texts[0] if len(texts) == 1 else (texts[0], texts[1]))
            found.labels.append(label)
        elif cells != [""]:
            unusable.append(str(number))
    if not found.labels:
        raise ValueError(f"{name} has no labelled example. Get it again from {GLUE_ADDRESS}.")
    if unusable:
        message = f"{name}: left out for a missing text or label: line "
        warnings.warn(message + listed(unusable, quoted=False), stacklevel=2)
    return found


def leopard(path: str | os.PathLike[str], task: str) -> dict[str, Texts]:
    """All files of one LEOPARD task, as "train_<draw>_<shots>" and "eval".

    An empty file, of which the release has one, is named in a warning and returned with no texts.

    Args:
        path: A folder or archive with the release's `<task>/*.json` somewhere in it.
        task: The name of a task's folder, such as "airline" or "conll".

    Returns:
        The `Texts` of each file, by those names.
    """
    parts, pattern = {}, r".*?_(train_\d+_\d+|eval\w*)\.json"
    for name, content in _files(path, task, pattern, "LEOPARD", LEOPARD_ADDRESS):
        try:
            examples = json.loads(content)
            texts = [
                (one["sentence1"], one["sentence2"]) if "sentence2" in one else one["sentence1"]
                for one in examples
            ]
            labels = [str(one["label"]) for one in examples]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"{name} is not a list of labelled texts ({error!r}). Get it again from "
                f"{LEOPARD_ADDRESS}."
            ) from None
        if not texts:
            warnings.warn(f"{name} holds no examples.", stacklevel=2)
        parts[re.sub(pattern, r"\1", name.name)] = Texts(texts, labels)
    return dict(sorted(parts.items()))


def _files(
    path: str | os.PathLike[str], task: str, pattern: str, what: str, address: str
) -> Iterator[tuple[PurePosixPath, str]]:
    """The name and text of every matching file in a folder named `task`; at least one."""
    source = require_download(path, what, address)
    with open_entries(source) as entries:
        inside = {
            name: how
            for name, how in entries.items()
            if how and (name.parent.name or source.name) == task
        }
        chosen = {name: how for name, how in inside.items() if re.fullmatch(pattern, name.name)}
        if not chosen:
            has = listed([name.name for name in inside]) or "no files"
            raise FileNotFoundError(
                f"{path} lacks that part of {what}: for {task!r} it has {has}. Check the names, "
                f"or download it from {address}."
            )
        for name, how in chosen.items():
            try:
                stream = how()
                assert stream is not None
                with stream:
                    content = stream.read().decode("utf-8-sig")
            except (*DAMAGE, UnicodeDecodeError):
                raise ValueError(f"{name} is damaged. Get it again from {address}.") from None
            yield name, content
