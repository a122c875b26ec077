"""`penalty="ridge"` for the models that are not convex, which take no other penalty."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from polymnlogit.common.arguments import one_of
from polymnlogit.models.penalties import read_penalty
from polymnlogit.models.summary import Fact


@dataclass(frozen=True)
class RidgeRequest:
    """An `alpha` of None is for the marginal likelihood to choose."""

    alpha: float | None

    @property
    def note(self) -> str:
        """For the foot of the summary."""
        chosen = "" if self.alpha else ", with alpha chosen by marginal likelihood"
        return (
            f"ridge penalty on the standardised coefficients{chosen}. They are shrunk toward zero, "
            "so there are no p values, and the errors and intervals leave that bias out. AIC and "
            "BIC count every coefficient in full"
        )


def read_ridge(penalty: Any, alpha: Any) -> RidgeRequest | None:
    """The arguments `penalty` and `alpha`."""
    if one_of(penalty, "penalty", [None, "ridge"]) is None:
        if alpha is not None:
            raise ValueError("alpha is the strength of a penalty; pass penalty='ridge' too")
        return None
    if isinstance(alpha, str):
        one_of(alpha, "alpha", ["auto"], hint=", or give a positive number")
        return RidgeRequest(None)
    return RidgeRequest(read_penalty(penalty, "newton", alpha=alpha).strength)


def ridge_facts(alpha: float | None) -> list[Fact]:
    """For the head of the summary."""
    return [] if alpha is None else [("Penalty", f"ridge, alpha={alpha:.4g}")]
