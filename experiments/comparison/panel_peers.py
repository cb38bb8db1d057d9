"""Forecasters of new series, all with fixed settings.

Each gives an array of the mean and the interval's two ends, by series and step.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from chronos import BaseChronosPipeline
from statsforecast import models

from experiments.comparison.cases import Case
from experiments.comparison.table_peers import boost

LAGS, MAX_EXAMPLES = 8, 20_000
ENDS = 0.025, 0.975


class Panel:
    """Arrays by series and time. The contexts of the `new` series end where the `old` ones do."""

    def __init__(self, case: Case) -> None:
        covariates = list(case.query.columns.drop(["task", "date"]))
        self.old, self.new = (_stacked(rows, "target") for rows in (case.train, case.context))
        self.old_x, self.new_x, self.future_x = (_stacked(rows, covariates) for rows in case[1:])
        self.season, self.horizon = case.about["season"], case.about["horizon"]
        self.origin, self.shots = self.old.shape[1], self.new.shape[1]
        self.dates = pd.DatetimeIndex(np.union1d(case.train["date"], case.query["date"]))
        # Keeps a level above zero where zeros are common.
        self.floor = 0.1 * np.mean(self.old == 0) * self.old.mean()


def _stacked(rows: pd.DataFrame, columns: str | list[str]) -> np.ndarray:
    return np.array([series[columns].to_numpy(float) for _, series in rows.groupby("task")])


def predictions(case: Case) -> dict[str, pd.DataFrame]:
    """Those of every peer. None goes below zero, unless a training series does."""
    panel = Panel(case)
    found = {
        "last value": each_alone(panel, models.SeasonalNaive, np.inf),
        "seasonal value": each_alone(panel, models.SeasonalNaive, 1),
        "ETS": each_alone(panel, models.AutoETS, 2),
        "Theta": each_alone(panel, models.AutoTheta, 2),
        "the others' profile": profile(panel),
        "LightGBM": boosted_lags(panel, logs=False),
        "Chronos-Bolt": chronos_bolt(panel),
        "Chronos-2": chronos_2(panel, is_joint=False),
        "Chronos-2 with the others": chronos_2(panel, is_joint=True),
    }
    if is_amount := panel.old.min() >= 0:
        found["LightGBM on logs"] = boosted_lags(panel, logs=True)
    columns, least = ["mean", "lower", "upper"], 0 if is_amount else None
    return {
        peer: pd.DataFrame(np.reshape(values, (3, -1)).T, columns=columns).clip(lower=least)
        for peer, values in found.items()
    }


def each_alone(panel: Panel, model: Callable[[int], Any], seasons: float) -> np.ndarray:
    """A model of one series, which is seasonal if the context has that many `seasons`."""
    season = panel.season if panel.shots >= seasons * panel.season else 1

    def forecast(model: Any, y: np.ndarray) -> np.ndarray:
        found = model.forecast(y, panel.horizon, level=[95])
        return np.array([found[name] for name in ("mean", "lo-95", "hi-95")])

    def or_naive(y: np.ndarray) -> np.ndarray:
        # They refuse a context that is too short or constant, each with an error of its own.
        try:
            return np.asarray_chkfinite(forecast(model(season), y))
        except Exception:
            return forecast(models.Naive(), y)

    return np.stack([or_naive(y) for y in panel.new], axis=1)


def profile(panel: Panel) -> np.ndarray:
    """A recent level times the old series' seasonal index. Their backtests settle the rest."""
    levels = np.abs(panel.old).mean(axis=1, keepdims=True) + panel.floor
    total = pd.Series((panel.old / levels).sum(axis=0))
    trend = total.rolling(panel.season, center=True).mean().bfill().ffill()
    phases = np.arange(len(panel.dates)) % panel.season
    sums = [part.groupby(phases[: panel.origin]).sum().to_numpy() for part in (total, trend)]
    index = (sums[0] / sums[1])[phases] + 1e-3

    def forecast(past: np.ndarray, origin: int, window: int) -> np.ndarray:
        level = past[:, -window:].sum(axis=1) / index[origin - window : origin].sum()
        return np.outer(level, index[origin : origin + panel.horizon])

    windows = np.unique(np.minimum([1, 3, max(panel.season, panel.horizon)], panel.shots))
    origins = range(windows[-1], panel.origin - panel.horizon + 1)
    actual = np.array([panel.old[:, t : t + panel.horizon] for t in origins])
    tried = np.array([[forecast(panel.old[:, :t], t, w) for t in origins] for w in windows])
    best = np.sqrt((((actual - tried) / levels) ** 2).mean(axis=-1)).mean(axis=(1, 2)).argmin()
    offset = 2.5 * panel.floor + 1e-9
    ends = np.quantile((actual - tried[best]) / (np.abs(tried[best]) + offset), ENDS, axis=(0, 1))
    mean = forecast(panel.new, panel.origin, windows[best])
    return np.array([mean, *(mean + (np.abs(mean) + offset) * end for end in ends)])


