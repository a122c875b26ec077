"""Any function of the coefficients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import InvalidTestWarning, PrecisionWarning

from polymnlogit.common.messages import FINITE_PENALTIES, Cautions, listing, sentences
from polymnlogit.inference.derived import Linearised, delta_method
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.linear import require_dense
from polymnlogit.postestimation.delta.differences import UserFunction, differentiate
from polymnlogit.postestimation.delta.results import DeltaResults

# Derivatives that are uncertain by more than this share are worth a warning,
_NOTICEABLE = 1e-5
# and by this share they are worthless.
_WORTHLESS = 1e-2


def delta(fitted: Fitted, function: Callable[[pd.Series], Any]) -> DeltaResults:
    """A function of the coefficients, with standard errors by the delta method.

    Parameters
    ----------
    function : callable
        Takes a Series like `params`, and returns a number, or a list, dict or Series of numbers.
        It must be smooth near the estimate, as its derivatives are taken numerically. If rounding
        spoils those, it is called again with exact fractions in the Series.

    Returns
    -------
    DeltaResults

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ poly(educ, 2)", df).fit()
    >>> peak = res.delta(lambda b: {"peak": -b[1, "educ"] / (2 * b[1, "educ^2"])})
    >>> list(peak.summary_frame().index)
    ['peak']
    """
    if not callable(function):
        raise TypeError(
            f"function is a {type(function).__name__}; give a function of params, such as "
            "lambda b: b['B', 'x'] / b['B', 'z'], or use t_test for a linear hypothesis"
        )
    require_dense(fitted.parameters.size, "delta", "Use t_test for linear functions, or margins")
    user = UserFunction(function, fitted.parameters, fitted.index)
    labels, cautions, uncertainties = user.labels(fitted.estimate.point), Cautions(), []

    def linearise(member: Fitted) -> Linearised:
        values, gradients, uncertainty = differentiate(user, member.estimate)
        uncertainties.append(uncertainty)
        worthless = ~(uncertainty < _WORTHLESS)
        gradients[worthless] = np.nan
        return Linearised(np.where(worthless, np.nan, values), gradients)

    derived = delta_method(fitted, linearise)
    uncertainty = np.where(derived.open, 0, np.max(uncertainties, axis=0))
    if derived.open.any():
        text = f"{listing(labels[derived.open])} depends on a coefficient that diverges, and is NaN"
        cautions.warn(f"the value {text}; try {FINITE_PENALTIES}", InvalidTestWarning)
    if (rough := ~(uncertainty < _NOTICEABLE)).any():
        worst = uncertainty[rough].max()
        effect = f"off by a share of {worst:.0e}" if worst < _WORTHLESS else "worthless, and NaN"
        cautions.warn(
            f"the result for {listing(labels[rough])} is {effect}: the function is not smooth and "
            "finite near the estimate, or its terms cancel, as raw powers of a year do. Centre "
            "the variable, or use margins or odds_ratios",
            PrecisionWarning,
        )
    notes = sentences([*fitted.record.cautions, *cautions.texts])
    return DeltaResults(derived, labels, tuple(notes))
