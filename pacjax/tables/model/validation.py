"""The result of `validate`: scores by size of context, and what they say."""

import dataclasses
import textwrap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from pacjax import trees
from pacjax.auto.settings import LEAST_TASKS_TO_TELL
from pacjax.core.predictions import outlyingness, ranks
from pacjax.data.task_set import Rows, TaskSet
from pacjax.data.wording import aligned, counted, printable
from pacjax.evaluation import Estimate
from pacjax.evaluation.baselines import DESCRIPTIONS
from pacjax.evaluation.pooling import pooled_auc, pooled_mean, pooled_ratio, root
from pacjax.inference.threads import one_blas_thread
from pacjax.tables.columns.schema import Schema
from pacjax.tables.model.baselines import Baselines, of_context
from pacjax.tables.model.predictions import LEVEL

if TYPE_CHECKING:
    from pacjax.tables.model.trainers import Training

METHODS = {"model": "the model", **DESCRIPTIONS, "seasonal_last_value": "the seasonal last value"}
METRICS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "bias": "bias",
    "total_ratio": "predicted over actual total",
    "coverage": "95% coverage",
    "log_loss": "log loss",
    "accuracy": "accuracy",
    "auc": "AUC",
}
_FROM_OTHERS = "pooled_model", "training_mean", "random_intercept"
_SHORT = {"total_ratio": "total"}
_USUAL_SHOTS, _NUM_WORST, _NUM_EXAMPLES = 5, 5, 2_000
# Of the gain from a context, the share that counts as most of it.
_MOST = 0.8


