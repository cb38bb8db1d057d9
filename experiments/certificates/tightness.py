"""Every certificate beside the risk that it bounds, measured on fresh sinusoid tasks.

Of n tasks, the first fifth trains the learner, which also centres the hyper-prior, and the rest
certify. The hyper-posterior trains on all n. A task adapts on 10 rows and is scored on 100. The
loss is a miss by more than a tolerance. That and the hyper-prior's deviation are chosen on pilot
draws, which share no task with the reported ones.
"""

import collections
import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from tqdm import tqdm

import pacjax
from benchmarks.report import Row
from experiments.cache import cached
from pacjax import base, bounds, certificates
from pacjax.environments import sinusoid
from pacjax.networks import MLP

SHOTS, QUERIES, DELTA, AIMED_RISK = 10, 100, 0.05, 0.075


class Preset(NamedTuple):
    draws: dict[int, int]  # for each number of tasks
    learners: tuple[str, ...] = ("GP", "network")
    fresh_tasks: int = 20_000
    pilots: int = 3
    stds: tuple[float, ...] = (0.003, 0.01, 0.03)
    steps: int = 3000
    hyper_steps: int = 300


PRESETS = {
    "quick": Preset({20: 1}, ("GP",), 256, pilots=1, stds=(0.01,), steps=300, hyper_steps=20),
    "cpu": Preset({20: 1, 100: 1, 1000: 10}),
    "paper": Preset({20: 100, 100: 100, 1000: 100}, pilots=10),
}

NETWORK = MLP((16, 16))
GP = pacjax.pacoh(base.gp(NETWORK, base.kernels.deep(MLP((16,)))))
MAML = pacjax.maml(base.point(NETWORK), support_size=SHOTS, inner_steps=2)
MEAN_FIELD = pacjax.mlap(
    base.mean_field(NETWORK, base.gaussian(), initial_log_var=-7.0, num_draws=None),
    bounds.variational_objective,
    inner_steps=10,
    inner_rate=0.005,
)


@functools.cache
def adam(rate: float, steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(rate, steps))


@functools.cache
def hyper_adam(steps: int) -> optax.GradientTransformation:
    """Skips the rare step whose gradient, taken through the network's inner loop, is not finite."""
    return optax.apply_if_finite(adam(1e-2, steps), max_consecutive_errors=3)


def fit(learner: Any, key: jax.Array, tasks: pacjax.TaskSet, steps: int) -> pacjax.State:
    settings: dict[str, Any] = {"tasks_per_step": 4, "max_rows": 24, "tune": False}
    return pacjax.fit(key, learner, tasks, adam(2e-2, steps), steps, **settings)[0]


def fit_gp(key: jax.Array, tasks: pacjax.TaskSet, steps: int) -> pacjax.Shared:
    return fit(GP, key, tasks, steps).shared


def fit_network(key: jax.Array, tasks: pacjax.TaskSet, steps: int) -> pacjax.Shared:
    """A mean-field prior around MAML's weights. MAML's own posteriors have no finite KL."""
    state = fit(MAML, key, tasks, steps)
    shared, _ = jax.jit(MEAN_FIELD.init)(key, state.summary)
    learned = state.shared.params
    prior = shared.params["prior"]._replace(mean=learned["weights"])
    params = {"prior": prior, "likelihood": learned["likelihood"]}
    return shared._replace(params=params, seen=state.shared.seen)


LEARNERS = {"GP": (GP, fit_gp), "network": (MEAN_FIELD, fit_network)}


@functools.cache
def also_sampling(learner: Any) -> pacjax.MetaLearner:
    """A learner that predicts twice: as usual, and from one hypothesis drawn for the task."""

    def adapt(key: jax.Array, shared: pacjax.Shared, data: pacjax.Data) -> Any:
        adapt_key, sample_key = jax.random.split(key)
        return sample_key, learner.adapt(adapt_key, shared, data)

    return learner._replace(
        adapt=adapt, predict=lambda both, x: (learner.predict(both[1], x), learner.sample(*both, x))
    )


