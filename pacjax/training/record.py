"""A run so far: all that a checkpoint must hold for the run to go on as if unbroken."""

import dataclasses
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from pacjax.core.learner import PyTree
from pacjax.data.devices import is_key, map_arrays, to_host
from pacjax.data.naming import map_named, named_leaves, stored_fields
from pacjax.training.gradients import Info
from pacjax.training.history import History
from pacjax.training.step import State

Arrays = dict[str, np.ndarray]
_CLEARLY_WORSE = 0.1  # nats for each target


@stored_fields(states="states", kept="kept", lowest="lowest")
class Copies(NamedTuple):
    """The `Folds`' states, their parameters at the best step, and the best of the tasks' losses."""

    states: list[State]
    kept: list[PyTree]
    lowest: np.ndarray


@dataclasses.dataclass
class Record:
    """The state after `done` steps, their info, the validation losses and the best state.

    Attributes:
        memory: If given, the info of only about this many of the latest steps is kept.
    """

    state: State
    done: int = 0
    infos: list[Info] = dataclasses.field(default_factory=list)
    losses: dict[int, float] = dataclasses.field(default_factory=dict)
    best: State | None = None
    best_step: int = 0
    memory: int | None = None
    copies: Copies | None = None

    def extend(self, state: State, info: Info) -> None:
        """Add a chunk."""
        self.state, self.done = state, self.done + len(info.objective)
        self.infos.append(info)
        while self.memory and sum(len(part.objective) for part in self.infos[1:]) >= self.memory:
            del self.infos[0]

    def score(self, loss: float, keep: bool | None = None) -> None:
        """Add the validation loss of the present state, and by default `keep` it if it is best."""
        if loss < self.losses.get(self.best_step, math.inf) if keep is None else keep:
            self.best, self.best_step = self.state, self.done
        self.losses[self.done] = loss

    def stalled(self, patience: int | None) -> bool:
        """Whether validation has found nothing better for `patience` steps."""
        # Nobody asked the copies to stop the run, so they do so only once it is clearly lost.
        losses = list(self.losses.values())
        if self.copies and not (losses and min(losses[-3:]) > min(losses) + _CLEARLY_WORSE):
            return False
        return next(reversed(self.losses), 0) - self.best_step >= (patience or math.inf)

    def means(self, count: int) -> dict[str, float]:
        """The objective and terms, averaged over the last `count` steps."""
        parts: list[Info] = []
        for info in reversed(self.infos):
            if sum(len(part.objective) for part in parts) >= count:
                break
            parts.insert(0, info)
        with np.errstate(invalid="ignore", over="ignore"):
            objective, terms = jax.tree.map(
                lambda *a: float(np.concatenate(a)[-count:].mean()), *parts
            )
        return {**terms, "objective": objective}

    def history(self, end: int | None = None) -> History:
        """The run, up to step `end`."""
        parts = [tuple(info) for info in self.infos] or [(np.zeros(0), {})]
        objective, terms = jax.tree.map(lambda *a: np.concatenate(a)[:end], *parts)
        steps, losses = np.array(list(self.losses), int), np.array(list(self.losses.values()))
        return History(objective, terms, steps, losses)

    def to_arrays(self, collect: Callable[[State], State]) -> Arrays:
        """Everything by name, with states in the layout of one device."""
        best = None if self.best is None else collect(self.best)
        copies = self.copies and self.copies._replace(states=[*map(collect, self.copies.states)])
        states = {"state": collect(self.state), "best": best, "copies": to_host(copies)}
        return named(states | {"history": self.history()})

    @classmethod
    def from_arrays(cls, arrays: Arrays, like: State, place: Callable[[State], State]) -> "Record":
        """Undo `to_arrays`, for a state with the structure of `like`."""

        def tree_at(prefix: str, like: PyTree) -> PyTree:
            def fill(name: str, leaf: jax.Array) -> PyTree:
                return map_arrays(lambda _: arrays[f"{prefix}/{name}"], leaf)

            return map_named(fill, like)

        record, objective = cls(place(tree_at("state", like))), arrays["history/objective"]
        terms = {
            name.removeprefix("history/terms/"): array
            for name, array in arrays.items()
            if name.startswith("history/terms/")
        }
        record.extend(record.state, Info(objective, terms))  # type: ignore[arg-type]
        steps, losses = arrays["history/validation_steps"], arrays["history/validation_loss"]
        record.losses = dict(zip(steps.tolist(), losses.tolist(), strict=True))
        if "best/step" in arrays:
            record.best = place(tree_at("best", like))
            record.best_step = record.done - int(arrays["state/step"] - arrays["best/step"])
        if count := sum(bool(re.fullmatch(r"copies/states/\d+/step", name)) for name in arrays):
            blank = Copies([like] * count, [like.shared.params] * count, np.zeros(0))
            copies = tree_at("copies", blank)
            record.copies = copies._replace(states=[*map(place, copies.states)])
        return record


def named(tree: PyTree) -> Arrays:
    """A tree's arrays by their stored names."""
    return {
        name: np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
        for name, leaf in named_leaves(tree).items()
    }


def shapes(tree: PyTree) -> dict[str, str]:
    """The type and shape of each of a tree's arrays, by its stored name."""
    return {name: f"{leaf.dtype}{list(leaf.shape)}" for name, leaf in named_leaves(tree).items()}
