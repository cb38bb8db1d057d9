"""CIFAR-FS on a frozen DINOv2: the nearest mean, and three meta-learners of a linear map on top.

`python -m experiments.images.pretrained` runs just this part, and keeps the other rows of `--out`.
"""

import functools
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import optax

import pacjax
from benchmarks.report import Row
from experiments.cache import cached
from experiments.images import data, features
from experiments.images.data import WAYS, Pools
from experiments.images.grid import estimate
from experiments.images.prototypes import DECIMALS, certificate
from experiments.parts import merged
from experiments.runner import Experiment
from pacjax import base
from pacjax.networks import MLP, Vit

METHODS = "pacoh", "pacmaml", "maml"
OBSERVED_QUERIES = 4
RATE = 0.1

Model = tuple[pacjax.MetaLearner, pacjax.Shared]


class Setting(NamedTuple):
    """The head's fixed scale, and the weight decay that pulls the map towards the identity."""

    scale: float
    decay: float


class Study(NamedTuple):
    """What a preset runs.

    Attributes:
        images: Of each training, validation and test class.
        settings: Those among which each method chooses, on validation classes.
        ways: Of an observed task, of which a step takes one.
        tasks, queries: The test episodes, of which validation has half, and their queries a class.
        most_classes: Keep just the first classes of each split.
    """

    images: tuple[int, int, int]
    settings: tuple[Setting, ...]
    steps: int = 300
    ways: int = 32
    seeds: int = 3
    tasks: int = 1000
    queries: int = 15
    shots: tuple[int, ...] = (1, 5)
    most_classes: int | None = None


_SETTINGS = Setting(5.0, 0.03), Setting(5.0, 0.01), Setting(3.0, 0.01), Setting(10.0, 0.1)
STUDIES = {
    "quick": Study((5, 3, 8), _SETTINGS[:1], 10, 5, 1, 20, 2, shots=(1,), most_classes=5),
    "cpu": Study((60, 50, 100), _SETTINGS),
    "paper": Study((600, 600, 600), _SETTINGS, steps=1000, seeds=5, tasks=2000),
}


class Metric(nn.Module):
    """Features of unit length, less a centre, through a linear map that starts as the identity."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        x = x * jax.lax.rsqrt((x**2).sum(axis=-1, keepdims=True) + 1e-12)
        x = x - self.param("centre", nn.initializers.zeros, (width,))
        return x + x @ self.param("change", nn.initializers.zeros, (width, width))


@functools.cache
def learner(method: str, ways: int, scale: float) -> pacjax.MetaLearner:
    """A head from class means, which takes 5 steps in all but "nearest_mean"."""
    head = base.class_means(ways, scale=scale, normalize=True)
    if method == "nearest_mean":
        return pacjax.maml(base.point(MLP(()), head, standardize=False), inner_steps=0)
    parts: dict[str, Any] = {"adapted": "head", "standardize": False, "network": Metric()}
    if method == "maml":
        return pacjax.maml(base.point(likelihood=head, **parts), inner_steps=5, inner_rate=0.3)
    gibbs = base.first_order(likelihood=head, prior_std=1.0, inner_steps=5, **parts)
    # Weight decay stands in for the hyper-prior, so that all three methods have the same.
    recipe = pacjax.pacoh if method == "pacoh" else pacjax.pacmaml
    return recipe(gibbs, hyper_prior_std=math.inf)


def train(method: str, setting: Setting, seed: int, pool: pacjax.Pool, study: Study) -> Model:
    """Meta-train on one-shot episodes of the training classes. The result serves any shots."""

    def only(name: str) -> Any:
        return functools.partial(
            jax.tree.map_with_path, lambda path, _: name in jax.tree_util.keystr(path)
        )

    optimizer = optax.chain(
        # A learned scale grows, and the map then fits the training classes alone.
        optax.masked(optax.set_to_zero(), only("log_scale")),
        optax.add_decayed_weights(setting.decay, only("change")),
        optax.sgd(optax.linear_schedule(RATE, 0, study.steps), momentum=0.9),
    )
    episodes = pacjax.episode_sampler(pool, ways=study.ways, shots=1, queries=OBSERVED_QUERIES)
    model, key = learner(method, study.ways, setting.scale), jax.random.key(seed)
    # PACOH's and PACMAML's objectives grow with the number of tasks. At 1 they are as MAML's.
    stream = pacjax.Stream(episodes, num_tasks=1)
    state, _ = pacjax.fit(
        key, model, stream, optimizer, study.steps, tasks_per_step=1, tune=False, progress=False
    )
    return learner(method, WAYS, setting.scale), state.shared


def meta_learned(method: str, pools: Pools, study: Study) -> Row:
    """`scored`, for the setting of the best validation accuracy, averaged over the shots."""
    began = time.process_time()
    trained = functools.cache(functools.partial(train, method, pool=pools.training, study=study))
    held_out = [_episodes(pools.validation, k, study.tasks // 2, study) for k in study.shots]
    tried = {
        setting: float(np.mean([_accuracies(trained(setting, 0), tasks) for tasks in held_out]))
        for setting in study.settings
    }
    best = max(tried, key=tried.__getitem__)
    found = scored([trained(best, seed) for seed in range(study.seeds)], pools.test, study)
    details = {
        "chosen": best._asdict(),
        "validation": {f"{s.scale:g} {s.decay:g}": round(value, 4) for s, value in tried.items()},
        "steps": study.steps,
        "cpu_seconds": round(time.process_time() - began),
    }
    return found | {"details": details}


def scored(models: list[Model], pool: pacjax.Pool, study: Study) -> Row:
    """At each of the shots, the accuracies `[seeds, tasks]` and the first seed's certificate."""
    found: Row = {"accuracies": [], "certificates": []}
    for shots in study.shots:
        tasks = _episodes(pool, shots, study.tasks, study)
        found["accuracies"].append([_accuracies(m, tasks).round(6).tolist() for m in models])
        found["certificates"].append(certificate(jax.random.key(2), *models[0], tasks))
    return found