def boosted_lags(panel: Panel, logs: bool) -> np.ndarray:
    """One LightGBM for all steps ahead, trained on contexts as long as the new series' own."""
    shift = float(panel.old.min() <= 0)

    def level_of(past: np.ndarray) -> np.ndarray:
        if logs:
            return np.exp(np.log(past + shift).mean(axis=1, keepdims=True))
        return np.abs(past).mean(axis=1, keepdims=True) + panel.floor + 1e-9

    def scaled(y: np.ndarray, past: np.ndarray) -> np.ndarray:
        return np.log((y + shift) / level_of(past)) if logs else y / level_of(past)

    def features(past: np.ndarray, x: np.ndarray, future_x: np.ndarray, origin: int) -> np.ndarray:
        unknown = np.full((len(past), 2 * panel.season + LAGS), np.nan)
        z, ahead = np.hstack([unknown, scaled(past, past)]), np.arange(future_x.shape[1])
        recent = [np.nanmean(z[:, -count:], axis=1) for count in (3, panel.horizon)]
        by_series = [*z[:, -LAGS:].T, *recent, np.nanstd(z, axis=1), level_of(past)[:, 0]]
        dates = panel.dates[origin + ahead]
        by_step = [ahead, (origin + ahead) % panel.season, origin % panel.season]
        by_step += [part.to_numpy() for part in (dates.month, dates.day_of_week, dates.hour)]
        by_both = [z[:, ahead % panel.season - years * panel.season] for years in (1, 2)]
        by_both += [*np.moveaxis(np.dstack([future_x, future_x - x.mean(1, keepdims=True)]), 2, 0)]
        columns = np.broadcast_arrays(*(c[:, None] for c in by_series), *by_step, *by_both)
        return np.column_stack([column.ravel() for column in columns])

    examples = []
    for origin in range(min(panel.shots, panel.origin // 3), panel.origin):
        before = np.arange(max(origin - panel.shots, 0), origin)
        after = np.arange(origin, min(origin + panel.horizon, panel.origin))
        past = panel.old[:, before]
        x = features(past, panel.old_x[:, before], panel.old_x[:, after], origin)
        examples.append((x, scaled(panel.old[:, after], past).ravel(), np.tile(after, len(past))))
    x, y, times = map(np.concatenate, zip(*examples, strict=True))
    some = np.random.default_rng(0).permutation(len(y))[:MAX_EXAMPLES]
    x, y, held = x[some], y[some], times[some] >= 0.75 * panel.origin
    settings = {"learning_rate": 0.08, "num_leaves": 15, "verbose": -1, "num_threads": 1}
    trees, residuals = boost(settings, x, y, held, rounds=300)

    def spread(mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean) if logs else mean.clip(0) + 0.25

    ends = np.quantile(residuals / spread(y[held] - residuals), ENDS)
    mean = trees.predict(features(panel.new, panel.new_x, panel.future_x, panel.origin))
    found = (mean + np.outer([0, *ends], spread(mean))).reshape(3, len(panel.new), -1)
    return np.exp(found) * level_of(panel.new) - shift if logs else found * level_of(panel.new)


@functools.cache
def _pretrained(name: str) -> Any:
    return BaseChronosPipeline.from_pretrained(f"amazon/{name}", device_map="cpu")


def chronos_bolt(panel: Panel) -> np.ndarray:
    """Its 80% interval, the widest that it has, is widened as a normal one would be."""
    model, contexts = _pretrained("chronos-bolt-small"), torch.tensor(panel.new).float()
    found = model.predict_quantiles(contexts, panel.horizon, [0.5, 0.1, 0.9])[0].numpy()
    return np.moveaxis(found[..., :1] + (found - found[..., :1]) * 1.96 / 1.2816, -1, 0)


def chronos_2(panel: Panel, is_joint: bool) -> np.ndarray:
    """With the covariates. If `is_joint`, it attends to all the series, old and new."""
    series = list(zip(panel.new, panel.new_x, panel.future_x, strict=True))
    if is_joint:
        unknown = np.full((len(panel.old), *panel.future_x.shape[1:]), np.nan)
        series += zip(panel.old, panel.old_x, unknown, strict=True)
    names = [f"x{i}" for i in range(panel.new_x.shape[-1])]
    inputs = [
        {
            "target": y,
            "past_covariates": dict(zip(names, x.T, strict=True)),
            "future_covariates": dict(zip(names, future_x.T, strict=True)),
        }
        for y, x, future_x in series
    ]
    found, _ = _pretrained("chronos-2").predict_quantiles(
        inputs, panel.horizon, [0.5, *ENDS], cross_learning=is_joint, batch_size=1000
    )
    return np.moveaxis(torch.cat(found[: len(panel.new)]).numpy(), -1, 0)
