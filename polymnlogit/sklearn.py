"""The models as scikit-learn classifiers."""

from __future__ import annotations

import keyword
import warnings
from typing import Any, TypeVar

import numpy as np
import pandas as pd

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "polymnlogit.sklearn needs scikit-learn 1.6 or later: pip install polymnlogit[sklearn]"
    ) from error

from polymnlogit.models.jndde.model import JNDDE
from polymnlogit.models.logit.model import PolyMNLogit

__all__ = ["JNDDEClassifier", "PolyMNLogitClassifier"]

Self = TypeVar("Self", bound="_Classifier")


class _Classifier(ClassifierMixin, BaseEstimator):
    """scikit-learn's conventions around a formula model. A subclass gives `_fit_model`."""

    def _fit_model(self, outcome: str, variables: list[str], data: Any, weights: Any) -> Any:
        """The results of a fit to `data`. `weights` are frequencies, or None."""
        raise NotImplementedError

    def fit(self: Self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to numeric columns and labels. A row of weight 2 counts as two rows."""
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        weights = _checked_weights(sample_weight, len(y))
        if len(np.unique(codes if weights is None else codes[weights > 0])) < 2:
            raise ValueError("y has only 1 class with any weight; a classifier needs at least two")
        data = self._frame(X)
        variables, outcome = list(data.columns), "y"
        while outcome in variables:
            outcome += "_"
        data[outcome] = pd.Categorical.from_codes(codes, self.classes_)
        self.results_ = self._fit_model(outcome, variables, data, weights)
        return self

    def _frame(self, X: np.ndarray) -> pd.DataFrame:
        """With the user's column names, if a formula can hold them all."""
        names = list(getattr(self, "feature_names_in_", ()))
        plain = {n for n in names if n.isidentifier() and n.isascii() and not keyword.iskeyword(n)}
        if len(plain) != X.shape[1]:
            names = [f"x{at}" for at in range(X.shape[1])]
        return pd.DataFrame(X, columns=names)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithms of `predict_proba`, finite even where a probability rounds to 0."""
        check_is_fitted(self, "results_")
        X = validate_data(self, X, dtype=np.float64, reset=False)
        # A class whose rows all had zero weight is no part of the model.
        logs = np.full((len(X), len(self.classes_)), -np.inf)
        fitted = pd.Index(self.classes_).get_indexer(self.results_.classes)
        logs[:, fitted] = self.results_.predict(self._frame(X), which="log")
        return logs

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities, with a column for each of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds of the second of two classes; with more, the log probabilities."""
        logs = self.predict_log_proba(X)
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    def predict(self, X: Any) -> np.ndarray:
        """The most probable label of each row."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]


def _checked_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    given = np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; give one for each row of X")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, and some weight must be above zero")
    return weights


class PolyMNLogitClassifier(_Classifier):
    """Multinomial logit on all monomials of the columns, up to a total degree.

    The columns need no scaling.

    Parameters
    ----------
    degree : int
    penalty : {None, "ridge", "firth"}
    alpha : float, optional
        The strength of the ridge penalty on standardised coefficients; 1 by default.
    on_separation : {"warn", "raise", "ignore"}
        What to do when the classes are separated, so that no unpenalised estimate exists.

    Attributes
    ----------
    classes_ : ndarray
    results_ : PolyMNLogitResults
        The fit, with its `summary`, `coef` and `get_margeff`. It holds the training rows until
        its `remove_data` is called.

    Examples
    --------
    >>> from polymnlogit import datasets
    >>> iris = datasets.load("iris")
    >>> X, y = iris[["petal_length", "petal_width"]], iris["species"]
    >>> PolyMNLogitClassifier(degree=2, penalty="ridge").fit(X, y).predict(X[:1]).tolist()
    ['setosa']
    """

    def __init__(
        self,
        degree: int = 2,
        *,
        penalty: str | None = None,
        alpha: float | None = None,
        on_separation: str = "warn",
    ) -> None:
        self.degree = degree
        self.penalty = penalty
        self.alpha = alpha
        self.on_separation = on_separation

    def _fit_model(self, outcome: str, variables: list[str], data: Any, weights: Any) -> Any:
        if not isinstance(self.degree, int | np.integer) or self.degree < 1:
            raise ValueError(f"degree is {self.degree!r}; give a whole number of at least 1")
        alpha = self.alpha if self.penalty == "ridge" else None
        # Not an error, so that one grid can search over both the penalty and alpha.
        if alpha is None and self.alpha is not None:
            warnings.warn("alpha is ignored without penalty='ridge'", stacklevel=3)
        formula = f"{outcome} ~ poly({', '.join(variables)}, degree={self.degree})"
        model = PolyMNLogit.from_formula(formula, data, freq_weights=weights, eval_env={})
        return model.fit(
            disp=False, penalty=self.penalty, alpha=alpha, on_separation=self.on_separation
        )


class JNDDEClassifier(_Classifier):
    """Gaussian mixtures for each class that share one central density. See `JNDDE`.

    Constant columns are ignored. Every row needs a label: for unlabelled rows use `JNDDE`.

    Parameters
    ----------
    subclasses : int or dict
    n_components : int
    covariance : {"full", "diagonal", "spherical"}
    method : {"batch", "sgd"}
    n_starts : int
    random_state : int, numpy.random.RandomState or None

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

    def __init__(
        self,
        subclasses: Any = 2,
        *,
        n_components: int = 1,
        covariance: str = "full",
        method: str = "batch",
        n_starts: int = 10,
        random_state: Any = 0,
    ) -> None:
        self.subclasses = subclasses
        self.n_components = n_components
        self.covariance = covariance
        self.method = method
        self.n_starts = n_starts
        self.random_state = random_state

    def _fit_model(self, outcome: str, variables: list[str], data: Any, weights: Any) -> Any:
        used = data if weights is None else data[weights > 0]
        varying = [name for name in variables if used[name].min() < used[name].max()]
        model = JNDDE.from_formula(
            f"{outcome} ~ {' + '.join(varying or variables)}",
            data,
            subclasses=self.subclasses,
            n_components=self.n_components,
            covariance=self.covariance,
            freq_weights=weights,
            eval_env={},
        )
        seed = self.random_state
        seed = seed.randint(2**31 - 1) if isinstance(seed, np.random.RandomState) else seed
        return model.fit(method=self.method, n_starts=self.n_starts, rng=seed, disp=False)
