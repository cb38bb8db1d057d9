"""A guarantee, as an object that can say what it means."""

import dataclasses
import decimal
from typing import Any


@dataclasses.dataclass(frozen=True)
class Certificate:
    """With probability 1 - `delta` over the certifying data, `quantity` is at most `bound`.

    Attributes:
        bound: The guarantee, in [0, 1].
        empirical_risk: The mean over tasks of their measured losses.
        num_tasks: The tasks that it rests on. Rows are never counted as tasks.
        delta: The total probability that the guarantee is false.
        method: The inequality used.
        quantity: What is bounded, in words.
        assumptions: What must be true, in words.
        num_left_out: Tasks too small to score. The guarantee does not cover tasks like them.
    """

    bound: float
    empirical_risk: float
    num_tasks: int
    delta: float
    method: str
    quantity: str
    assumptions: tuple[str, ...]
    num_left_out: int = 0

    @property
    def vacuous(self) -> bool:
        """Whether the bound is 1, which any loss in [0, 1] meets."""
        return self.bound >= 1

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {**dataclasses.asdict(self), "vacuous": self.vacuous, "statement": str(self)}

    def __str__(self) -> str:
        # Rounded up, so that the printed figure is itself a bound.
        bound = decimal.Context(3, decimal.ROUND_CEILING).create_decimal(repr(self.bound))
        confidence = 100 * (1 - decimal.Decimal(repr(self.delta)))
        sentences = [
            f"With {confidence.normalize():f}% confidence, {self.quantity} is at most {bound:f}.",
            f"It measured {self.empirical_risk:.3g} on {_tasks(self.num_tasks)} ({self.method}).",
        ]
        if bound >= 1:
            sentences.insert(1, "That is vacuous: it needs more tasks or a lower loss.")
        if self.num_left_out:
            sentences.append(
                f"It left out {_tasks(self.num_left_out)} as too small, and covers none that small."
            )
        return " ".join([*sentences, f"This assumes that {'; that '.join(self.assumptions)}."])


def _tasks(count: int) -> str:
    return f"{count:,} task{'' if count == 1 else 's'}"
