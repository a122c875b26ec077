"""`estimate_priors`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import rows_phrase, warn
from polymnlogit.execution.cluster import is_dask_frame
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.class_shares import LEAST_SHARE, likeliest_shares
from polymnlogit.postestimation.sampling import table_weights
from polymnlogit.prediction.model import PredictionModel
from polymnlogit.prediction.new_rows import RowOptions
from polymnlogit.prediction.tables import new_frame

# Shares with a standard error above this say too little to be used unawares.
_VAGUE = 0.1


def estimate_priors(
    fitted: Fitted,
    exog: Any,
    *,
    offset: Any = None,
    outside: str = "extrapolate",
    unseen: str = "raise",
) -> pd.Series:
    """The class shares of unlabelled rows, for `predict(priors=...)`.

    The rows are taken to come from the training rows' classes, mixed in other shares π′. The
    estimate maximises their likelihood, Σ w log Σₖ π′ₖ Pₖ / πₖ, and so is the limit of Saerens,
    Latinne and Decaestecker's (2002) iteration. It is biased if the fit is poorly calibrated.

    Parameters
    ----------
    exog : table
        It is weighted by the columns that held the fit's weights and counts, if it has them.
    offset, outside, unseen
        As in `predict`. A row that would get NaN is left out, and a warning counts those.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ PID + selfLR", df).fit()
    >>> res.estimate_priors(df[(df.vote == 1) | (df.index % 4 == 0)]).round(1).tolist()
    [0.3, 0.7]
    """
    if is_dask_frame(exog):
        raise NotImplementedError(
            "exog is a Dask frame; give a sample that is in memory, such as "
            "exog.sample(frac=0.1).compute()"
        )
    model = PredictionModel.of(fitted, RowOptions(offset, outside, unseen))
    rows = model.reader.read(new_frame(fitted.info, exog))
    logs, (weights, _) = model.output("log", rows), table_weights(fitted.info, rows.frame)
    used = ~np.isnan(logs).any(axis=1) & (weights > 0)
    if not used.any():
        raise ValueError("exog has no row with a prediction; each needs all the predictors")
    for caution in rows.cautions("exog"):
        warn(caution)
    if rows.n_incomplete:
        warn(f"{rows_phrase(rows.n_incomplete)} of exog left out for missing values")

    old, weights = fitted.class_shares, weights[used]
    seen, shares = old > 0, np.zeros(len(old))
    ratios = np.exp(logs[np.ix_(used, seen)]) / old[seen]
    found, converged = likeliest_shares(ratios, weights, old[seen])
    if not converged:
        warn("the search for the classes' shares did not converge", ConvergenceWarning)
    shares[seen] = np.where(found > LEAST_SHARE, found, 0)
    shares /= shares.sum()
    if fitted.info.has_sampling_weights:
        weights = weights * weights.sum() / (weights @ weights)  # Kish's effective sample size
    if _are_vague(ratios, weights, shares[seen]):
        warn(
            f"the rows say little about the classes' shares (a standard error is above {_VAGUE}): "
            "they are too few, or the fit hardly tells some classes apart"
        )
    return pd.Series(shares, fitted.info.outcome.index, name="prior")


def _are_vague(ratios: Array, counts: Array, shares: Array) -> bool:
    """By the observed information on shares that sum to 1, with the fit taken as known."""
    directions = linalg.helmert(len(shares))
    scores = ratios @ directions.T / (ratios @ shares)[:, None]
    information = (scores.T * counts) @ scores
    # A prior as wide as the whole range keeps the variances finite where there is no information.
    covariance = directions.T @ np.linalg.solve(information + np.eye(len(directions)), directions)
    return bool(covariance.diagonal().max() > _VAGUE**2)
