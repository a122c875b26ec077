"""How well a model fits, and which rows drive it."""

from __future__ import annotations

from typing import Any

import pandas as pd

from polymnlogit.common.arguments import whole_number
from polymnlogit.inference.fitted import Fitted
from polymnlogit.postestimation.diagnostics.goodness import GoodnessOfFit, goodness_tests
from polymnlogit.postestimation.diagnostics.influence import Influence, influence_of
from polymnlogit.postestimation.diagnostics.observed import new_rows, training_rows
from polymnlogit.prediction.new_rows import RowOptions
from polymnlogit.reports.diagnostic_plots import draw_calibration

# Groups × classes. Their covariance then takes 200 MB.
_MOST_CELLS = 5000


def goodness_of_fit(fitted: Fitted, *, groups: int = 10) -> GoodnessOfFit:
    """Tests of observed against expected counts. A small p value says that the model is wrong.

    Fagerland, Hosmer and Bofin's test groups the rows by the probability of the reference class.
    Its published χ² rejects too seldom, so it also comes with a calibrated one. A table of counts
    has the deviance and Pearson tests too.

    Parameters
    ----------
    groups : int
        How many groups of about equal size. Rows with equal probabilities stay together.

    Returns
    -------
    GoodnessOfFit

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ age + income", df).fit()
    >>> list(res.goodness_of_fit().summary_frame().index)
    ['Fagerland-Hosmer-Bofin', 'calibrated']
    """
    fitted.require_one_table()
    most = _MOST_CELLS // len(fitted.info.outcome.classes)
    if whole_number(groups, "groups", least=3) > most:
        raise ValueError(f"groups is {groups}; with these classes, give at most {most:,}")
    return goodness_tests(fitted, groups)


def get_influence(fitted: Fitted) -> Influence:
    """Each row's leverage, and how far the estimates would move without it.

    Returns
    -------
    Influence

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ age + income", df).fit()
    >>> print(round(res.get_influence().leverage.sum(), 6))
    3.0
    """
    fitted.require_one_table()
    if not fitted.record.penalty.has_errors:
        raise ValueError(
            f"{fitted.record.penalty.name} fits have no influence measures, as their loss is not "
            "smooth; fit without the penalty, or with ridge"
        )
    return influence_of(fitted)


def plot_calibration(
    fitted: Fitted,
    data: Any = None,
    *,
    groups: int = 10,
    ax: Any = None,
    offset: Any = None,
    outside: str = "extrapolate",
    unseen: str = "raise",
) -> Any:
    """For each class, its observed share against its predicted probability.

    Parameters
    ----------
    data : table, optional
        Rows with their outcome, as for `score`. By default the training rows.
    groups : int
        How many groups of about equal size, by the probability of the class.
    ax : matplotlib Axes, optional
        To hold all the classes. By default each has a panel.
    offset, outside, unseen
        As in `score`.

    Returns
    -------
    matplotlib Figure
    """
    groups = whole_number(groups, "groups", least=2)
    options = RowOptions(offset, outside, unseen)
    if data is None:
        options.refuse_offset("data")
    rows = training_rows(fitted) if data is None else new_rows(fitted, data, options)
    outcome = fitted.info.outcome
    curves = [rows.reliability(cls, groups) for cls in range(len(outcome.classes))]
    own = "Training rows" if len(fitted.members) == 1 else "Rows of the first imputation"
    note = own if data is None else "New rows"
    return draw_calibration(curves, outcome.classes, outcome.heading, note, ax)


def score(
    fitted: Fitted,
    data: Any,
    *,
    offset: Any = None,
    outside: str = "extrapolate",
    unseen: str = "raise",
) -> pd.Series:
    """How well the fit predicts the outcome of other rows.

    Parameters
    ----------
    data : table
        With the outcome, the predictors, and any columns of weights and offsets that the fit had.
        For a model made from arrays, the pair `(endog, exog)`.
    offset, outside, unseen
        As in `predict`. A row that gets NaN is left out, and a warning counts those.

    Returns
    -------
    Series
        The weighted means `log_loss`, `brier` and `accuracy`. The Brier score sums the squared
        errors over all classes, so it lies between 0 and 2. Counts stand for their individuals.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ selfLR", df[::2]).fit()
    >>> list(res.score(df[1::2]).index)
    ['log_loss', 'brier', 'accuracy']
    """
    return new_rows(fitted, data, RowOptions(offset, outside, unseen)).scores()
