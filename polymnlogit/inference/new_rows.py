"""`predict` for rows that lie beyond the training rows, or have new levels."""

from __future__ import annotations

from typing import Any

from polymnlogit.inference import predicting
from polymnlogit.inference.fitted import AnyFitted


def predict_new_rows(
    fitted: AnyFitted, exog: Any, which: str, offset: Any, *, outside: str, unseen: str
) -> Any:
    """The results' `predict`."""
    fitted.check_new_rows(exog, offset)
    return predicting.predict(fitted.model, fitted.outputs, exog, which, offset)
