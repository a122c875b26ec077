"""`GSP` as a scikit-learn classifier."""

from __future__ import annotations

from typing import Any

import pandas as pd

from polymnlogit.models.gsp.model import GSP
from polymnlogit.sklearn.base import Classifier, monomials, seed_of, warn_of_shares


class GSPClassifier(Classifier):
    """The generalized softmax perceptron, for classes made of several clusters. See `GSP`.

    Unlike `GSP.fit` it has a ridge by default, as without one the weights diverge on most real
    tables. The columns need no scaling.

    Parameters
    ----------
    subclasses : int, dict or "bic"
    degree : int
        Each subclass's exponent has all monomials of the columns up to this total degree.
    penalty : {"ridge", None}
    alpha : float or "auto"
        The ridge's strength. "auto" chooses it by marginal likelihood. Unused without a penalty.
    n_starts : int
    random_state : int, numpy.random.RandomState or None

    Attributes
    ----------
    classes_ : ndarray
    results_ : GSPResults
        The fit, with its `summary`, and its `predict` for the subclasses.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> fitted = GSPClassifier().fit(X, X[:, 0] * X[:, 1] > 0)
    >>> fitted.predict([[1, 1], [1, -1], [-1, -1]]).tolist()
    [True, False, True]
    """

    def __init__(
        self,
        subclasses: Any = 2,
        *,
        degree: int = 1,
        penalty: str | None = "ridge",
        alpha: float | str = "auto",
        n_starts: int = 5,
        random_state: Any = 0,
    ) -> None:
        self.subclasses = subclasses
        self.degree = degree
        self.penalty = penalty
        self.alpha = alpha
        self.n_starts = n_starts
        self.random_state = random_state

    def _fit_model(self, outcome: str, data: pd.DataFrame, weights: Any) -> Any:
        if self.penalty is not None or self.subclasses == "bic":
            warn_of_shares(weights)
        model = GSP.from_formula(
            f"{outcome} ~ {monomials(self._columns, self.degree)}",
            data,
            subclasses=self.subclasses,
            freq_weights=weights,
            eval_env={},
        )
        return model.fit(
            penalty=self.penalty,
            alpha=None if self.penalty is None else self.alpha,
            n_starts=self.n_starts,
            rng=seed_of(self.random_state),
            disp=False,
        )