class Study:
    """One learner at one number of tasks, with the settings that its pilot draws chose."""

    def __init__(self, key: jax.Array, name: str, num_tasks: int, preset: Preset) -> None:
        self.learner, self.fit = LEARNERS[name]
        self.num_tasks, self.split, self.preset = num_tasks, num_tasks // 5, preset
        validation_key, *keys = jax.random.split(key, preset.pilots + 1)
        validation: Any = episodes(validation_key, 256)
        pilots = [self.draw(key) for key in keys]
        predictions = [pacjax.predict_tasks(key, self.learner, c, validation) for _, c in pilots]
        errors = [abs(prediction.mean - validation.query.y) for prediction in predictions]
        self.tolerance = round(float(np.quantile(errors, 1 - AIMED_RISK)), 2)
        self.loss = pacjax.losses.tolerance(self.tolerance)
        # Only `init` depends on the centre and the deviation, so one wrapper, compiled once,
        # serves every draw from that draw's own start.
        tasks, centre = pilots[0]
        self.wrapper = self.wrap(centre, preset.stds[0])

        def pilot_bound(std: float) -> float:
            shared = self.fit_hyper_posterior(key, tasks, centre, std)
            return self.certify(
                certificates.certify_queries, key, self.wrapper, shared, tasks
            ).bound

        self.std = min(preset.stds, key=pilot_bound)

    def draw(self, key: jax.Array) -> tuple[pacjax.TaskSet, pacjax.Shared]:
        tasks_key, fit_key = jax.random.split(key)
        tasks = sinusoid(tasks_key, self.num_tasks, SHOTS + QUERIES)
        return tasks, self.fit(fit_key, tasks[: self.split], self.preset.steps)

    def wrap(self, centre: pacjax.Shared, std: float) -> pacjax.MetaLearner:
        num_tasks = self.num_tasks - self.split
        return pacjax.gaussian_hyper_posterior(
            self.learner,
            centre,
            loss=self.loss,
            support_size=SHOTS,
            hyper_prior_std=std,
            num_tasks=num_tasks,
        )

    def fit_hyper_posterior(
        self, key: jax.Array, tasks: pacjax.TaskSet, centre: pacjax.Shared, std: float
    ) -> pacjax.Shared:
        start, _ = self.wrap(centre, std).init(key, pacjax.data.summarize(tasks))
        steps = self.preset.hyper_steps
        settings: dict[str, Any] = {"tasks_per_step": 8, "max_rows": 50, "start": start}
        return pacjax.fit(key, self.wrapper, tasks, hyper_adam(steps), steps, **settings)[0].shared

    def certify(
        self, route: Callable[..., Any], key: jax.Array, *subject: Any, **keywords: Any
    ) -> pacjax.Certificate:
        learner, shared, tasks = subject
        certifying = tasks[self.split :]
        return route(key, learner, shared, certifying, SHOTS, loss=self.loss, **keywords)

    def run(self, key: jax.Array, fresh: Any) -> dict[str, tuple[float, float]]:
        """Each certificate of one draw, with the measured risk of the predictor that it covers."""
        draw_key, hyper_key, fresh_key, task_key, key = jax.random.split(key, 5)
        tasks, centre = self.draw(draw_key)
        shared = self.fit_hyper_posterior(hyper_key, tasks, centre, self.std)
        plain, wrapped = (key, self.learner, centre), (key, self.wrapper, shared, tasks)

        def risks(learner: pacjax.MetaLearner, shared: Any) -> list[float]:
            found = pacjax.predict_tasks(fresh_key, learner, shared, fresh)
            predictions = [found] if isinstance(found, pacjax.Regression) else found
            return [float(np.mean(self.loss(one, fresh.query.y))) for one in predictions]

        def held_out(method: str, tasks: pacjax.TaskSet) -> float:
            return self.certify(pacjax.certify, *plain, tasks, method=method).bound

        one_query = pacjax.TaskSet(tasks.data.keep(tasks.data.positions <= SHOTS))
        averaged = self.certify(certificates.certify_queries, *wrapped)
        one_draw = self.certify(certificates.certify_queries, *wrapped, one_draw=True)
        # With the same key, this certificate draws the same parameters.
        nested = self.certify(certificates.certify_nested, *wrapped)
        (of_centre,), (of_wrapper,) = risks(self.learner, centre), risks(self.wrapper, shared)
        of_draw, of_hypotheses = risks(also_sampling(self.learner), nested.shared)
        return {
            "held-out betting": (held_out("betting", tasks), of_centre),
            "held-out kl": (held_out("kl", tasks), of_centre),
            "Clopper-Pearson, one query": (held_out("clopper_pearson", one_query), of_centre),
            "query-set PAC-Bayes": (averaged.bound, of_wrapper),
            "query-set PAC-Bayes, one draw": (one_draw.bound, of_draw),
            **{name: (bound, of_hypotheses) for name, bound in nested_bounds(nested).items()},
            "a new task's own": self.own_certificate(task_key, centre),
        }

    def own_certificate(self, key: jax.Array, centre: pacjax.Shared) -> tuple[float, float]:
        """From all 110 rows of one new task, beside its risk on 2,000 more."""
        task_key, risk_key, key = jax.random.split(key, 3)
        size = SHOTS + QUERIES
        x, y, _ = sinusoid(task_key, 1, size + 2000)[0].data
        data = pacjax.Data(x[:size], y[:size])
        posterior = self.learner.adapt(key, centre, data)
        # Whole hypotheses for both learners, so that they pay alike for sampling.
        whole = self.learner._replace(sample_rows=None)
        found = certificates.certify_task(
            key, whole, centre, data, loss=self.loss, posterior=posterior
        )
        drawn = sample_many(self.learner, risk_key, posterior, x[size:])
        return found.bound, float(np.mean(self.loss(jax.device_get(drawn), y[size:])))


