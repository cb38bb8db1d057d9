"""What a network needs besides its weights, and how that reaches it inside `x`."""

import zlib
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.core.learner import PyTree
from pacjax.data import Data, Task
from pacjax.data.inputs import AnyInputs, Supplied


class Needs(NamedTuple):
    """`recipe` keeps `state` in `shared.frozen`, and with `dropout` draws a key for each row."""

    state: PyTree
    dropout: bool


def combined(parts: dict[str, Needs | None]) -> Needs | None:
    """The needs of something made of named parts. Each gets its inputs from `for_part`."""
    needy = {name: needs for name, needs in parts.items() if needs is not None}
    state = {name: needs.state for name, needs in needy.items()}
    return Needs(state, any(needs.dropout for needs in needy.values())) if needy else None


def for_part(x: AnyInputs, name: str) -> AnyInputs:
    """The inputs of one of the `combined` parts, which are plain if it has no needs."""
    if not isinstance(x, Supplied):
        return x
    if name not in x.state:
        return x.x
    salt = jnp.uint32(zlib.crc32(name.encode()))
    keys = None if x.keys is None else jax.vmap(jax.random.fold_in, (0, None))(x.keys, salt)
    return Supplied(x.x, keys, x.state[name])


def supply(x: AnyInputs, state: PyTree) -> AnyInputs:
    """Inputs outside training. `state` is None for a network without needs."""
    return x if state is None else Supplied(x, None, state)


def supply_task(task: Task, state: PyTree, key: jax.Array | None) -> Task:
    """A training task, with dropout if there is a `key`. A row's key depends on no padding."""

    def supplied(data: Data, salt: int) -> Data:
        keys = None
        if key is not None:
            own = jax.random.fold_in(key, jnp.uint32(2**32 - salt))
            keys = jax.vmap(jax.random.fold_in, (None, 0))(own, jnp.cumsum(data.real))
        return data._replace(x=Supplied(data.x, keys, state))

    return task._replace(data=supplied(task.data, 1), query=task.query and supplied(task.query, 2))
