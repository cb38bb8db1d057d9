"""A guarantee, as an object that can say what it means."""

import dataclasses
import decimal
from typing import Any

from pacjax.certificates.facts import Facts, confidence
from pacjax.core.learner import Shared
from pacjax.data.wording import counted


@dataclasses.dataclass(frozen=True, kw_only=True)
class Certificate(Facts):
    """With probability 1 - `delta` over the data and the key, `quantity` is at most `bound`.

    `print` gives the statement. The fields of `Facts` say what it is about.

    Attributes:
        bound: The guarantee, in [0, 1].
        empirical_risk: The mean of the measured losses, with the `weighting`.
        delta: The total probability that the guarantee is false.
        delta_spent: The share of `delta` that went to each source of error.
        method: The inequality used.
        quantity: What is bounded, in words.
        details: The inequality's other inputs, such as KL divergences and the number of draws.
        more_to_halve_gap: For held-out tasks, an estimate of how many more independent units would
            halve the distance from `empirical_risk` to `bound`, if their losses were like these.
        shared: If the guarantee is for one draw of the parameters, that draw: deploy it. It is
            not part of `to_dict`.
    """

    bound: float
    empirical_risk: float
    delta: float
    delta_spent: dict[str, float]
    method: str
    quantity: str
    details: dict[str, float] = dataclasses.field(default_factory=dict)
    more_to_halve_gap: int | None = None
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
        claim = f"With {confidence(self.delta)} confidence, {self.quantity} is at most"
        lines = [
            f"{claim} {self._rounded:f}.",
            f"It measured {self.empirical_risk:.3g} on {self._evidence} ({self.method}).",
        ]
        if self.vacuous:
            kls = [value for name, value in self.details.items() if "kl" in name.split("_")]
            more = "rows" if self.independent == "rows" else "tasks"
            cure = "data, a lower loss or a lower KL" if kls else f"{more} or a lower loss"
            lines.insert(1, f"That is vacuous: it needs more {cure}.")
        if self.more_to_halve_gap:
            more = counted(self.more_to_halve_gap, f"more {self.independent.removesuffix('s')}")
            lines.append(f"About {more} like these would halve the gap from that to the bound.")
        return self._statement(*lines)
