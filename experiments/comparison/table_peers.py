"""lme4, glmmTMB, GPBoost, LightGBM and the last value on a table, all with fixed settings.

The mixed models and GPBoost are fitted to the training and the context rows together.
"""

import sys

import gpboost
import lightgbm
import numpy as np
import pandas as pd
from scipy import special

from experiments.comparison import awkward
from experiments.comparison.cases import Case
from experiments.comparison.sources import rscript

LOGS = " on logs"
DRAWS = 4000
FAMILIES = {"number": "gaussian", "count": "poisson", "label": "binomial"}
LIKELIHOODS = {"number": "gaussian", "count": "negative_binomial", "label": "bernoulli_logit"}
QUIET = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 10}


class Design:
    """All of a case's rows as arrays, with NaN for the queries' targets."""

    def __init__(self, case: Case) -> None:
        self.about, self.kind = case.about, case.about["kind"]
        self.rows = rows = pd.concat(case[1:], ignore_index=True)
        self.role = np.repeat(["train", "context", "query"], [len(part) for part in case[1:]])
        self.known, self.task = self.role != "query", rows["task"].to_numpy(str)
        y = rows["target"].map({"no": 0, "yes": 1}) if self.kind == "label" else rows["target"]
        self.y = y.to_numpy(float)
        keywords: dict[str, str] = case.about.get("keywords") or {"": ""}
        ((self.keyword, self.column),) = keywords.items()
        self.has_logs = self.kind == "number" and y.min() >= 0 and not self.keyword
        self.shift = 0 if y.min() > 0 else y[y > 0].min() / 2
        # A rating has both limits, and an amount the lower one.
        self.limits = 0 if y.min() >= 0 else -np.inf, np.inf
        if self.kind == "number" and y.nunique() < 12:
            self.limits = y.min(), y.max()

        x = pd.get_dummies(rows.drop(columns=["task", "target"]), drop_first=True, dtype=float)
        x = x.fillna(x[self.known].median()).join(x.isna().astype(float), rsuffix=" is missing")
        x = x.loc[:, x[self.known].std() > 0]
        self.x = (x - x[self.known].mean()) / x[self.known].std()

    def target(self, logs: bool) -> np.ndarray:
        """What a model is fitted to."""
        return np.log(self.y + self.shift) if logs else self.y

    def prediction(
        self, mean: np.ndarray, variance: np.ndarray, logs: bool, shape: np.ndarray | float = 1e6
    ) -> pd.DataFrame:
        """From a normal linear predictor. For numbers, its variance includes the noise."""
        if self.kind == "number":
            found = mean + np.outer([0, -1.96, 1.96], np.sqrt(variance))
            if logs:
                found = np.exp(found + np.outer([0.5, 0, 0], variance)) - self.shift
            return self.framed(found)
        rng = np.random.default_rng(0)
        link = mean + np.outer(special.ndtri((np.arange(DRAWS) + 0.5) / DRAWS), np.sqrt(variance))
        if self.kind == "label":
            return pd.DataFrame({"mean": special.expit(link).mean(axis=0)})
        if self.keyword == "trials":
            trials, rate = self.rows[self.column].to_numpy()[~self.known], special.expit(link)
            means = trials * rate
            draws = rng.binomial(trials, rng.beta(shape * rate, shape * special.expit(-link)))
        else:
            means = np.exp(link.clip(max=25))
            draws = rng.poisson(rng.gamma(shape, means / shape))
        ends = np.quantile(draws, [0.025, 0.975], axis=0, method="inverted_cdf")
        return self.framed(np.array([means.mean(axis=0), *ends]))

    def framed(self, found: np.ndarray) -> pd.DataFrame:
        """The means and the two ends, held to the target's limits."""
        return pd.DataFrame(found.T, columns=["mean", "lower", "upper"]).clip(*self.limits)


def predictions(case: Case) -> dict[str, pd.DataFrame]:
    """Those of each peer that suits the table."""
    if "recipe" in case.about:
        return {"true model": awkward.true_model(case.about["recipe"])}
    design = Design(case)
    found, prefers_logs = mixed_models(design)
    if design.keyword:
        return found
    for logs in (False, True)[: 1 + design.has_logs]:
        found["GPBoost (linear)" + LOGS * logs] = gp_boost(design, logs, has_trees=False)
        found["GPBoost (trees)" + LOGS * logs] = gp_boost(design, logs, has_trees=True)
        found["LightGBM" + LOGS * logs] = boosted_summaries(design, logs)
    for name in [name.removesuffix(LOGS) for name in found if name.endswith(LOGS)]:
        found[f"{name} on the likelier scale"] = found[name + LOGS * prefers_logs]
    if case.about["time"] and design.kind != "label":
        last = case.context.groupby("task")["target"].last()
        found["last value"] = case.query["task"].map(last).to_frame("mean")
    return found


def mixed_models(design: Design) -> tuple[dict[str, pd.DataFrame], bool]:
    """Those of `mixed_models.R`, and whether the least AIC is on the target's logarithm."""
    rows = design.rows.drop(columns="target").rename(columns={design.column: "structure"})
    rows = rows.rename(columns={"y": "y.", "log_y": "log_y."}).assign(y=design.y)
    if design.has_logs:
        rows["log_y"] = design.target(True)
    time, slope = (design.about.get(name) or "" for name in ("time", "slope"))
    family = FAMILIES[design.kind]
    fits = rscript("mixed_models.R", family, time, slope, design.keyword, table=rows)
    found, criteria = {}, {}
    for peer, fit in fits.groupby("peer", sort=False):
        mean, variance, shape = fit[["mean", "variance", "shape"]].to_numpy().T
        if not np.isfinite(variance).all():
            print(f"{peer} did not converge, and is left out", file=sys.stderr)
            continue
        logs = peer.endswith(LOGS)
        found[peer] = design.prediction(mean, variance, logs, shape)
        jacobian = np.nansum(design.target(logs)) if logs else 0
        criteria[peer] = fit["aic"].fillna(np.inf).iloc[0] + 2 * jacobian
    return found, pd.Series(criteria).idxmin().endswith(LOGS)


