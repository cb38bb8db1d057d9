"""From the members' predictions of training tasks to their combination, and its outlook."""

from typing import NamedTuple

import numpy as np

from pacjax.auto import settings
from pacjax.auto.candidates import Candidate
from pacjax.auto.member.frame import Arrays
from pacjax.auto.outlook import Outlook
from pacjax.auto.stack import forms, labels, means, widths
from pacjax.auto.stack.scored import Scored
from pacjax.core.predictions import outlyingness, ranks


class Combination(NamedTuple):
    """`shape` and `num_components` are those of `stacked_model`, and `stack` its arrays."""

    shape: str
    num_components: int
    stack: Arrays
    outlook: Outlook


def of_numbers(
    generator: np.random.Generator,
    candidates: list[Candidate],
    scored: Scored,
    y: np.ndarray,
    family: str,
    ordered: bool,
    num_judged: int = settings.JUDGED_ROWS,
) -> Combination:
    """First the mean, then the width about it, then the form. `y` are all training targets."""
    opinions, context = means.Opinions.of(_opinions(candidates)), scored.context
    stack = {"mean": means.fit(opinions, scored, ordered)}
    mean = means.mean(stack["mean"], opinions, context)
    stack["width"] = widths.fit(opinions, scored, mean)
    width = widths.width(stack["width"], opinions, context)
    family, shape, stack["form"] = forms.choose(
        generator, family, y, scored, mean, width, num_judged
    )

    prediction = forms.distribution(shape, stack["form"], mean, width)
    weights = scored.weights @ means.among_members(opinions, context).weights(
        stack["mean"]["members"]
    )
    outlook = Outlook.of(
        family,
        {one.plan.team: float(weight) for one, weight in zip(candidates, weights, strict=True)},
        scored,
        np.square(prediction.mean - scored.y),
        (np.where(context.size > 0, context.average, y.mean()) - scored.y) ** 2,
        outlyingness(*ranks(prediction, scored.y)) <= 0.95 / 2,
    )
    return Combination(shape, len(stack["form"]["widths"]), stack, outlook)


def of_labels(candidates: list[Candidate], scored: Scored, y: np.ndarray) -> Combination:
    """`y` are all training labels."""
    opinions, truth = _opinions(candidates), scored.y.astype(int)
    names, first, teams = np.unique([one.plan.team for one in candidates], True, True)
    stack = labels.fit(opinions, teams, scored)
    log_probs, weights = labels.log_probs(stack, opinions, scored.context), stack["weights"][first]
    # The context's counts, plus one row that is shared out as in training.
    usual = np.bincount(y.astype(int))[truth] / len(y)
    outlook = Outlook.of(
        "labels",
        dict(zip(names.tolist(), (weights / weights.sum()).tolist(), strict=True)),
        scored,
        -np.take_along_axis(log_probs, truth[:, None], axis=1)[:, 0],
        -np.log((scored.repeats + usual) / (scored.context.size + 1)),
        log_probs.argmax(axis=1) == truth,
    )
    return Combination("labels", 1, stack, outlook)


def _opinions(candidates: list[Candidate]) -> np.ndarray:
    return np.stack([candidate.opinions for candidate in candidates], axis=1)
