"""Telling the user that the estimate does not exist."""

from __future__ import annotations

from scipy import sparse
from statsmodels.tools.sm_exceptions import PerfectSeparationError, PerfectSeparationWarning

from polymnlogit.common.messages import warn
from polymnlogit.numerics.separation.existence import Existence

REMEDIES = (
    "For finite estimates use fit(penalty='firth') or fit(penalty='ridge'), lower the degree, or "
    "merge sparse levels or classes."
)
_FOR_A_LARGE_FACTOR = (
    "For finite estimates give the large factor random intercepts, as in fit(penalty='smooth', "
    "shrink=['C(g)']), or merge sparse levels or classes."
)


def remedies_for(existence: Existence | None, *, has_firth: bool) -> str:
    """What to advise of an unpenalised fit. Only a large factor makes the cone sparse."""
    cone = existence and existence.cone
    if cone and sparse.issparse(cone.basis):
        return _FOR_A_LARGE_FACTOR
    return REMEDIES if has_firth else REMEDIES.replace("fit(penalty='firth') or ", "")


class SeparationWarning(PerfectSeparationWarning):
    """The maximum likelihood estimate does not exist, or could not be proved to."""


def announce(kind: str, on_separation: str, remedies: str = REMEDIES) -> None:
    """Warn of a verdict, or raise, as `on_separation` asks."""
    if kind == "none" or on_separation == "ignore":
        return
    finding = f"{kind} separation: the maximum likelihood estimate does not exist"
    if kind == "undetermined":
        finding = "possible separation: floating point cannot prove whether the estimate exists"
    message = f"{finding}. results.separation.summary() explains. {remedies}"
    if on_separation == "raise":
        raise PerfectSeparationError(message.replace("results.separation", "check_separation()"))
    warn(message, SeparationWarning)