def nearest_mean(pools: Pools, study: Study, *, centred: bool, whitened: bool) -> Row:
    """`scored`, on features that are centred and whitened by those of the training classes."""
    known, test = pools.training, pools.test
    x, new = (pool.x / np.linalg.norm(pool.x, axis=1, keepdims=True) for pool in (known, test))
    if centred:
        x, new = x - x.mean(axis=0), new - x.mean(axis=0)
    if whitened:
        # Shrink the directions in which a class varies, then stretch those in which classes differ.
        means = np.array([x[known.y == label].mean(axis=0) for label in range(len(known.names))])
        shrink = _covariance_power(x - means[known.y], -0.5, ridge=3.0)
        new = new @ shrink @ _covariance_power(x @ shrink, 0.25, ridge=0.3)
    model = train("nearest_mean", study.settings[0], 0, known, study._replace(steps=0))
    return scored([model], pacjax.Pool(new.astype(np.float32), test.y, test.names), study)


def run(images: Pools, study: Study, cache: Path | None, vit: Vit | None = None) -> list[Row]:
    """The rows of `cifar_fs_pretrained_1` and its like. All methods score the same episodes."""
    vit = features.encoder() if vit is None else vit
    images = Pools(*(pool.select(pool.names[: study.most_classes]) for pool in images))
    pools = features.encoded(images, vit, study.images, cache and cache / "features")

    def default() -> Row:
        few = images.training.select(images.training.names[:WAYS])
        firsts = np.unique(few.y, return_index=True)[1]
        fitted = pacjax.classifiers.fit(jax.random.key(0), vit, few.x[firsts], few.names)
        return scored([(fitted.learner, fitted.shared)], pools.test, study)

    baseline = functools.partial(nearest_mean, pools, study)
    methods: dict[str, Callable[[], Row]] = {
        "nearest_mean": lambda: baseline(centred=False, whitened=False),
        "default_head": default,
        "centred_mean": lambda: baseline(centred=True, whitened=False),
        "whitened_mean": lambda: baseline(centred=True, whitened=True),
        **{method: functools.partial(meta_learned, method, pools, study) for method in METHODS},
    }

    def kept(method: str) -> Row:
        print(f"cifar_fs, pretrained: {method}", file=sys.stderr)
        return cached(cache, f"pretrained.{method}", lambda: [methods[method]()])[0]

    found, rows = {method: kept(method) for method in methods}, []
    for place, shots in enumerate(study.shots):
        plain = np.array(found["nearest_mean"]["accuracies"][place])
        for method, result in found.items():
            accuracies = np.array(result["accuracies"][place])
            figures = {"accuracy": estimate(accuracies) | result.get("details", {})}
            figures["certificate"] = result["certificates"][place]
            if method != "nearest_mean":
                figures["gain"] = estimate(accuracies - plain)
            cell = {"setting": f"cifar_fs_pretrained_{shots}", "method": method}
            rows += [cell | {"metric": metric, **row} for metric, row in figures.items()]
    return [row | {"decimals": DECIMALS} for row in rows]


def _episodes(pool: pacjax.Pool, shots: int, count: int, study: Study) -> pacjax.TaskSet:
    key = jax.random.key(1000 + shots)
    return pacjax.sample_episodes(key, pool, count, ways=WAYS, shots=shots, queries=study.queries)


def _accuracies(model: Model, tasks: pacjax.TaskSet) -> np.ndarray:
    assert tasks.query is not None
    prediction = pacjax.predict_tasks(jax.random.key(2), *model, tasks)
    return (np.asarray(prediction.label) == tasks.query.y).reshape(len(tasks), -1).mean(axis=1)


def _covariance_power(x: np.ndarray, power: float, *, ridge: float) -> np.ndarray:
    """Of centred rows, with a `ridge` in units of the mean eigenvalue."""
    values, vectors = np.linalg.eigh(x.T.astype(float) @ x)
    return vectors * (values / values.mean() + ridge) ** power @ vectors.T


def main() -> None:
    """Run, print and write the report."""
    parser = Experiment("images", __doc__, STUDIES, data="the data sets")
    parser.prog += ".pretrained"
    args = parser.parse_args()
    earlier = parser.earlier_rows(args)
    try:
        images, vit = data.cifar_fs(args.data), features.encoder()
    except (OSError, ValueError) as error:
        parser.error(f"{error} (docs/few-shot-results.md says what --data must hold)")
    cache = args.cache and args.cache / f"images.{args.preset}.cifar_fs"
    with parser.running(args):
        rows = run(images, STUDIES[args.preset], cache, vit)
    parser.report(args, merged(earlier, rows))


if __name__ == "__main__":
    main()