class Outcomes(NamedTuple):
    """An entry for each prediction of a row.

    Attributes:
        is_extra: Whether it is a forecast, in a validation whose contexts are otherwise random.
            In a backtest, whether its task is a known one.
        is_new_parent: Whether its siblings had contexts like its own, and not all of their rows.
        covered: Whether the model's interval held a numeric target.
        guesses: By method, numbers or `[rows, classes]` probabilities.
    """

    tasks: np.ndarray
    shots: np.ndarray
    is_extra: np.ndarray
    is_new_parent: np.ndarray
    y: np.ndarray
    covered: np.ndarray
    guesses: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, schema: Schema, known: Rows, asked: TaskSet, prediction: Any, *marks: np.ndarray
    ) -> "Outcomes":
        """Of a model, and of baselines that saw the `known` rows.

        Args:
            marks: `tasks`, `is_extra` and `is_new_parent`.
        """
        (context, query), num_classes = asked.parts, schema.num_classes
        y, shots = np.asarray(query.y), np.asarray(context.sizes)[query.owners]
        with one_blas_thread():
            simple = Baselines.fit(known, schema)
        if num_classes:
            own, covered = np.exp(np.asarray(prediction.log_probs, float)), np.zeros(len(y), bool)
        else:
            own = np.asarray(prediction.mean, float)
            covered = outlyingness(*ranks(prediction, y)) <= LEVEL / 2
        guesses, some = simple.predict(context, query, schema), np.flatnonzero(context.sizes)
        found = of_context(context.take(some), query.take(some), schema, True)
        for name in ("context_mean", "last_value"):
            # Without a context, both fall back on the other tasks' average.
            guesses[name] = guesses["training_mean"].copy()
            guesses[name][shots > 0] = found.get(name, 0)
        return cls(marks[0], shots, marks[1], marks[2], y, covered, {"model": own, **guesses})

    @classmethod
    def joined(cls, parts: list["Outcomes"]) -> "Outcomes":
        """End to end."""
        return trees.map(lambda *leaves: np.concatenate(leaves), *parts)

    def take(self, wanted: np.ndarray) -> "Outcomes":
        """Those where `wanted` is true."""
        return trees.map(lambda leaf: leaf[wanted], self)

    def losses(self, method: str) -> np.ndarray:
        """Each row's squared error or log loss."""
        if (guess := self.guesses[method]).ndim == 1:
            return (guess - self.y) ** 2
        return -np.log(np.maximum(guess[np.arange(len(guess)), self.y], 1e-300))

    def scores(self, method: str, origin: float) -> dict[str, Estimate]:
        """Over all rows. The first is the main one."""
        guess, owners = self.guesses[method], np.unique(self.tasks, return_inverse=True)[1]
        loss = pooled_mean(self.losses(method), owners)
        if guess.ndim == 1:
            found = {"rmse": root(loss), "mae": pooled_mean(np.abs(guess - self.y), owners)}
            found["bias"] = pooled_mean(guess - self.y, owners)
            if (actual := self.y + origin).min() >= 0 and actual.any():
                found["total_ratio"] = 1 + pooled_ratio(guess - self.y, actual, owners)
            found |= {"coverage": pooled_mean(self.covered, owners)} if method == "model" else {}
        else:
            found = {"log_loss": loss, "accuracy": pooled_mean(guess.argmax(1) == self.y, owners)}
            auc = pooled_auc(guess[:, 1], self.y == 1, owners) if guess.shape[1] == 2 else None
            found |= {} if auc is None else {"auc": auc}
        return {name: Estimate(values) for name, values in found.items()}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """Estimates from `validate`, and no guarantees. Print it for a summary.

    Every score is over all predicted rows together, and its standard error is over tasks.

    Attributes:
        metric: The main score: "rmse", or "log_loss" for labels.
        num_tasks: By size of context, how many tasks had rows left to score.
        usual_shots: The size of context that `verdict` and `worst_tasks` speak of.
        verdict: In words: whether the model beats the baselines, and how many rows a task needs.
        worst_tasks: Those with the largest error: their `rows`, their score, and for numbers their
            `bias`, the mean of prediction less target.
        forecast: If the table has a time column and `order_by` does not name it, the contexts are
            random rows, which is the use of filling gaps. This is then the `Validation` of
            predicting later rows from the first ones, at one size of context.
        horizon, origins: Of a backtest: the steps forecast, and the times that they followed.
        known: Of a backtest, the `Validation` of tasks that the models were fitted to, from their
            whole history. Its one size of context is the median of those.
        new_parent: If tasks have parents, the scores are for a new task of a known one. This is
            the `Validation` for a new parent, whose tasks all have contexts of the same size.
    """

    source: str
    folds: int
    metric: str
    num_tasks: dict[int, int]
    usual_shots: int
    verdict: str
    worst_tasks: pd.DataFrame
    _schema: Schema
    _scores: dict[int, dict[str, dict[str, Estimate]]]
    _examples: tuple[np.ndarray, np.ndarray]
    forecast: "Validation | None" = None
    horizon: int | None = None
    origins: list[str] | None = None
    known: "Validation | None" = None
    new_parent: "Validation | None" = None
    _shown: tuple = ()

    @classmethod
    def _of(
        cls,
        training: "Training",
        folds: int,
        sizes: list[int],
        outcomes: Outcomes,
        use: str = "",
        whose: str = "",
    ) -> "Validation":
        """From the predictions of all folds. A `use` says what forecasts they all are."""
        schema, forecast, is_new = training.schema, None, outcomes.is_new_parent
        if is_new.any() and not is_new.all():
            old, new = (
                cls._of(training, folds, sizes, outcomes.take(wanted), use, whose)
                for wanted, whose in ((~is_new, " in a known parent"), (is_new, " in a new parent"))
            )
            return dataclasses.replace(old, verdict=f"{old.verdict} {new.verdict}", new_parent=new)
        if not use and (extra := outcomes.is_extra).any():
            later, outcomes = outcomes.take(extra), outcomes.take(~extra)
            forecast = cls._of(training, folds, [int(later.shots[0])], later, " for forecasts")
        parts = {shots: outcomes.take(outcomes.shots == shots) for shots in sizes}
        methods = [name for name in METHODS if name in outcomes.guesses]
        methods = [name for name in methods if name != "last_value" or schema.order_by or use]
        scores = {
            shots: {name: part.scores(name, schema.origin) for name in methods}
            for shots, part in parts.items()
        }
        counts = {shots: len(np.unique(part.tasks)) for shots, part in parts.items()}
        metric = "log_loss" if schema.num_classes else "rmse"
        usual = max((shots for shots in sizes if shots <= _USUAL_SHOTS), default=sizes[0])
        errors = {shots: scores[shots]["model"][metric].mean for shots in sizes}
        use = " for filling gaps" if forecast else use
        use += whose
        verdict = [_against_baselines(scores[usual], metric, usual, use), _rows_needed(errors)]
        if forecast and (time := schema.likely_time):
            verdict += [forecast.verdict, f"To train for forecasts, order by {time.name!r}."]
        step = len(parts[usual].y) // _NUM_EXAMPLES + 1
        return cls(
            training.source,
            folds,
            metric,
            counts,
            usual,
            " ".join(filter(None, verdict)),
            _worst(training, parts[usual], metric),
            schema,
            scores,
            (parts[usual].y[::step], parts[usual].guesses["model"][::step]),
            forecast,
        )

    def to_frame(self) -> pd.DataFrame:
        """A row for each score: `method`, `shots`, `metric`, `value` and its standard `error`.

        The methods are "model", "context_mean", "pooled_model", "training_mean",
        "random_intercept", "last_value" for a forecast, and "seasonal_last_value" with a cycle.
        """
        rows = [
            (method, shots, metric, score.mean, score.standard_error)
            for shots, methods in self._scores.items()
            for method, scores in methods.items()
            for metric, score in scores.items()
        ]
        return pd.DataFrame(rows, columns=["method", "shots", "metric", "value", "error"])

    def to_dict(self) -> dict[str, Any]:
        """Plain values, with those of `to_frame` under `rows`."""
        rows = self.to_frame().assign(num_tasks=lambda frame: frame["shots"].map(self.num_tasks))
        return {
            "target": self._schema.target.name,
            "folds": self.folds,
            "rows": rows.to_dict("records"),
            "usual_shots": self.usual_shots,
            "verdict": self.verdict,
            "worst_tasks": self.worst_tasks.rename_axis("task").reset_index().to_dict("records"),
            "forecast": self.forecast and self.forecast.to_dict(),
            "horizon": self.horizon,
            "origins": self.origins,
            "known": self.known and self.known.to_dict(),
            "new_parent": self.new_parent and self.new_parent.to_dict(),
        }

    def __repr__(self) -> str:
        tables = [self._brief()]
        if self.forecast:
            tables.insert(0, "Filling gaps, from rows picked at random:")
            tables.append("Forecasting later rows from the first ones:")
            tables.append(self.forecast._brief())
        if self.horizon:
            tables.insert(0, textwrap.fill(f"{self._protocol}:", 96))
        if self.new_parent:
            tables.insert(bool(self.horizon), f"In a known {printable(self._schema.within or '')}:")
            tables += ["In a new one, whose tasks all have as many rows:", self.new_parent._brief()]
        if self.known:
            tables += ["On known tasks, from their whole history:", self.known._brief()]
        return "\n".join(
            [
                f"{METRICS[self.metric]} of {printable(self._schema.target.name)} on new tasks "
                f"(estimates +/- standard error, from {self.folds} folds of tasks):",
                *tables,
                textwrap.fill(self.verdict, 96),
                f"Worst tasks, with {counted(self.usual_shots, 'row')} of context:",
                aligned(self._worst_table()),
            ]
        )

    @property
    def _protocol(self) -> str:
        steps, origins = counted(self.horizon or 0, "step"), ", ".join(self.origins or ())
        return f"Forecasts of the {steps} after {origins}, by models that saw no later row"

    def _brief(self) -> str:
        """For a terminal. Of the baselines from other tasks, it has only the best."""
        usual = self._scores[self.usual_shots]
        _, *worse = sorted(_FROM_OTHERS, key=lambda name: usual[name][self.metric].mean)
        total = [] if "seasonal_last_value" in usual else ["total_ratio"]
        header, *rows = self._table(self.metric, "bias", *total, "coverage", "accuracy")
        rows = [row[:3] + [cell.split(" +/- ")[0] for cell in row[3:]] for row in rows]
        shown = [i for i, name in enumerate(header) if name.replace(" ", "_") not in worse]
        words = (name.removesuffix(" last value").rpartition(" ")[::2] for name in header)
        lines = zip(*words, strict=True)
        return aligned([[row[i] for i in shown] for row in (*lines, *rows)])

    def _table(self, metric: str, *extras: str) -> list[list[str]]:
        """One score of each method that has it, and then further ones of the model."""
        first = next(iter(self._scores.values()))
        extras = tuple(n for n in extras if all(n in one["model"] for one in self._scores.values()))
        columns = [(name, metric) for name in first if metric in first[name]]
        header = ["shots", "tasks", *(name.replace("_", " ") for name, _ in columns)]
        return [header + [_SHORT.get(name, METRICS[name]) for name in extras]] + [
            [str(shots), f"{self.num_tasks[shots]:,}"]
            + [rounded(scores[name].get(metric)) for name, _ in columns]
            + [_extra(name, scores["model"][name].mean) for name in extras]
            for shots, scores in self._scores.items()
        ]

    def _worst_table(self) -> list[list[str]]:
        header = [self._schema.task, *(METRICS.get(name, name) for name in self.worst_tasks)]
        rows = self.worst_tasks.itertuples(name=None)
        return [header] + [
            [task, f"{n:,}", *(f"{v:.3g}" if abs(v) < 999 else f"{v:,.0f}" for v in rest)]
            for task, n, *rest in rows
        ]


