"""Predicted probabilities with their uncertainty."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from polymnlogit.common.arrays import Array
from polymnlogit.inference import predicting
from polymnlogit.inference.columns import tidy_frame
from polymnlogit.inference.derived import Linearised, delta_method
from polymnlogit.inference.fitted import AnyFitted
from polymnlogit.inference.logit import FittedLogit
from polymnlogit.inference.outputs import Output
from polymnlogit.inference.wald import Wald
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import log_probabilities
from polymnlogit.numerics.linear import CoefficientMap, slices
from polymnlogit.storage.schema import stored_as

# With fewer classes, taking each on its own is as quick.
_MANY_CLASSES = 8
# A variance below this share of its terms has lost five digits, and is computed the long way.
_CANCELLED = 1e-5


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

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The numbers of `summary_frame` in a flat frame, with the headings of every `tidy`.

        The row's label and the class come first. `statistic` and `p_value` are NaN, as no
        hypothesis is tested.
        """
        table = self.summary_frame(alpha).rename(columns={"predicted": "estimate", "se": "std_err"})
        return tidy_frame(table.assign(statistic=np.nan, p_value=np.nan), unnamed="row")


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
    if sparse.issparse(fitted.estimate.cov_root) and len(fitted.members) == 1:
        # A row meets few of a large factor's parameters, so all rows can go at once.
        found, contrasts = zip(*(_logit(logs, cls) for cls in range(len(logs))), strict=True)
        gradients = (fitted.contrast_gradients(each, block) for each in contrasts)
        spreads = list(map(fitted.estimate.delta_errors, gradients))
        return np.vstack([found, spreads, np.full(logs.shape, fitted.validity.reference_df)])
    with np.errstate(divide="ignore"):
        logits = logs - np.log(-np.expm1(logs))
    errors, df = (
        _errors_at_once(fitted, block, logs),
        np.full(logs.shape, fitted.validity.reference_df),
    )
    width = len(fitted.estimate.point)
    for cls in range(len(logs)):
        pending = np.flatnonzero(np.isnan(errors[cls]))
        for rows in (pending[part] for part in slices(len(pending), width)):
            wald = delta_method(fitted, partial(_linearised_logit, cls, block.take(rows))).wald
            logits[cls, rows] = _logit(logs[:, rows], cls)[0]
            errors[cls, rows], df[cls, rows] = wald.errors, wald.df
    return np.vstack([logits, errors, df])


def _errors_at_once(fitted: AnyFitted, block: Block, logs: Array) -> Array:
    """The errors of all classes' log odds in a few products, or NaN where that will not do."""
    estimate = fitted.estimate
    simple = isinstance(fitted, FittedLogit) and len(fitted.members) == 1 and estimate.cone is None
    if not simple or len(logs) < _MANY_CLASSES:
        return np.full(logs.shape, np.nan)
    assert isinstance(fitted, FittedLogit)
    spread = partial(_spreads, fitted.parameters.working, block, np.exp(logs))
    errors = spread(np.asarray(estimate.cov_root))
    if estimate.floor is not None:
        errors[~(errors > 2 * spread(estimate.floor))] = np.nan
    return errors / -np.expm1(logs)


def _spreads(working: CoefficientMap, block: Block, shares: Array, root: Array) -> Array:
    """The standard deviation of log Sₖ, from var qₖ − 2 cov(qₖ, q̄) + var q̄ with q̄ = Σ Sⱼ qⱼ."""
    whitening = working.change(root)  # (classes, features, directions)
    flat, own = whitening.reshape(-1, root.shape[1]), whitening @ whitening.swapaxes(1, 2)
    spreads = np.empty(shares.shape)
    for rows in slices(len(block), len(flat), 2**21):
        features = block.take(rows).dense()
        mean = flat.T @ (shares[:, None, rows] * features).reshape(len(flat), -1)
        cross = (flat @ mean).reshape(len(shares), *features.shape)
        mean_square = (mean**2).sum(axis=0)
        variances = ((own @ features - 2 * cross) * features).sum(axis=1) + mean_square
        sizes = ((np.abs(own) @ np.abs(features)) * np.abs(features)).sum(axis=1) + mean_square
        spreads[:, rows] = np.sqrt(np.where(variances > _CANCELLED * sizes, variances, np.nan))
    return spreads


def _logit(logs: Array, cls: int) -> tuple[Array, Array]:
    """A class's log odds against all others, and their derivatives by the log probabilities."""
    others = np.delete(logs, cls, axis=0)
    log_shares = log_probabilities(others)
    logit = logs[cls] - (others.max(axis=0) - log_shares.max(axis=0))
    return logit, np.insert(-np.exp(log_shares), cls, 1, axis=0)


def _linearised_logit(cls: int, block: Block, fitted: AnyFitted) -> Linearised:
    logit, contrasts = _logit(fitted.log_probabilities(block), cls)
    return Linearised(logit, fitted.contrast_gradients(contrasts, block))
