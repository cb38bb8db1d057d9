"""The default through the commands: families, and what `fit` says."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pacjax
from tests.tables import run, succeed

FLAGS = "--task shop --target y --steps 12"


def shops(seed=0, change=np.exp):
    rng, shop = np.random.default_rng(seed), np.arange(240) // 8
    x = rng.normal(size=240).round(3)
    y = change(x + rng.normal(size=30)[shop] / 2 + rng.normal(size=240) / 4)
    return pd.DataFrame({"shop": shop + 100 * seed, "x": x, "y": y})


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shops().to_csv("train.csv", index=False)


def test_fit_ends_with_what_to_expect_and_a_zero_among_prices_is_named():
    out = succeed(f"fit train.csv {FLAGS} --plot outlook.svg --out model")
    model, new = pacjax.tables.load("model"), shops(1)
    assert out.endswith(f"{model.outlook}\n")
    assert "(family positive)" in str(model)
    assert "estimates" in out
    assert "for the context's mean" in out
    assert "RMSE (estimate)" in Path("outlook.svg").read_text()

    clean = model.predict(new, context=new)
    new.assign(y=new["y"].mask(new.index == 3, 0)).to_csv("new.csv", index=False)
    status, _, err = run(
        "predict model --context new.csv --query new.csv --out out.csv --plot p.png"
    )
    assert (status, "first 0 at line 5" in err, "likely errors: 0 in '100'" in err) == (
        0,
        True,
        True,
    )
    found = pd.read_csv("out.csv")
    assert (found["lower"] > 0).all()
    ratios = found["mean"] / clean["mean"]
    assert 0.85 < ratios[:8].median() < 1.15
    np.testing.assert_allclose(ratios[8:], 1, rtol=1e-5)
    assert np.isfinite(
        json.loads(succeed("evaluate model new.csv --shots 0 --json"))["log_likelihood"]
    )


@pytest.mark.parametrize("family", ["normal", "student", "count"])
def test_a_stated_family_is_used(family):
    table = shops(change=lambda latent: np.floor(np.exp(latent)))
    model = pacjax.tables.fit(table, task="shop", target="y", family=family, num_steps=4)
    lower = model.predict(shops(1))["lower"]
    assert f"(family {family})" in str(model)
    assert (lower.min() == 0, (lower % 1 == 0).all()) == (family == "count",) * 2


@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_limit_that_float32_cannot_hold_is_inside_the_intervals_until_a_context_breaks_it(offset):
    def capped(latent):
        return offset + np.minimum(latent, 0.7)

    model, new = pacjax.tables.fit(shops(0, capped), task="shop", target="y"), shops(1, capped)
    rows = model.predict(new, context=new.groupby("shop").head(3), plot="limit.png")
    assert rows["upper"].max() == offset + 0.7
    assert rows["y"].between(rows["lower"], rows["upper"]).mean() > 0.9
    assert model.evaluate(new, shots=3).log_likelihood.mean > -1
    assert model.predict(new, context=new.assign(y=new["y"] + 3))["upper"].max() > offset + 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--family count", "line 2 (task '0')"),
        ("--family share", "--family share, which is for numbers from 0 to 1"),
        ("--family normal --method maml", "not for --method maml"),
        ("--learning-rate 0.1", "--learning-rate is not for --method auto"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(flags, message):
    status, _, err = run(f"fit train.csv {FLAGS} {flags} --out model")
    assert (status, message in err, Path("model").exists()) == (2, True, False)


@pytest.fixture(scope="module")
def of_alike_shops():
    return pacjax.tables.fit(alike(0), task="shop", target="y", family="normal", num_steps=24)


def alike(seed, shift=0.0, noise=0.3, size=10):
    """Shops that do not differ at all."""
    x, errors = np.random.default_rng(seed).normal(size=(2, 20 * size))
    y = 10 + 2 * x + shift + noise * errors
    return pd.DataFrame({"shop": np.arange(20 * size) // size, "x": x, "y": y})


@pytest.mark.parametrize("change", [{"shift": 3}, {"shift": -20}, {"noise": 3}], ids=str)
def test_a_task_unlike_all_training_tasks_is_not_confidently_missed(of_alike_shops, change):
    rows = of_alike_shops.predict(alike(1, **change), context=alike(2, size=20, **change))
    assert rows["y"].between(rows["lower"], rows["upper"]).mean() > 0.8
    assert np.std(rows["mean"] - rows["y"]) < 1.3 * change.get("noise", 0.3)


def test_a_family_from_zero_is_refused_for_a_target_that_hardly_varies():
    with pytest.raises(ValueError, match=r"vary by too small a part.*normal or student"):
        pacjax.tables.fit(
            shops(change=lambda y: 1e6 + y), task="shop", target="y", family="positive"
        )
