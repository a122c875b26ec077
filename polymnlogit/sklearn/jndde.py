"""`JNDDE` as a scikit-learn classifier."""

from __future__ import annotations

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from polymnlogit.common.messages import warn
from polymnlogit.formula.parsing import in_formula
from polymnlogit.models.jndde.model import JNDDE
from polymnlogit.sklearn.base import Classifier, seed_of, warn_of_shares


class JNDDEClassifier(Classifier):
    """Gaussian mixtures for each class that share one central density. See `JNDDE`.

    Constant columns are ignored.

    Parameters
    ----------
    subclasses : int, dict or "bic"
    n_components : int or "bic"
    covariance : {"full", "diagonal", "spherical"}
    method : {"batch", "sgd"}
    n_starts : int
    random_state : int, numpy.random.RandomState or None
    unlabelled : label, optional
        The value of y in rows without a label: -1 by scikit-learn's custom, or NaN for any
        missing value. By default every row has a label.
    shrinkage, unlabelled_weight : float or "auto", optional
        As in `JNDDE.fit`.
    labelled : {"random", "by_class"}
        How the labelled rows were drawn, as in `JNDDE.fit`.

    Attributes
    ----------
    classes_ : ndarray
    results_ : JNDDEResults
        The fit, with its `summary` and `get_density`.

    Examples
    --------
    >>> from polymnlogit import datasets
    >>> iris = datasets.load("iris")
    >>> X, y = iris.drop(columns="species"), iris["species"]
    >>> JNDDEClassifier(subclasses=1).fit(X, y).score(X, y)
    0.98
    """

    # For the pickles of earlier releases, which lack these.
    unlabelled = shrinkage = None
    unlabelled_weight: float | str = 1.0
    labelled = "random"

    def __init__(
        self,
        subclasses: Any = 2,
        *,
        n_components: int | str = 1,
        covariance: str = "full",
        method: str = "batch",
        n_starts: int = 10,
        random_state: Any = 0,
        unlabelled: Any = None,
        shrinkage: float | str | None = None,
        unlabelled_weight: float | str = 1.0,
        labelled: str = "random",
    ) -> None:
        self.subclasses = subclasses
        self.n_components = n_components
        self.covariance = covariance
        self.method = method
        self.n_starts = n_starts
        self.random_state = random_state
        self.unlabelled = unlabelled
        self.shrinkage = shrinkage
        self.unlabelled_weight = unlabelled_weight
        self.labelled = labelled

    def _labelled(self, y: np.ndarray) -> np.ndarray:
        if self.unlabelled is None:
            return super()._labelled(y)
        if not pd.api.types.is_scalar(self.unlabelled):
            raise ValueError(f"unlabelled is {self.unlabelled!r}; give one value of y, such as -1")
        if pd.isna(self.unlabelled):
            return ~pd.isna(y)
        # np.where(known, labels, -1) turns the marker into text among text labels.
        return ~pd.Series(y).isin([self.unlabelled, str(self.unlabelled)]).to_numpy()

    def _fit_model(self, outcome: str, data: pd.DataFrame, weights: Any) -> Any:
        if self.unlabelled is None and _has_a_marker(data[outcome]):
            warn(
                "y holds -1, scikit-learn's mark of a row without a label, and it is fitted as a "
                "class. If those rows have no label, give JNDDEClassifier unlabelled=-1"
            )
        if self.shrinkage == "auto" or "bic" in (self.subclasses, self.n_components):
            warn_of_shares(weights)
        used = data if weights is None else data[weights > 0]
        varying = [name for name in self._columns if used[name].min() < used[name].max()]
        model = JNDDE.from_formula(
            f"{outcome} ~ {' + '.join(map(in_formula, varying or self._columns))}",
            data,
            subclasses=self.subclasses,
            n_components=self.n_components,
            covariance=self.covariance,
            freq_weights=weights,
            eval_env={},
        )
        return model.fit(
            method=self.method,
            n_starts=self.n_starts,
            rng=seed_of(self.random_state),
            shrinkage=self.shrinkage,
            unlabelled_weight=self.unlabelled_weight,
            labelled=self.labelled,
            disp=False,
        )

    def score_samples(self, X: Any) -> np.ndarray:
        """The log density of each row, over all classes. Low values flag unusual rows."""
        check_is_fitted(self, "results_")
        return self.results_.get_density().marginal_logpdf(self._frame(X)).to_numpy()


def _has_a_marker(y: pd.Series) -> bool:
    """Whether -1 stands apart from two or more other labels, as it does not in -2, -1, 0."""
    counts = y.value_counts()
    markers = [label for label in counts.index if label in (-1, "-1")]
    others = {label for label in counts.index if label not in markers}
    if not markers or len(others) < 2 or any(isinstance(o, Real) and float(o) < 0 for o in others):
        return False
    # -1, 0, 1 is also a scale, but unlabelled rows are usually the most.
    return others != {0, 1} or counts.index[0] in markers
