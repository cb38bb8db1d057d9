"""The whole job on synthetic sinusoids."""

import logging
import textwrap
from argparse import Namespace

import jax
import numpy as np
import optax

import pacjax
from pacjax.tables.model.pictures import plotting, require_plot

SHOTS = 5
TRAINING_TASKS = 100

log = logging.getLogger(__name__)


def demo(args: Namespace) -> None:
    """Meta-train, compare with the same learner untrained, certify and plot."""
    require_plot(args.plot)
    train_key, new_key, key = jax.random.split(jax.random.key(args.seed), 3)
    tasks = pacjax.environments.sinusoid(train_key, TRAINING_TASKS + 20, num_rows=2 * SHOTS)
    training, validation = tasks[:TRAINING_TASKS], tasks[TRAINING_TASKS:]
    new = pacjax.environments.sinusoid(new_key, num_tasks=500, num_rows=SHOTS + 100)

    log.info(f"Meta-training PACOH on {TRAINING_TASKS} sinusoids of {2 * SHOTS} points each...")
    learner, optimizer = pacjax.pacoh(pacjax.base.gp()), optax.adam(3e-3)
    trained, _ = pacjax.fit(
        key, learner, training, optimizer, 8000, tasks_per_step=10, validation=validation
    )
    untrained, _ = pacjax.fit(key, learner, training, optimizer, 0, tasks_per_step=10, tune=False)
    priors = {"without meta-training": untrained.shared, "with meta-training": trained.shared}

    print(f"\n{len(new)} new tasks, each after seeing {SHOTS} points (mean +/- standard error):\n")
    print(f"  {'':<24}{'RMSE':<20}95% interval coverage")
    for name, shared in priors.items():
        metrics = pacjax.evaluate(key, learner, shared, new, shots=SHOTS)
        print(f"  {name:<24}{metrics.rmse!r:<20}{metrics.coverage!r}")
    certificate = pacjax.certify(
        key, learner, trained.shared, new, shots=SHOTS, loss=pacjax.losses.tolerance(0.4)
    )
    lines = f"Certificate: {certificate}".splitlines()
    print("", *(textwrap.fill(line, 88, subsequent_indent="  ") for line in lines), "", sep="\n")

    _plot(args.plot, key, learner, priors, new[:3])
    print(f"Saved a plot to {args.plot}.")


def _plot(
    path: str,
    key: jax.Array,
    learner: pacjax.MetaLearner,
    priors: dict[str, pacjax.Shared],
    tasks: pacjax.TaskSet,
) -> None:
    grid = np.linspace(-5, 5, 200)[:, None]
    with plotting(path, rows=len(priors), columns=len(tasks)) as panels:
        for row, (name, shared) in zip(panels, priors.items(), strict=True):
            for i, (axes, task) in enumerate(zip(row, tasks, strict=True)):
                x, y, _ = task.data
                context = pacjax.Data(x[:SHOTS], y[:SHOTS])
                query = pacjax.Data(x[SHOTS:], y[SHOTS:])
                prediction = learner.predict(learner.adapt(key, shared, context), grid)
                pacjax.plots.plot_prediction(axes, grid, prediction, context, query=query)
                axes.set(title=f"New task {i + 1}, {name}", xlabel="x")
            row[0].set(ylabel="y")
        panels[0, 0].legend(loc="upper left")
