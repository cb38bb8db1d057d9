"""From texts to a BERT's token ids."""

from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from pacjax.extras import import_extra

# One text, or a pair of them.
Text: TypeAlias = str | Sequence[str]


def in_order(texts: Iterable[Text]) -> list[Text]:
    """The texts as a list. A table gives its rows, where iterating would give its header."""
    if isinstance(texts, str):
        raise TypeError("`texts` is one string. Pass a list of them, even for a single text.")
    if isinstance(texts, Mapping | Set) or not isinstance(texts, Iterable):
        raise TypeError(f"`texts` is a {type(texts).__name__}. Pass a list or a column of them.")
    return list(np.asarray(texts, object) if hasattr(texts, "columns") else texts)


def are_pairs(texts: Iterable[Text]) -> set[bool]:
    """Whether they are pairs: both answers for a mixture."""
    return {len(_checked(text, i)) == 2 for i, text in enumerate(texts)}


def pair_types(path: Path) -> tuple[int, int]:
    """The segment ids that a tokenizer gives to the first and to the second text of a pair."""
    types = _open(path).encode("a", "a").type_ids
    return types[0], types[-1]


def tokenize(path: Path, texts: Sequence[Text], length: int, *, by_type: bool) -> np.ndarray:
    """`[texts, length, 2]`: each token's id, and 1 or 2 for its text of the pair, or 0.

    Args:
        by_type: Whether the tokenizer's segment ids tell the two texts apart.
    """
    items = [_checked(text, i) for i, text in enumerate(texts)]
    if not items:
        raise ValueError("There are no texts. Pass at least one.")
    tokenizer = _open(path)
    tokenizer.enable_truncation(length)
    tokens = np.zeros((len(items), length, 2), np.int32)
    for row, item in zip(tokens, items, strict=True):
        found = tokenizer.encode(*item)
        second = found.type_ids if by_type else np.cumsum(np.equal(found.sequence_ids, 1)) > 0
        row[: len(found), 0], row[: len(found), 1] = found.ids, np.add(second, 1)
    return tokens


def _open(path: Path) -> Any:
    try:
        tokenizer = import_extra("tokenizers", "text").Tokenizer.from_buffer(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not whole ({error}). Get it again.") from None
    tokenizer.no_padding()
    return tokenizer


def _checked(text: Any, index: int) -> tuple[str, ...]:
    parts = tuple(text) if isinstance(text, tuple | list | np.ndarray) else (text,)
    if len(parts) not in (1, 2) or not all(isinstance(part, str) for part in parts):
        raise ValueError(
            f"Text {index} is {text!r:.80}, not a string or a pair of strings. Fill it in, or "
            "leave it out."
        )
    # Half of an emoji, as cutting UTF-16 leaves, is no character, and the tokenizer would raise.
    return tuple(part.encode(errors="ignore").decode() for part in parts)
