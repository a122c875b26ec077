"""A covariance of the reported coefficients that the user has computed."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import PrecisionWarning

from polymnlogit.common.arguments import positive_number
from polymnlogit.common.arrays import EPS, Array
from polymnlogit.common.messages import Cautions, sentences
from polymnlogit.covariance.base import CovarianceInfo, CovarianceResult
from polymnlogit.design.basis import Design
from polymnlogit.design.rational import as_sparse
from polymnlogit.parameters.map import ParameterMap, feature_vectors

# Differences below this share of the standard errors are rounding, as in a matrix read from a file.
_ROUNDING = 1e-6
# Rounding in V that can move a variance in the working basis by this share is worth a warning.
_NOTICEABLE = 1e-4
# A covariance that the free parameters miss by this share of a standard error is not theirs.
_MISMATCH = 1e-3


def given_covariance(
    matrix: Any, df: Any, design: Design, parameters: ParameterMap, index: pd.Index, unknown: Array
) -> CovarianceResult:
    """`index` labels the coefficients. Those that are `unknown` have no error, and may be NaN."""
    df = None if df is None else positive_number(df, "df", otherwise=", or None for z tests")
    root = _root(_checked(matrix, index, unknown))
    # θ is some of the features' coefficients, which are sums of the reported ones.
    width = len(design.features) * parameters.working.shape[0]
    vectors = feature_vectors(design, parameters.slots, parameters.loadings)
    to_working = as_sparse(vectors, width)[:, list(parameters.pivots)].T
    working, errors = to_working @ root, np.linalg.norm(root, axis=1)

    cautions = Cautions()
    rounding = len(root) * EPS * (abs(to_working) @ errors) ** 2
    if (rounding > _NOTICEABLE * (working**2).sum(axis=1)).any():
        cautions.warn(
            "V has too few digits for these nearly collinear columns, so the errors of predictions "
            "and margins are not reliable. Centre the variables inside poly",
            PrecisionWarning,
        )
    else:
        working = _completed(working, root, parameters.jacobian, unknown)
    notes = tuple(sentences(cautions.texts))
    label = "given" if df is None else f"given ({df:g} df)"
    return CovarianceResult(working, CovarianceInfo("given", label, df, notes, df is not None))


def _completed(working: Array, root: Array, jacobian: Any, unknown: Array) -> Array:
    """With what the features cannot show, as how a shrunk factor trades with the intercept."""

    def falls_short(candidate: Array) -> bool:
        misses = np.linalg.norm(jacobian @ candidate - root, axis=1)
        return bool((misses > _MISMATCH * np.linalg.norm(root, axis=1))[~unknown].any())

    if falls_short(working):
        working = (
            working + np.linalg.lstsq(jacobian.toarray(), root - jacobian @ working, rcond=None)[0]
        )
    if falls_short(working):
        raise ValueError(
            "V does not respect the ties or constraints: tied coefficients need equal rows, and "
            "fixed ones zeros"
        )
    return working


def _checked(matrix: Any, index: pd.Index, unknown: Array) -> Array:
    if isinstance(matrix, str):
        raise TypeError(f"V is {matrix!r}; give a matrix, or fit again with cov_type={matrix!r}")
    if isinstance(matrix, pd.DataFrame) and isinstance(matrix.index, pd.MultiIndex):
        if not set(index) == set(matrix.index) == set(matrix.columns):
            raise ValueError("V has other labels than params; give it theirs, or pass V.to_numpy()")
        matrix = matrix.loc[index, index]
    values = np.array(matrix, dtype=float)
    if values.shape != (len(index),) * 2:
        raise ValueError(
            f"V has shape {values.shape}; give a row and a column for each of {len(index)} params"
        )
    values[unknown] = values[:, unknown] = 0
    if not np.isfinite(values).all() or (np.diag(values) < 0).any():
        raise ValueError("V has missing or infinite entries, or negative variances; correct them")
    return values


def _root(matrix: Array) -> Array:
    errors = np.sqrt(np.diag(matrix))
    scales = np.where(errors > 0, errors, 1)
    correlations = matrix / scales / scales[:, None]
    values, vectors = np.linalg.eigh(correlations)
    if np.abs(correlations - correlations.T).max() > _ROUNDING or values[0] < -_ROUNDING * len(
        values
    ):
        raise ValueError("V is no covariance: it must be symmetric and positive semidefinite")
    return errors[:, None] * vectors[:, values > 0] * np.sqrt(values[values > 0])
