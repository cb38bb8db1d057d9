"""A guarantee, as an object that can say what it means."""

import dataclasses
import decimal
from typing import Any

from pacjax.core.learner import Shared
from pacjax.data.wording import counted


@dataclasses.dataclass(frozen=True, kw_only=True)
class Certificate:
    """With probability 1 - `delta` over the data and the key, `quantity` is at most `bound`.

    Attributes:
        bound: The guarantee, in [0, 1].
        empirical_risk: The mean over tasks of their measured losses.
        num_tasks: The tasks that it rests on. Rows are never counted as tasks.
        delta: The total probability that the guarantee is false.
        delta_spent: The share of `delta` that went to each source of error.
        method: The inequality used.
        quantity: What is bounded, in words.
        assumptions: What must be true, in words.
        details: The inequality's other inputs, such as KL divergences and the number of draws.
        num_left_out: Tasks too small to score. The guarantee does not cover tasks like them.
        shared: If the guarantee is for one draw of the parameters, that draw: deploy it. It is
            not part of `to_dict`.
    """

    bound: float
    empirical_risk: float
    num_tasks: int
    delta: float
    delta_spent: dict[str, float]
    method: str
    quantity: str
    assumptions: tuple[str, ...]
    details: dict[str, float] = dataclasses.field(default_factory=dict)
    num_left_out: int = 0
    shared: Shared | None = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def vacuous(self) -> bool:
        """Whether the bound, as printed, is 1, which any loss in [0, 1] meets."""
        return self._rounded >= 1

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        fields = dataclasses.asdict(dataclasses.replace(self, shared=None))
        del fields["shared"]
        return {**fields, "vacuous": self.vacuous, "statement": str(self)}

    @property
    def _rounded(self) -> decimal.Decimal:
        # Rounded up, so that the printed figure is itself a bound.
        return decimal.Context(3, decimal.ROUND_CEILING).create_decimal(repr(self.bound))

    def __str__(self) -> str:
        confidence = (100 * (1 - decimal.Decimal(repr(self.delta)))).normalize()
        tasks = counted(self.num_tasks, "task")
        sentences = [
            f"With {confidence:f}% confidence, {self.quantity} is at most {self._rounded:f}.",
            f"It measured {self.empirical_risk:.3g} on {tasks} ({self.method}).",
        ]
        if self.vacuous:
            kls = [value for name, value in self.details.items() if "kl" in name.split("_")]
            cure = "more data, a lower loss or a lower KL" if kls else "more tasks or a lower loss"
            sentences.insert(1, f"That is vacuous: it needs {cure}.")
        if self.num_left_out:
            left_out = counted(self.num_left_out, "task")
            sentences.append(f"It left out {left_out} as too small, and covers none that small.")
        return " ".join([*sentences, f"This assumes that {'; that '.join(self.assumptions)}."])
