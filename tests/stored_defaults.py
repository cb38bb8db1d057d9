"""The saved defaults in `tests/data/defaults-v*`, and the questions that they answered.

`python -m tests.stored_defaults` writes those of the present format, if there are none yet.
"""

import gzip
import json

import jax
import numpy as np
import pandas as pd

import pacjax
from pacjax.storage.model_file import FORMAT_VERSION
from tests.support import DATA, KEY

# Each turns a latent value into a target, and has the keywords of `fit_auto`.
CASES = {
    "count": (lambda z: np.floor(np.exp(z + 0.5)), {"family": "count", "ordered": True}),
    "positive": (np.exp, {"family": "positive"}),
    "zeros": (lambda z: np.maximum(z + 0.5, 0) ** 2, {"family": "positive"}),
    "share": (lambda z: 1 / (1 + np.exp(-2 * z)), {"family": "share"}),
    "clipped": (lambda z: np.minimum(z, 0.5), {}),
    "student": (lambda z: z + 6 * (np.sin(1e3 * z) > 0.98), {"family": "student"}),
    "classes": (lambda z: np.array([0, 2, 3, 1])[np.digitize(z, [-0.7, 0, 0.7])], {}),
    "hurdle": (lambda z: (z > -0.2) * np.exp(z + 3), {"family": "hurdle"}),
    "ordinal": (lambda z: np.clip(np.round(z + 3), 2, 4), {"family": "ordinal"}),
}


def task(name, number, size=8, shift=0.0, noise=0.3):
    """Made without a generator, whose stream may change."""
    step = np.arange(size)
    x = np.column_stack([step, np.exp(2 * ((step + number) % 3))]).astype(float)
    own = 0.6 * np.sin(7.0 * number) + noise * np.sin(1e2 * np.sqrt(step + 8 * number + 2))
    return x, CASES[name][0](np.sin(step / 2) + np.log(x[:, 1]) / 4 - 0.8 + own + shift)


def contexts(name):
    """Ordinary, empty, shifted and scattered ones, of one shape."""
    for change, size in (({}, 5), ({}, 0), ({"shift": 6.0}, 6), ({"noise": 3.0}, 6)):
        yield pacjax.Data(*task(name, 50, 6, **change), np.arange(6) < size)


def described(prediction):
    if isinstance(prediction, pacjax.Classification):
        return np.asarray(prediction.probs).tolist()
    values = prediction.mean, prediction.std, *prediction.interval(), prediction.cdf(np.ones(3))
    return np.array(values).tolist()


def answers(name, learner, shared):
    known = pacjax.stack_tasks([(x[mask], y[mask]) for x, y, mask in contexts(name) if mask.any()])
    x, y = (part[5:] for part in task(name, 50))
    found = []
    for rows in (*(known.data.take(np.array([i])) for i in range(3)), known[:1].data):
        rows = rows.keep(np.full(len(rows.y), len(found) < 3))
        tasks = pacjax.TaskSet(rows, pacjax.stack_tasks([(x, y)]).data)
        found.append(described(pacjax.predict_tasks(KEY, learner, shared, tasks)))
    return found


def posterior_answers(name, learner, posterior):
    x = task(name, 50)[0][5:]
    more = learner.kl(posterior) if learner.kl else pacjax.joint(learner, posterior, x).covariance
    return [described(learner.predict(posterior, x)), np.asarray(more).tolist()]


def table(start):
    tasks = [(number, *task("positive", number)) for number in range(start, start + 20)]
    return pd.concat(pd.DataFrame({"shop": n, "price": x[:, 1], "y": y}) for n, x, y in tasks)


def table_answers(model):
    rows = model.predict(table(70)[5:8], table(70)[:3])
    return rows[["mean", "std", "lower", "upper"]].to_numpy().tolist()


def series(start):
    day, shop = np.arange(280) % 28, start + np.arange(280) // 28
    y = (
        20
        + np.sin(7.0 * shop)
        + day / 9
        + 5 * (day % 7 > 4)
        + np.sin(1e2 * np.sqrt(day + 28 * shop))
    )
    return pd.DataFrame({"shop": shop, "date": np.datetime64("2024-01-01") + day, "y": y})


def series_answers(model):
    rows = model.predict(context=series(70)[:28], horizon=7)
    return rows[["mean", "std", "lower", "upper"]].to_numpy().tolist()


def herds(start):
    row = np.arange(1_260)
    herd, animals = start + row // 42, 1 + row % 17
    share = 0.5 + 0.2 * np.sin(7.0 * herd) + 0.1 * np.sin(herd // 3) + 0.1 * np.sin(row % 210)
    names = {"farm": herd // 3, "herd": herd, "vet": [f"v{i % 210}" for i in row]}
    return pd.DataFrame({**names, "animals": animals, "y": np.round(animals * share)})


def herd_answers(model):
    rows = model.predict(herds(29)[45:48].assign(farm=9), herds(29)[42:45].assign(farm=9))
    return rows[["mean", "std", "lower", "upper"]].to_numpy().tolist()


def write_herds(folder):
    model = pacjax.tables.fit(herds(0), task="herd", target="y", trials="animals", within="farm")
    model.save(folder / "herds.safetensors")
    return herd_answers(model)


def write(folder):
    folder.mkdir()
    found = {}
    for name, (_, keywords) in CASES.items():
        tasks = pacjax.stack_tasks([task(name, number) for number in range(16)])
        kind = "classification" if name == "classes" else "regression"
        learner, state = pacjax.fit_auto(KEY, tasks, kind=kind, **keywords)
        found[name] = answers(name, learner, state.shared)
        path = folder / f"{name}.safetensors"
        if name in ("count", "classes"):
            context = [*contexts(name)][2]
            posterior = learner.adapt(KEY, state.shared, context)
            pacjax.save_posterior(path, learner, state.shared, context, posterior)
            found[f"{name} posterior"] = posterior_answers(name, learner, posterior)
        else:
            pacjax.save(path, learner, state)
    model = pacjax.tables.fit(table(0), task="shop", target="y").calibrate(table(20), 3, level=0.9)
    model.save(folder / "calibrated.safetensors")
    found["calibrated"] = table_answers(model)
    model = pacjax.tables.fit(series(0), task="shop", target="y", order_by="date")
    model.save(folder / "calendar.safetensors")
    found["calendar"] = series_answers(model)
    found["herds"] = write_herds(folder)
    rounded = jax.tree.map(lambda value: float(f"{value:.7g}"), found)
    (folder / "answers.json").write_text(json.dumps(rounded) + "\n")
    for path in [*folder.glob("*.safetensors")]:
        path.with_suffix(".safetensors.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        path.unlink()


def unpacked(folder, name, into):
    (into / name).write_bytes(gzip.decompress((folder / f"{name}.safetensors.gz").read_bytes()))
    return into / name


if __name__ == "__main__":
    write(DATA / f"defaults-v{FORMAT_VERSION}")