def gp_boost(design: Design, logs: bool, has_trees: bool) -> pd.DataFrame:
    """A random level. For numbers, also a random slope and an exponential kernel over time."""
    is_number, known, y = design.kind == "number", design.known, design.target(logs)
    centre, scale = (np.nanmean(y), np.nanstd(y)) if is_number else (0, 1)
    x, y = design.x.to_numpy(), (y - centre) / scale
    effects, options = {"group_data": design.task}, {}
    if is_number and design.about["slope"]:
        effects["group_rand_coef_data"] = design.x[[design.about["slope"]]].to_numpy()
        options["ind_effect_group_rand_coef"] = [1]
    if is_number and design.about["time"]:
        effects["gp_coords"] = design.x[[design.about["time"]]].to_numpy()
        effects["cluster_ids"] = design.task
        options["cov_function"] = "exponential"  # type: ignore[assignment]

    def model(rows: np.ndarray) -> gpboost.GPModel:
        own = {name: values[rows] for name, values in effects.items()}
        return gpboost.GPModel(LIKELIHOODS[design.kind], num_parallel_threads=1, **own, **options)

    def at(rows: np.ndarray) -> dict[str, np.ndarray]:
        return {f"{name}_pred": values[rows] for name, values in effects.items()}

    fit = model(known)
    if has_trees:
        settings = QUIET | {"learning_rate": 0.1, "max_depth": 3}
        held = known & (np.random.default_rng(0).random(len(y)) < 0.2)
        trial, data = model(known & ~held), gpboost.Dataset(x[known & ~held], y[known & ~held])
        trial.set_prediction_data(**at(held))
        check = gpboost.Dataset(x[held], y[held], reference=data)
        stopping = {"valid_sets": check, "early_stopping_rounds": 10, "verbose_eval": False}
        rounds = gpboost.train(settings, data, 300, trial, **stopping).best_iteration
        trees = gpboost.train(settings, gpboost.Dataset(x[known], y[known]), max(rounds, 1), fit)
        out = trees.predict(x[~known], predict_var=True, pred_latent=not is_number, **at(~known))
        if is_number:
            mean, variance = out["response_mean"], out["response_var"]
        else:
            mean = out["fixed_effect"] + out["random_effect_mean"]
            variance = out["random_effect_cov"]
    else:
        x = np.insert(x, 0, 1, axis=1)
        x = x[:, np.abs(np.diag(np.linalg.qr(x[known], "r"))) > 1e-6]
        fit.fit(y[known], x[known])
        out = fit.predict(
            X_pred=x[~known], predict_var=True, predict_response=is_number, **at(~known)
        )
        mean, variance = out["mu"], out["var"]
    shape = np.ravel(fit.get_aux_pars())[0] if design.kind == "count" else 1e6
    return design.prediction(centre + scale * mean, scale**2 * variance, logs, shape)


def boosted_summaries(design: Design, logs: bool) -> pd.DataFrame:
    """LightGBM on a row and summaries of its context. Held-out tasks give rounds and intervals."""
    rows, is_label = design.x.assign(target=design.target(logs)), design.kind == "label"
    is_context = rows.groupby(design.task).cumcount().to_numpy() < design.about["shots"]
    contexts = rows[is_context].groupby(design.task[is_context])
    mean, last = (part.loc[design.task].to_numpy() for part in (contexts.mean(), contexts.last()))
    anchor = last if design.about["time"] else mean
    x = np.column_stack([design.x, design.x - anchor[:, :-1], mean[:, -1], last[:, -1]])
    start = 0 * anchor[:, -1] if is_label else anchor[:, -1]
    change = rows["target"].to_numpy() - start

    usable = (design.role == "train") & ~is_context
    held = usable & (pd.factorize(design.task)[0] % 5 == 0)
    settings = QUIET | {"learning_rate": 0.05, "num_leaves": 8}
    settings["objective"] = "binary" if is_label else "l2"  # type: ignore[assignment]
    trees, residuals = boost(settings, x[usable], change[usable], held[usable], rounds=1000)
    centre = start[~design.known] + trees.predict(x[~design.known])
    if is_label:
        return pd.DataFrame({"mean": centre})
    offset = np.log(np.mean(np.exp(residuals))) if logs else 0
    found = np.add.outer([offset, *np.quantile(residuals, [0.025, 0.975])], centre)
    return design.framed(np.exp(found) - design.shift if logs else found)


def boost(
    settings: dict, x: np.ndarray, y: np.ndarray, held: np.ndarray, rounds: int
) -> tuple[lightgbm.Booster, np.ndarray]:
    """Trees on all rows, for as many rounds as suit those held out, and the residuals of those."""
    trial = lightgbm.train(
        settings,
        lightgbm.Dataset(x[~held], y[~held]),
        rounds,
        [lightgbm.Dataset(x[held], y[held])],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    trees = lightgbm.train(settings, lightgbm.Dataset(x, y), trial.best_iteration)
    return trees, y[held] - trial.predict(x[held])
