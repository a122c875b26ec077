"""Predicted probabilities with their uncertainty."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from polymnlogit.common.arrays import Array
from polymnlogit.inference import predicting
from polymnlogit.inference.derived import Linearised, delta_method
from polymnlogit.inference.fitted import AnyFitted
from polymnlogit.inference.prediction import Output
from polymnlogit.inference.wald import Wald
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.linear import slices
from polymnlogit.numerics.softmax.loss import log_probabilities
from polymnlogit.storage.schema import stored_as


@stored_as("PredictionResults")
class PredictionResults:
    """Probabilities with delta-method standard errors.

    Intervals are formed on the logit scale, so they lie inside [0, 1]. A probability that
    separation drives to 0 or 1, or leaves open, has NaN for its error and its interval.

    Attributes
    ----------
    predicted, se : DataFrame
        A column for each class.
    """

    def __init__(
        self, logits: pd.DataFrame, errors: pd.DataFrame, df: float | Array = math.inf
    ) -> None:
        self._logits, self._errors, self._df = logits, errors, df
        self.predicted = expit(logits)
        self.se = self.predicted * expit(-logits) * errors.to_numpy()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each (observation, class): `predicted`, `se`, `ci_lower` and `ci_upper`."""
        logits = self._logits.to_numpy()
        lower, upper = Wald(logits, self._errors.to_numpy(), df=self._df).bounds(alpha)
        columns = {"predicted": self.predicted, "se": self.se}
        columns |= {"ci_lower": expit(lower), "ci_upper": expit(upper)}
        rows, classes = self._logits.index.repeat(logits.shape[1]), self._logits.columns
        levels = [rows.get_level_values(level) for level in range(rows.nlevels)]
        labels = classes.take(np.tile(np.arange(len(classes)), len(logits))).rename("class")
        index = pd.MultiIndex.from_arrays([*levels, labels])
        return pd.DataFrame({name: np.ravel(values) for name, values in columns.items()}, index)


def predict_with_errors(fitted: AnyFitted, exog: Any, offset: Any = None) -> PredictionResults:
    """On new rows, or on the training rows if `exog` is None."""
    fitted.check_new_rows(exog, offset)
    classes, width = fitted.info.outcome.index, len(fitted.info.outcome.classes)
    output = Output(partial(_logits_with_errors, fitted), pd.RangeIndex(3 * width))
    found = predicting.table(fitted.model, output, exog, offset)
    logits, errors, df = (
        found.iloc[:, at * width : (at + 1) * width].set_axis(classes, axis=1) for at in range(3)
    )
    return PredictionResults(logits, errors, df.to_numpy())


def _logits_with_errors(fitted: AnyFitted, block: Block) -> Array:
    """Each class's log odds against the rest, then their errors, then degrees of freedom."""
    logs = fitted.log_probabilities(block)
    found = np.empty((3, *logs.shape))
    for rows in slices(len(block), len(logs) * block.n_features):
        for cls in range(len(logs)):
            wald = delta_method(fitted, partial(_linearised_logit, cls, block.take(rows))).wald
            found[0, cls, rows] = _logit(logs[:, rows], cls)[0]
            found[1, cls, rows], found[2, cls, rows] = wald.errors, wald.df
    return found.reshape(3 * len(logs), len(block))


def _logit(logs: Array, cls: int) -> tuple[Array, Array]:
    """A class's log odds against all others, and their derivatives by the log probabilities."""
    others = np.delete(logs, cls, axis=0)
    log_shares = log_probabilities(others)
    logit = logs[cls] - (others.max(axis=0) - log_shares.max(axis=0))
    return logit, np.insert(-np.exp(log_shares), cls, 1, axis=0)


def _linearised_logit(cls: int, block: Block, fitted: AnyFitted) -> Linearised:
    logit, contrasts = _logit(fitted.log_probabilities(block), cls)
    return Linearised(logit, fitted.contrast_gradients(contrasts, block))
