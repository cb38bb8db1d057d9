"""A sweep's runs side by side: the state and the chunk of one run, mapped."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import optax
from jax.sharding import Mesh, PartitionSpec

from pacjax.core.learner import MetaLearner, PyTree
from pacjax.data import Batch, Summary
from pacjax.data.batch import gather_batch, row_caps, sample_ids
from pacjax.data.devices import AXES, to_devices
from pacjax.data.task import AnyArray
from pacjax.training.chunks import Chunk, Outcome, take_steps
from pacjax.training.feeds import Draw, Feed, Inputs
from pacjax.training.run import REVIEW_STEPS
from pacjax.training.step import State, begin, step_keys
from pacjax.training.sweep_plans import Draws, Optimizer


class Choice(NamedTuple):
    """What sets one run apart, besides its key."""

    hyper: dict[str, AnyArray]
    optimizer: dict[str, AnyArray]
    draw: AnyArray


class SweepFeed(Feed):
    """All tasks on every device, and each run's `Choice` on its own."""

    def __init__(
        self,
        draws: Draws,
        choices: Choice,
        tasks_per_step: int | None,
        max_rows: int | None,
        mesh: Mesh | None,
    ) -> None:
        super().__init__(mesh)
        self.draw = Draw(_from_members, (tasks_per_step, row_caps(draws.pool, max_rows)))
        self._inputs = Inputs(
            self.by_run(choices), self.to_all_devices((draws.pool, draws.members))
        )

    def by_run(self, tree: PyTree) -> PyTree:
        """Arrays with a leading axis of runs, on the devices of those runs."""
        return jax.device_put(tree) if self.mesh is None else to_devices(tree, self.mesh, AXES)


@functools.lru_cache(maxsize=16)
def compile_runs(
    learner: MetaLearner, optimizer: Optimizer, draw: Draw, mesh: Mesh | None
) -> tuple[Callable[[jax.Array, Summary, Choice], State], Chunk]:
    """The runs' first states, and their chunk, whose info is `[steps, runs]`."""

    def built(choice: Choice) -> optax.GradientTransformation:
        return optimizer(**choice.optimizer) if callable(optimizer) else optimizer

    def init(key: jax.Array, summary: Summary, choice: Choice) -> State:
        state = begin(learner, built(choice), key, summary)
        frozen = state.shared.frozen | choice.hyper
        return state._replace(shared=state.shared._replace(frozen=frozen))

    def chunk(state: State, inputs: Inputs, count: jax.Array) -> Outcome:
        own = built(inputs.split)
        return take_steps(learner, own, draw, state, inputs, count, most=REVIEW_STEPS)

    def specs(axes: PyTree) -> PyTree:
        def spec(axis: int | None) -> PartitionSpec:
            return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, AXES)

        return jax.tree.map(spec, axes, is_leaf=lambda axis: axis is None)

    def over_runs(function: Callable[..., PyTree], ins: PyTree, outs: PyTree) -> PyTree:
        function = jax.vmap(function, ins, outs)
        if mesh is not None:
            function = jax.shard_map(
                function, mesh=mesh, in_specs=specs(ins), out_specs=specs(outs), check_vma=False
            )
        return jax.jit(function)

    return over_runs(init, (0, 0, 0), 0), over_runs(chunk, (0, Inputs(0, None), None), (0, 1, 0))


def _from_members(
    state: State,
    inputs: Inputs,
    index: jax.Array,
    axis_name: None,
    tasks_per_step: int | None,
    caps: tuple[int, ...],
) -> tuple[Batch, None]:
    (pool, members), (ids_key, rows_key, _) = inputs.whole, step_keys(state)
    ids = sample_ids(ids_key, members.shape[1], tasks_per_step)
    return gather_batch(rows_key, pool, members[inputs.split.draw, ids], ids, caps), None
