"""Meta-train your own NNX network on a 2x2 mesh, certify it and export it.

    JAX_NUM_CPU_DEVICES=4 python examples/own_network.py FOLDER

Kill it at any moment and run it again: it goes on from its last checkpoint. Each task is a shop, in
which an item's sales depend on its measurements and on the words of its title.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import pacjax

NUM_WORDS = 12


class Sales(nnx.Module):
    """What all shops have in common. A Gaussian process adds each shop's own level."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.words = nnx.Embed(NUM_WORDS, 4, rngs=rngs)
        self.hidden = nnx.Linear(2 + 4, 32, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.head = nnx.Linear(32, 1, rngs=rngs)

    def __call__(self, x: dict[str, jax.Array]) -> jax.Array:
        features = jnp.concatenate([x["size"], self.words(x["title"]).mean(axis=1)], axis=1)
        return self.head(self.dropout(nnx.tanh(self.hidden(features))))


def shops(seed: int, count: int) -> pacjax.TaskSet:
    """Made-up shops, of 8 to 12 items each."""
    rng, appeal = np.random.default_rng(seed), np.linspace(-2, 2, NUM_WORDS)
    tasks = []
    for rows in rng.integers(8, 13, count):
        size, title = rng.normal(50, 10, (rows, 2)), rng.integers(NUM_WORDS, size=(rows, 3))
        sales = np.sin(size[:, 0] / 10) + appeal[title].mean(axis=1) + rng.normal(10, 1)
        tasks.append(({"size": size, "title": title}, sales + rng.normal(0, 0.1, rows)))
    return pacjax.stack_tasks(tasks)


def main(folder: Path, num_steps: int, checkpoint_seconds: float) -> None:
    """Write the checkpoints, the model and the exported program to `folder`."""
    train_key, certify_key, adapt_key = jax.random.split(jax.random.key(0), 3)
    network = pacjax.networks.as_network(Sales, dropout=True)
    learner = pacjax.pacoh(pacjax.base.gp(network, pacjax.base.kernels.constant()), num_particles=2)

    mesh = jax.make_mesh((2, 2), ("data", "model"))
    with jax.set_mesh(mesh):
        state, _ = pacjax.fit(
            train_key,
            learner,
            shops(0, 100),
            optax.adam(1e-2),
            num_steps,
            tasks_per_step=8,
            mesh=mesh,
            task_axis="data",
            checkpoint_dir=folder / "checkpoints",
            checkpoint_seconds=checkpoint_seconds,
            callback=lambda report: print(f"step {report.step}", flush=True),
        )
        new_shops, loss = shops(1, 200), pacjax.losses.tolerance(0.5)
        print(
            pacjax.certify(certify_key, learner, state.shared, new_shops, 4, loss=loss, mesh=mesh)
        )

    pacjax.save(folder / "model.safetensors", learner, state)
    program = pacjax.export_adapt_and_predict(adapt_key, learner, state.shared, new_shops[0].data)
    (folder / "predict.jaxexport").write_bytes(program.serialize())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--checkpoint-seconds", type=float, default=30.0)
    arguments = parser.parse_args()
    main(arguments.folder, arguments.steps, arguments.checkpoint_seconds)
