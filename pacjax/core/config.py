"""A learner's settings as plain JSON values, from which it can be built again.

A call is `{"call": name, "arguments": {...}}`. One of our functions or an optax optimiser, passed
as a value, is `{"function": name}`, with `"arguments"` too if `functools.partial` set some.
Our names are those stated by `stored_as`. Anything without one is the user's own, and is
`{"custom": name}`.
"""

import copyreg
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np

from pacjax.data.naming import stored_name
from pacjax.deferred import is_array, is_tracer, jax, once_imported, optax

Config: TypeAlias = dict[str, Any]
Arguments = ParamSpec("Arguments")
Built = TypeVar("Built")

_OPTIMIZERS = {
    f"optax.{name}": name for name in ("adagrad", "adam", "adamw", "lbfgs", "rmsprop", "sgd")
}


class _Recorded(dict[str, Any]):
    """A config that remembers its call, and what that built. Copies of it are plain dicts."""

    rebuild: Callable[[], Any]
    built: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


# JAX would take a subclass of dict for a leaf.
once_imported(
    lambda: jax.tree_util.register_pytree_node(
        _Recorded, lambda config: ([dict(config)], None), lambda _, children: children[0]
    )
)


def recorded(factory: Callable[Arguments, Built]) -> Callable[Arguments, Built]:
    """Make a factory of named tuples write its call, defaults included, into their `config`.

    A file can build it again only if it also has a name from `stored_as`. Pickle, which
    cannot store the closures in such a tuple, repeats the call.
    """
    signature = inspect.signature(factory)

    @functools.wraps(factory)
    def build(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Built:
        built: Any = factory(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        config = _Recorded(_call(build, bound.arguments))
        config.rebuild, config.built = functools.partial(build, *args, **kwargs), built
        copyreg.pickle(type(built), _reduce)
        return built._replace(config=config)

    vars(build)["_is_recorded"] = True
    return build


def describe(value: Any) -> Any:
    """`value` as JSON values."""
    if (isinstance(value, np.generic) or is_array(value)) and np.ndim(value) == 0:
        return {"custom": "traced value"} if is_tracer(value) else value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(getattr(value, "config", None), dict):
        return value.config
    if type(value) in (tuple, list):
        return [describe(item) for item in value]
    if dataclasses.is_dataclass(value):
        # Flax adds `parent` and `name` to every module.
        names = (f.name for f in dataclasses.fields(value) if f.name not in ("parent", "name"))
        return _call(type(value), {name: getattr(value, name) for name in names})
    if isinstance(value, functools.partial) and not value.args:
        return describe(value.func) | {"arguments": _describe_all(value.keywords)}
    if stored_name(value) and _kind(value) == "function":
        return {"function": stored_name(value)}
    for name, optimizer in _OPTIMIZERS.items():
        if value is getattr(optax, optimizer):
            return {"function": name}
    return {"custom": _name(value if hasattr(value, "__name__") else type(value))}


def rebuild(config: Any, parts: Collection[Any]) -> Any:
    """Undo `describe`, calling only optax's optimisers and those `parts` with a stored name."""
    if isinstance(config, list):
        return tuple(rebuild(item, parts) for item in config)
    if not isinstance(config, dict):
        return config
    if "custom" in config:
        raise ValueError(
            f"The learner has a part of your own ({config['custom']}), and a file holds no code. "
            "Build the same learner again and pass it: pacjax.load(path, learner=...)."
        )
    kind = "call" if "call" in config else "function"
    name = config[kind]
    # A factory and a function may share a name, as the two `bounded_cross_entropy` do.
    ours = (part for part in parts if stored_name(part) == name and _kind(part) == kind)
    factory = getattr(optax, _OPTIMIZERS[name]) if name in _OPTIMIZERS else next(ours, None)
    if factory is None:
        raise ValueError(f"This version of pacjax has no `{name}`. Upgrade pacjax.")
    arguments = {k: rebuild(v, parts) for k, v in config.get("arguments", {}).items()}
    if kind == "function":
        return functools.partial(factory, **arguments) if arguments else factory
    bound = inspect.signature(factory).bind_partial()
    if unknown := sorted(arguments.keys() - bound.signature.parameters.keys()):
        raise ValueError(f"In this version, `{name}` has no `{unknown[0]}`. Upgrade pacjax.")
    bound.arguments.update(arguments)
    return factory(*bound.args, **bound.kwargs)


def as_source(config: Any) -> str:
    """The Python call that a config describes, for a person to copy."""
    if isinstance(config, list):
        return f"({''.join(f'{as_source(item)}, ' for item in config).removesuffix(' ')})"
    if not isinstance(config, dict):
        return repr(config)
    name, arguments = (
        next(v for k, v in config.items() if k != "arguments"),
        config.get("arguments"),
    )
    if arguments is None:
        return str(name)
    if "kernels" in arguments:
        return f"{name}{as_source(arguments['kernels'])}"
    listed = ", ".join(f"{key}={as_source(value)}" for key, value in arguments.items())
    return f"partial({name}, {listed})" if "function" in config else f"{name}({listed})"


def first_difference(
    saved: Any, given: Any, where: str, strict: bool
) -> tuple[str, Any, Any] | None:
    """The path and values where two JSON values first differ.

    Args:
        strict: Whether to count names that only `given` has. Among settings, these are newer than
            what was saved.
    """
    if isinstance(saved, dict) and isinstance(given, dict):
        # Only our own factories gain settings. A keyword bound to a function is a change.
        strict = strict or "function" in saved or "custom" in saved
        for name in saved | given if strict else saved:
            inner = where if name == "arguments" else f"{where}.{name}".lstrip(".")
            if difference := first_difference(saved.get(name), given.get(name), inner, strict):
                return difference
        return None
    if isinstance(saved, float) and isinstance(given, float):
        same = math.isclose(saved, given, rel_tol=1e-4)
    else:
        same = saved == given
    return None if same else (where, saved, given)


def _reduce(part: Any) -> tuple[Any, ...]:
    """For pickle: the call that built a named tuple, and the fields that were replaced since."""
    config = part.config
    if not isinstance(config, _Recorded) or type(config.built) is not type(part):
        return type(part), tuple(part)
    fields = zip(part._fields, part, config.built, strict=True)
    replaced = {name: now for name, now, then in fields if now is not then and name != "config"}
    return _restored, (config.rebuild, replaced)


def _restored(rebuild: Callable[[], Any], replaced: dict[str, Any]) -> Any:
    return rebuild()._replace(**replaced)


def _call(factory: Any, arguments: Mapping[str, Any]) -> Config:
    kind = "call" if stored_name(factory) else "custom"
    return {kind: _name(factory), "arguments": _describe_all(arguments)}


def _describe_all(arguments: Mapping[str, Any]) -> Config:
    return {name: describe(value) for name, value in arguments.items()}


def _name(part: Any) -> str:
    return stored_name(part) or part.__name__


def _kind(part: Any) -> str:
    """Classes and recorded factories are called. Other functions are passed as they are."""
    return "call" if inspect.isclass(part) or hasattr(part, "_is_recorded") else "function"