@jax.jit(static_argnums=0)
def sample_many(learner: Any, key: jax.Array, posterior: Any, x: jax.Array) -> pacjax.Regression:
    return jax.vmap(learner.sample, (0, None, None))(jax.random.split(key, 500), posterior, x)


def nested_bounds(nested: pacjax.Certificate) -> dict[str, float]:
    """What each `method` of `certify_nested` gives, without measuring the tasks again."""
    inputs = {name: nested.details[name] for name in ("hyper_kl", "task_kl", "task_size")}
    risk, delta = nested.details["risk_bound"], DELTA - nested.delta_spent["sampling"]
    observed = bounds.Observed(empirical_risk=risk, num_tasks=nested.num_tasks, **inputs)
    formulas: dict[str, Any] = {
        "nested Catoni": bounds.nested_catoni,
        "Theorem 3": bounds.guan_lu_kl,
        "Theorem 4": bounds.guan_lu_catoni,
    }
    with jax.enable_x64(True):
        others = {
            name: float(jax.jit(f)(observed, delta=delta).value) for name, f in formulas.items()
        }
    return {"nested kl": nested.bound} | {name: min(value, 1.0) for name, value in others.items()}


def episodes(key: jax.Array, count: int) -> pacjax.TaskSet:
    return pacjax.split_tasks(key, sinusoid(key, count, SHOTS + QUERIES), SHOTS, ordered=True)


def rows_of(name: str, num_tasks: int, preset: Preset, fresh: pacjax.TaskSet) -> list[Row]:
    key = jax.random.fold_in(jax.random.key(1), num_tasks)
    pilot_key, *keys = jax.random.split(key, preset.draws[num_tasks] + 1)
    study, results = Study(pilot_key, name, num_tasks, preset), collections.defaultdict(list)
    for key in tqdm(keys, f"{name}, {num_tasks} tasks", unit="draw"):
        for method, pair in study.run(key, fresh).items():
            results[method].append(pair)

    def row(method: str, metric: str, value: float, **more: Any) -> Row:
        found = {"setting": name, "method": method, "metric": f"{metric}@{num_tasks}"}
        return found | {"value": round(float(value), 5), "num_tasks": num_tasks, **more}

    rows = [row("pilot", "tolerance", study.tolerance), row("pilot", "std", study.std)]
    for method, pairs in results.items():
        bound, risk = np.array(pairs).T
        rows += [
            row(method, "bound", bound.mean(), draws=bound.round(5).tolist()),
            row(method, "risk", risk.mean(), draws=risk.round(5).tolist()),
            row(method, "gap", np.mean(bound - risk)),
            row(method, "violations", np.mean(bound < risk)),
        ]
    return rows


def all_rows(name: str, cache: Path | None) -> list[Row]:
    preset, rows = PRESETS[name], []
    fresh = episodes(jax.random.key(0), preset.fresh_tasks)
    for num_tasks, learner in itertools.product(preset.draws, preset.learners):
        compute = functools.partial(rows_of, learner, num_tasks, preset, fresh)
        rows += cached(cache, f"certificates.{name}.{learner}.{num_tasks}", compute)
    return rows
