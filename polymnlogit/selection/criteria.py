"""What `select_degree` and `select_rules` rank their fits by."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import Cautions
from polymnlogit.models.results import ClassResults, fitted_of
from polymnlogit.numerics.likelihood.folds import cross_validate
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.likelihood.warm_start import warm_start
from polymnlogit.numerics.optimize.controls import Controls
from polymnlogit.numerics.optimize.newton import minimize
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.penalties.base import Problem

# For each criterion, its column in the table, and the words for the fit that it chooses.
COLUMNS = {"aic": "aic", "bic": "bic", "cv": "cv_error"}
REASONS = {"aic": "least AIC", "bic": "least BIC", "cv": "least cross-validated error"}
# The relative decrement at which a fold's fit stops: far below the noise between folds.
_FOLD_TOLERANCE = 1e-12

# Gives θ for the training rows of each fold in turn.
FoldSearch = Callable[[Likelihood, ParameterMap], Array]


def held_out_error(results: ClassResults, shares: Array, search: FoldSearch | None = None) -> float:
    """On the scale of `error`. Each fold keeps any strength that the fit settled.

    A model that is not convex needs a `search`.
    """
    fitted = fitted_of(results)
    penalty, structure = fitted.record.penalty, fitted.structure
    parameters = penalty.parameter_map(fitted.data, structure, fitted.family.n_exponents)

    def fit(training: Likelihood) -> Iterator[Array]:
        if search is not None:
            point = search(training, parameters)
        elif fitted.validity.penalised:
            problem = Problem(
                fitted.data, structure, parameters, training, None, Controls(), Cautions()
            )
            point = penalty.solve(problem).result.point
        else:  # a fold needs no verdict on its existence
            start = warm_start(training, maxiter=100, observe=None)
            start = training.start() if start is None else start
            point = minimize(training, start, tol=_FOLD_TOLERANCE).point
        yield parameters.working.coefficients(point)

    with np.errstate(all="ignore"):
        loss = cross_validate(fitted.loss(parameters), shares, fit).losses.sum()
    return (loss + fitted.totals.saturated) / fitted.info.weight_scale
