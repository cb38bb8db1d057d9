"""The names under which model files and checkpoints know our functions, classes and arrays.

They are stated as strings, so that renaming something in Python changes no file. A stated name
never changes without a migration; see docs/model-format.md.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pacjax import trees

Part = TypeVar("Part")


def stored_as(name: str) -> Callable[[Part], Part]:
    """State the name of a function or class in a learner's `config`."""

    def mark(part: Any) -> Any:
        part._stored_name = name
        return part

    return mark


def stored_name(part: Any) -> str | None:
    """The name that `stored_as` gave to this very function or class. A subclass has none."""
    return getattr(part, "__dict__", {}).get("_stored_name")


def stored_fields(**names: str) -> Callable[[Part], Part]:
    """State the name of each field of a named tuple or dataclass, as `field="stored name"`."""

    def mark(cls: Any) -> Any:
        fields = getattr(cls, "_fields", None) or [
            field.name for field in dataclasses.fields(cls) if not field.metadata.get("static")
        ]
        if set(names) != set(fields) or len(set(names.values())) < len(names):
            raise TypeError(f"Give each of {', '.join(fields)} a stored name of its own.")
        cls._stored_fields = names
        return cls

    return mark


def named_leaves(tree: Any) -> dict[str, Any]:
    """A pytree's leaves in their order, by names such as "frozen/scaling/x_mean".

    A name is made of dict keys, list positions and `stored_fields`. A class that states none, such
    as an optimiser's state, gives its fields' own names.
    """
    return {"/".join(steps): leaf for steps, leaf in _walk(tree, ())}


def map_named(function: Callable[[str, Any], Any], tree: Any) -> Any:
    """`tree` with each leaf replaced by `function(name, leaf)`."""
    names = ("/".join(steps) for steps, _ in _walk(tree, ()))
    return trees.map(lambda leaf: function(next(names), leaf), tree)


def _walk(node: Any, steps: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    stated = getattr(type(node), "_stored_fields", {})
    if (children := trees.children(node)) is None:
        yield steps, node
    for step, child in children or ():
        yield from _walk(child, (*steps, stated.get(step, step)))