def _extra(name: str, value: float) -> str:
    return format(value, ".0%" if name != "bias" else "+,.0f" if 99 < abs(value) < 1e9 else "+.2g")


def rounded(estimate: Estimate | None) -> str:
    """To two digits of its standard error."""
    if estimate is None or not (error := estimate.standard_error) or not 1e-6 < error < 1e9:
        return "" if estimate is None else str(estimate)
    decimals = max(1 - int(np.floor(np.log10(error))), 0)
    return f"{estimate.mean:,.{decimals}f} +/- {error:,.{decimals}f}"


def _against_baselines(
    scores: dict[str, dict[str, Estimate]], metric: str, shots: int, use: str
) -> str:
    own, *_ = errors = [one[metric] for one in scores.values()]
    best, name = min(zip(errors[1:], [*scores][1:], strict=True), key=lambda pair: pair[0].mean)
    # Both predict the same rows, so their difference is far surer than either.
    gain = Estimate(best.per_task - own.per_task)
    margin, rival = 2 * (gain.standard_error or 0), METHODS[name]
    rival = (
        rival
        if shots or name in ("pooled_model", "random_intercept")
        else "the mean of other tasks"
    )
    if len(own.per_task) < LEAST_TASKS_TO_TELL:
        opening = "Too few tasks to tell"
    elif abs(gain.mean) <= margin:
        opening = "No clear gain"
    else:
        opening = "Worth using" if gain.mean > 0 else "Worse than a baseline"
    change = f"{abs(gain.mean) / best.mean:.0%}" if best.mean else f"{own.mean:.3g}"
    side, word = ("below", "gain") if gain.mean > 0 else ("above", "loss")
    size = f" (a {word} of {rounded(gain).lstrip('-')})"
    change, size = ("about", "") if change in ("0%", "0") else (f"{change} {side}", size)
    return (
        f"{opening}{use}: with {counted(shots, 'row')} of context, the model's {METRICS[metric]} "
        f"is {change} that of the best baseline, {rival}{size}."
    )


def _rows_needed(errors: dict[int, float]) -> str:
    (first, start), least = next(iter(errors.items())), min(errors.values())
    if len(errors) < 3:
        return ""
    if least >= 0.97 * start:
        return (
            f"More than {counted(first, 'row')} of context add little."
            if first
            else "A context adds little."
        )
    enough = next(shots for shots, e in errors.items() if start - e >= _MOST * (start - least))
    if enough == max(errors):
        return f"The error still falls at {counted(enough, 'row')}, the largest context tried."
    return f"A new task gets most of what a context can give from {counted(enough, 'row')}."


def _worst(training: "Training", part: Outcomes, metric: str) -> pd.DataFrame:
    tasks, owners = np.unique(part.tasks, return_inverse=True)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(owners, values) / np.bincount(owners)

    columns = {"rows": training.grouped.sizes[tasks], metric: mean(part.losses("model"))}
    if metric == "rmse":
        columns |= {metric: np.sqrt(columns[metric]), "bias": mean(part.guesses["model"] - part.y)}
    index = pd.Index(training.grouped.names[tasks], name=training.schema.task)
    return pd.DataFrame(columns, index).nlargest(_NUM_WORST, metric)
