"""`fit_auto` as a scikit-learn classifier."""

from __future__ import annotations

from typing import Any

import pandas as pd
from sklearn.utils.validation import validate_data

from polymnlogit.frames.columns import as_frame
from polymnlogit.selection.auto.fitting import fit_auto
from polymnlogit.sklearn.base import Classifier, warn_of_shares


class AutoClassifier(Classifier):
    """Curves, shrunk factors and the products that help, with nothing to tune or prepare.

    A frame may hold numbers, text, categories, booleans, dates and missing values. An array holds
    numbers, and NaN where they are missing.

    Parameters
    ----------
    pairs : bool
        Whether to try products of two variables, as in `fit_auto`.

    Attributes
    ----------
    classes_ : ndarray
    results_ : PolyMNLogitResults
        The fit, with its `summary`, `importance`, `plot_terms` and `model.formula`. Saved, it
        predicts as the classifier does.

    Examples
    --------
    >>> from polymnlogit import datasets
    >>> iris = datasets.load("iris")
    >>> X, y = iris.drop(columns="species"), iris["species"]
    >>> AutoClassifier().fit(X, y).predict(X[:1]).tolist()
    ['setosa']
    """

    def __init__(self, *, pairs: bool = True) -> None:
        self.pairs = pairs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _checked(self, X: Any, reset: bool) -> Any:
        if hasattr(X, "columns"):
            return as_frame(validate_data(self, X, skip_check_array=True, reset=reset), "X")
        try:
            return validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=reset)
        except ValueError as error:
            if "convert string" not in str(error):
                raise
            raise ValueError(f"X must hold numbers: {error}. For text, pass a DataFrame") from None

    def _fit_model(self, outcome: str, data: pd.DataFrame, weights: Any) -> Any:
        warn_of_shares(weights)
        return fit_auto(f"{outcome} ~ .", data, pairs=self.pairs, freq_weights=weights, eval_env={})
