"""`get_density`: choosing the route for a finished fit, and telling the user what happened."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from polymnlogit.common.arguments import one_of, whole_number
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import Cautions, listing, sentences
from polymnlogit.execution.threads import threads
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures.gaussian import VARIANCE_FLOOR
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.postestimation.densities import routes as routes
from polymnlogit.postestimation.densities.mixture_selection import Trial
from polymnlogit.postestimation.densities.results import (
    ClassDensities,
    Origin,
    output_at,
    points_of,
)
from polymnlogit.training.data import DataInfo

# A variable with no more distinct values than this is hardly continuous.
_FEW_VALUES = 10
# A formula that is undefined on less of the mixture than this is not worth a note.
_NOTICEABLE = 1e-4

# Why the coefficients are too arbitrary for the closed form, if they are. It may take a refit.
Obstacle = Callable[[], str | None]


def get_density(
    fitted: Fitted, n_components: int | str = "bic", *, method: str = "auto"
) -> ClassDensities:
    """Densities of the variables within each class, whose posterior is this fit's `predict`.

    The predictors must be numeric, and the training rows must still be there.

    Parameters
    ----------
    n_components : int or "bic"
        The Gaussians in the mixture. "bic" tries 1, 2, … until two more bring no gain.
    method : {"auto", "gsp", "marginal"}
        "gsp" is the closed form for linear exponents, in which each class is a Gaussian mixture.
        "marginal" fits one mixture to all rows, and multiplies it by the class probabilities.
        "auto" takes the first for linear exponents without separation.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ poly(age, 2)", df).fit()
    >>> res.get_density().priors.round(2).tolist()
    [0.58, 0.42]
    """
    fitted.require_one_table()
    # A penalty fixes the coefficients, so the closed form is then there for the asking.
    waived = method == "gsp" and fitted.validity.penalised

    def obstacle() -> str | None:
        exists = waived or fitted.unpenalised[1].kind == "none"
        return None if exists else "the classes are separated"

    subclasses = Subclasses((1,) * len(fitted.info.outcome.classes))
    return fit_densities(fitted, subclasses, n_components, method, obstacle)


def density_variables(info: DataInfo, what: str) -> list[Any]:
    """The predictors' names, if they can have a joint density."""
    predictors = info.design.predictors
    if not predictors:
        raise ValueError(f"{what} needs a numeric predictor, but the formula has no variable")
    for name, predictor in predictors.items():
        if predictor.levels is not None:
            raise ValueError(
                f"{what} needs numeric predictors, but {name!r} is categorical. Leave it out, or "
                "fit each of its levels apart with subset="
            )
        if predictor.is_date:
            raise ValueError(
                f"{what} needs numeric predictors, but {name!r} holds dates; convert them to "
                "numbers, such as days since the first"
            )
        if predictor.low == predictor.high:
            raise ValueError(f"{name!r} is constant, so it has no density; leave it out")
    return list(predictors)


def floor_caution(floor: float) -> str:
    """The warning that the variance floor binds."""
    return (
        f"the variance floor binds: a component would shrink below {floor:g} of the data's "
        "variance. Look for tied values, collinear variables, outliers or too few rows, or use "
        "fewer components or subclasses. The height of the densities depends on the floor"
    )


def fit_densities(
    fitted: Fitted, subclasses: Subclasses, n_components: Any, method: Any, obstacle: Obstacle
) -> ClassDensities:
    """The densities of any fit whose classes are made of these subclasses."""
    info, data = fitted.info, fitted.data
    info.design.refuse_choices("get_density", "describe the choices with margins")
    one_of(method, "method", ["auto", "gsp", "marginal"])
    count = read_n_components(n_components, info)
    names = density_variables(info, "get_density")
    if info.offsets:
        raise ValueError(
            "get_density needs probabilities that depend on the predictors alone, but the fit has "
            "an offset; put it in the formula, with a constraint that its coefficient is 1"
        )
    data.require_memory("get_density")
    with threads(), np.errstate(all="ignore"):
        points, n_classes = points_of(data.frame, names), len(fitted.info.outcome.classes)
        targets = np.hstack(data.blocks.map(partial(routes.weighted_targets, n_classes)).collect())
        scaling = routes.Scaling.of(points, targets.sum(axis=0))
        coefficients = None
        if method != "marginal":
            coefficients = _closed_form(fitted, scaling, count, obstacle, required=method == "gsp")
        block, classifier = (
            Block(scaling.apply(points), targets),
            partial(output_at, fitted, "log"),
        )
        joint, trials = routes.estimate(block, scaling, classifier, coefficients, subclasses, count)
    notes = sentences(_warn_of(trials[0]).texts)
    if count is None and trials[0].n_components == max(t.n_components for t in trials):
        notes.append("BIC chose the most components that it tried; n_components can ask for more.")
    if joint.coverage < 1 - _NOTICEABLE:
        notes.append(
            f"The formula is undefined on {1 - joint.coverage:.2%} of the mixture. The densities "
            "are zero there, and scaled up elsewhere."
        )
    few = [
        n for n, values in zip(names, points, strict=True) if len(pd.unique(values)) <= _FEW_VALUES
    ]
    if few:
        notes.append(f"Few distinct values, which the densities smooth over: {listing(few)}.")
    origin = Origin(
        "marginal" if coefficients is None else "gsp",
        trials[0].n_components,
        subclasses,
        _selection(trials, scaling, targets.sum()),
        tuple(notes),
    )
    return ClassDensities(fitted, joint, origin)


def read_n_components(n_components: Any, info: DataInfo) -> int | None:
    """The number, or None for "bic"."""
    if isinstance(n_components, str) and n_components == "bic":
        return None
    count = whole_number(n_components, "n_components", otherwise=", or 'bic'")
    if count > info.n_rows:
        raise ValueError(f"n_components is {count:,}, more than the rows; use fewer, or 'bic'")
    return count


def _closed_form(
    fitted: Fitted,
    scaling: routes.Scaling,
    count: int | None,
    find_obstacle: Obstacle,
    required: bool,
) -> Array | None:
    """The linear exponents' coefficients, or None if the closed form does not apply."""
    coefficients = routes.linear_coefficients(partial(output_at, fitted, "linear"), scaling)
    obstacle: str | None
    if coefficients is None:
        obstacle = "the exponents are not linear in the variables"
    elif not routes.closed_form_fits(len(scaling.scale), len(coefficients), count or 1):
        obstacle = "it would have too many parameters"
    else:
        obstacle = find_obstacle()
    if obstacle and required:
        raise ValueError(f"method='gsp' does not apply, as {obstacle}; use method='marginal'")
    return None if obstacle else coefficients


def _warn_of(trial: Trial) -> Cautions:
    cautions = Cautions()
    if trial.floored:
        cautions.warn(floor_caution(VARIANCE_FLOOR), ConvergenceWarning)
    if not trial.converged:
        # No warning: they are proper densities with the right posterior all the same.
        cautions.note("the mixture was still improving slowly when its fit stopped")
    return cautions


def _selection(trials: list[Trial], scaling: routes.Scaling, total: float) -> pd.DataFrame:
    """The likelihood and BIC, in the original units, of each size tried."""
    shift = total * scaling.log_volume
    rows = {
        trial.n_components: (
            trial.n_parameters,
            total * trial.loglike - shift,
            trial.bic(total) + 2 * shift,
            "variance floor" if trial.floored else "used" if trial is trials[0] else "",
        )
        for trial in trials
    }
    columns = ["parameters", "log-likelihood", "BIC", "note"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).sort_index()
