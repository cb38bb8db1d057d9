"""The working memory of one meta-training step, against the length of the inner loop.

Nothing is run: the figures are the temporary buffers that XLA assigns to the compiled step.
"""

import argparse
import functools

import jax
import numpy as np
import optax

import pacjax
from benchmarks.report import Row, write_report

NETWORK = pacjax.networks.MLP((64, 64, 64), activation="relu")
NUM_TASKS, NUM_INPUTS, SUPPORT_SIZE, QUERY_SIZE = 4, 16, 100, 100


def learners(steps: int) -> dict[str, pacjax.MetaLearner]:
    """Every method with `steps` inner steps, on one network."""
    point = pacjax.base.point(NETWORK)
    gibbs = pacjax.base.first_order(NETWORK, inner_steps=steps)
    maml = functools.partial(pacjax.maml, point, inner_steps=steps)
    return {
        "MAML": maml(),
        "MAML, rematerialised": maml(remat=True),
        "first-order MAML": maml(first_order=True),
        "implicit MAML": pacjax.implicit_maml(point, inner_steps=steps),
        "PACMAML": pacjax.pacmaml(gibbs),
    }


def step_mebibytes(learner: pacjax.MetaLearner, tasks: pacjax.TaskSet) -> float:
    """The temporary memory of the compiled step."""
    init, step = pacjax.trainer(learner, optax.adam(1e-3))
    state = jax.eval_shape(init, jax.random.key(0), tasks)
    analysis = jax.jit(step).lower(state, tasks).compile().memory_analysis()
    assert analysis is not None
    return analysis.temp_size_in_bytes / 2**20


def measure(quick: bool = False) -> list[Row]:
    """A row for each method and length of the inner loop."""
    support, query = (
        pacjax.Data(np.zeros((size, NUM_INPUTS)), np.zeros(size))
        for size in (SUPPORT_SIZE, QUERY_SIZE)
    )
    tasks = pacjax.stack_tasks([pacjax.Task(support, query)] * NUM_TASKS)
    return [
        {
            "setting": f"{NUM_TASKS} tasks of {SUPPORT_SIZE} + {QUERY_SIZE} rows",
            "method": name,
            "metric": f"MiB_at_{steps}_steps",
            "value": step_mebibytes(learner, tasks),
        }
        for steps in ((5, 200) if quick else (5, 50, 200))
        for name, learner in learners(steps).items()
        if not quick or name in ("MAML", "MAML, rematerialised", "PACMAML")
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="three methods at two lengths")
    parser.add_argument("--out", help="where to write the JSON report")
    arguments = parser.parse_args()
    write_report("benchmarks.memory", measure(arguments.quick), arguments.out)
