"""Predicted probabilities with their uncertainty."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.special import expit

from polymnlogit.inference.estimate import critical_value


class PredictionResults:
    """Probabilities with delta-method standard errors.

    Intervals are formed on the logit scale, so they lie inside [0, 1]. A probability that
    separation drives to 0 or 1, or leaves open, has NaN for its error and its interval.

    Attributes
    ----------
    predicted, se : DataFrame
        A column for each class.
    """

    def __init__(self, logits: pd.DataFrame, errors: pd.DataFrame) -> None:
        self._logits, self._errors = logits, errors
        self.predicted = expit(logits)
        self.se = self.predicted * expit(-logits) * errors.to_numpy()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each (observation, class): `predicted`, `se`, `ci_lower` and `ci_upper`."""
        logits, margin = self._logits.to_numpy(), critical_value(alpha) * self._errors.to_numpy()
        columns = {"predicted": self.predicted, "se": self.se}
        columns |= {"ci_lower": expit(logits - margin), "ci_upper": expit(logits + margin)}
        rows, classes = self._logits.index.repeat(logits.shape[1]), self._logits.columns
        levels = [rows.get_level_values(level) for level in range(rows.nlevels)]
        labels = classes.take(np.tile(np.arange(len(classes)), len(logits))).rename("class")
        index = pd.MultiIndex.from_arrays([*levels, labels])
        return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()}, index)
