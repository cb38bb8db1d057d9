"""Pytrees for code that may run before JAX is imported; see `deferred`.

Until then a tree can hold only Python's containers and our dataclasses, which are walked here.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from pacjax.deferred import has_jax, jax, once_imported

Class = TypeVar("Class", bound=type)


def node(cls: Class) -> Class:
    """`jax.tree_util.register_dataclass`."""
    fields = dataclasses.fields(cls)
    cls._children = [f.name for f in fields if not f.metadata.get("static")]  # type: ignore[attr-defined]
    once_imported(lambda: jax.tree_util.register_dataclass(cls))
    return cls


def map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`jax.tree.map`."""
    if has_jax():
        return jax.tree.map(function, tree, *others)
    return _map(function, tree, *others)


def _map(function: Callable[..., Any], *alike: Any) -> Any:
    if (kind := type(tree := alike[0])) is dict:
        return {name: _map(function, *[one[name] for one in alike]) for name in sorted(tree)}
    if kind in (list, tuple) or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        found = [_map(function, *parts) for parts in zip(*alike, strict=True)]
        return kind(found) if kind in (list, tuple) else kind(*found)
    if hasattr(kind, "_children"):
        fields = _map(function, *[_children(one) for one in alike])
        return dataclasses.replace(tree, **fields)
    return None if tree is None else function(*alike)


def leaves(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    """`jax.tree.leaves`."""
    if has_jax():
        return jax.tree.leaves(tree, is_leaf)
    if (is_leaf and is_leaf(tree)) or (own := _children(tree)) is None:
        return [tree]
    return [leaf for child in own.values() for leaf in leaves(child, is_leaf)]


def children(tree: Any) -> list[tuple[str, Any]] | None:
    """Those one level down, with their keys, positions or field names. A leaf has None."""
    if not has_jax():
        own = _children(tree)
        return None if own is None else [(str(name), child) for name, child in own.items()]
    found = jax.tree.leaves_with_path(tree, is_leaf=lambda part: part is not tree)
    if found and not found[0][0]:
        return None
    return [(jax.tree_util.keystr(path, simple=True), child) for path, child in found]


def to_numpy(tree: Any) -> Any:
    """`jax.device_get`."""
    return jax.device_get(tree) if has_jax() else tree


def _children(tree: Any) -> dict[Any, Any] | None:
    kind = type(tree)
    if kind is dict:
        return {name: tree[name] for name in sorted(tree)}
    if kind in (list, tuple):
        return dict(enumerate(tree))
    if isinstance(tree, tuple) and hasattr(kind, "_fields"):
        return dict(zip(kind._fields, tree, strict=True))
    if hasattr(kind, "_children"):
        return {name: getattr(tree, name) for name in kind._children}
    return {} if tree is None else None
