"""Telling the user that the estimate does not exist."""

from __future__ import annotations

from statsmodels.tools.sm_exceptions import PerfectSeparationError, PerfectSeparationWarning

from polymnlogit.common.messages import warn

REMEDIES = (
    "For finite estimates use fit(penalty='firth') or fit(penalty='ridge'), lower the degree, or "
    "merge sparse levels or classes."
)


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
