"""`PolyMNLogit` as a scikit-learn classifier."""

from __future__ import annotations

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted, validate_data
from statsmodels.tools.sm_exceptions import PerfectSeparationError

from polymnlogit.common.arguments import one_of
from polymnlogit.common.messages import listing, rows_phrase, warn
from polymnlogit.design.coding import INTERCEPT
from polymnlogit.formula.evaluation import columns_in
from polymnlogit.frames.columns import as_frame
from polymnlogit.frames.sparse_rows import SPARSE, matrix_of
from polymnlogit.inference.cache import CLASSIFIER_OPTIONS, Cache
from polymnlogit.models.logit.model import PolyMNLogit
from polymnlogit.models.results import fitted_of
from polymnlogit.postestimation.separation.warning import SeparationWarning
from polymnlogit.prediction.model import PredictionModel
from polymnlogit.prediction.new_rows import RowOptions
from polymnlogit.sklearn.base import Classifier, monomials, warn_of_shares

# The penalties that take each option.
_TAKEN_BY = {
    "alpha": ("ridge", "elastic_net"),
    "shrink": ("smooth", "ridge", "elastic_net"),
    "l1_ratio": ("elastic_net",),
    "grouped": ("elastic_net",),
}


class PolyMNLogitClassifier(Classifier):
    """Multinomial logit on all monomials of the columns up to a total degree, or on a formula.

    The columns need no scaling. To predict as well as possible with nothing to tune, use
    `AutoClassifier`.

    Parameters
    ----------
    degree : int
        Unused with `formula`.
    formula : str, optional
        A right-hand side, such as ``"poly(age, 4) + C(region)"``. X may then hold text.
    penalty : {None, "smooth", "ridge", "elastic_net", "firth"}
    alpha, shrink, l1_ratio, grouped : optional
        The penalty's options, as in `PolyMNLogit.fit`.
    class_weight : dict or "balanced", optional
        A factor for the weight of each class's rows. "balanced" gives the classes equal totals.
    outside, unseen : str
        For new rows beyond the training range, and new levels, as in the results' `predict`.
    on_separation : {"warn", "raise", "ignore"}
        What to do when the classes are separated, so that no unpenalised estimate exists.

    Attributes
    ----------
    classes_ : ndarray
    results_ : PolyMNLogitResults
        The fit, with its `summary`, `coef` and `get_margeff`. It holds the training rows until
        its `remove_data` is called. Its own `predict` must be given `outside` and `unseen`.

    Examples
    --------
    >>> from polymnlogit import datasets
    >>> iris = datasets.load("iris")
    >>> X, y = iris[["petal_length", "petal_width"]], iris["species"]
    >>> PolyMNLogitClassifier(degree=2, penalty="ridge").fit(X, y).predict(X[:1]).tolist()
    ['setosa']
    """

    # For the pickles of release 1, which lack these.
    formula = shrink = l1_ratio = grouped = class_weight = None
    outside, unseen = "extrapolate", "raise"
    _is_sparse = False  # whether `results_` is a model of a sparse matrix

    def __init__(
        self,
        degree: int = 2,
        *,
        penalty: str | None = None,
        alpha: float | str | None = None,
        on_separation: str = "warn",
        formula: str | None = None,
        shrink: Any = None,
        l1_ratio: float | None = None,
        grouped: bool | None = None,
        class_weight: Any = None,
        outside: str = "extrapolate",
        unseen: str = "raise",
    ) -> None:
        self.degree = degree
        self.penalty = penalty
        self.alpha = alpha
        self.on_separation = on_separation
        self.formula = formula
        self.shrink = shrink
        self.l1_ratio = l1_ratio
        self.grouped = grouped
        self.class_weight = class_weight
        self.outside = outside
        self.unseen = unseen

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked(self, X: Any, reset: bool) -> Any:
        if self.formula is not None and hasattr(X, "columns"):
            if reset:
                self._is_sparse = False
            return as_frame(validate_data(self, X, skip_check_array=True, reset=reset), "X")
        try:
            X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=reset)
        except ValueError as error:
            if reset and "contains NaN" in str(error):
                raise ValueError(
                    "X contains NaN; drop or impute those rows first, or use AutoClassifier"
                ) from None
            if "convert string" not in str(error):
                raise
            remedy = "For text, pass a DataFrame and formula='x + C(g)', or use AutoClassifier"
            raise ValueError(f"X must hold numbers: {error}. {remedy}") from None
        if reset:
            # Powers, formulas, smooths and training ranges all need the columns as variables.
            is_linear = self.degree == 1 and self.formula is None and self.penalty != "smooth"
            self._is_sparse = sparse.issparse(X) and is_linear and self.outside == "extrapolate"
        if self._is_sparse:
            return sparse.csr_array(X)
        return X.toarray() if sparse.issparse(X) else X

    def _prediction_model(self) -> PredictionModel:
        options = RowOptions(outside=self.outside, unseen=self.unseen)
        return PredictionModel.of(fitted_of(self.results_), options)

    def _fit_model(self, outcome: str, data: pd.DataFrame, weights: Any) -> Any:
        RowOptions(outside=self.outside, unseen=self.unseen)  # a wrong choice is refused at once
        one_of(self.on_separation, "on_separation", ["warn", "raise", "ignore"])
        options = self._penalty_options()
        if self.penalty is not None:
            warn_of_shares(weights)
        factors = self._class_weights(data[outcome].cat.codes.to_numpy(), weights)
        # Class weights are no frequencies, whose copies of a row would go to different folds.
        weighting: dict[str, Any] = {"freq_weights": weights, "var_weights": factors}
        if self._is_sparse:
            model = PolyMNLogit(data[outcome], matrix_of(data[SPARSE]), **weighting)
        else:
            formula = f"{outcome} ~ {self._right_side()}"
            model = PolyMNLogit.from_formula(formula, data, eval_env={}, **weighting)
        kinds = [np.ones(len(data)), *(kind for kind in (weights, factors) if kind is not None)]
        if count := np.all(kinds, axis=0).sum() - len(np.asarray(model.endog)):
            raise ValueError(
                f"X is missing, or a term of the formula is undefined, in {rows_phrase(count)}; "
                "drop or impute them first, or use AutoClassifier"
            )
        results = model.fit(disp=False, penalty=self.penalty, on_separation="ignore", **options)
        if self.penalty in (None, "smooth"):
            self._announce(fitted_of(results).separation_kind)
        self._leave_word_of_options(fitted_of(results).cache)
        return results

    def _leave_word_of_options(self, cache: Cache) -> None:
        """Have the results warn, when they are saved, of the options that stay behind with us."""
        options = [f"outside={self.outside!r}"] if self.outside != "extrapolate" else []
        if self.unseen != "raise":
            options.append(f"unseen={self.unseen!r}")
        if options:
            cache.values[CLASSIFIER_OPTIONS] = ", ".join(options)

    def _right_side(self) -> str:
        if self.formula is None:
            return monomials(self._columns, self.degree)
        if not isinstance(self.formula, str) or re.match(r"[\w\s.+]+~", self.formula.strip()):
            raise ValueError(
                f"formula is {self.formula!r}; give a right-hand side such as 'poly(x, 3) + C(g)', "
                "and pass the outcome as y"
            )
        return self.formula.strip().removeprefix("~")

    def _penalty_options(self) -> dict[str, Any]:
        options = {}
        for option, penalties in _TAKEN_BY.items():
            value = getattr(self, option)
            if self.penalty in penalties:
                options[option] = value
            elif value is not None and value is not False:
                # Not an error, so that one grid can search over both the penalty and its options.
                wanted = " or ".join(map(repr, penalties))
                warnings.warn(f"{option} is ignored without penalty={wanted}", stacklevel=4)
        return options

    def _class_weights(self, codes: np.ndarray, weights: Any) -> np.ndarray | None:
        if self.class_weight is None:
            return None
        if isinstance(self.class_weight, dict):
            labels = self.classes_[codes]
            by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=labels)
            if not (np.isfinite(by_class) & (by_class >= 0)).all():
                raise ValueError("class_weight must hold finite numbers of at least 0")
            return by_class[codes]
        one_of(self.class_weight, "class_weight", ["balanced", None], hint=", or give a dict")
        totals = np.bincount(codes, weights)
        return totals[totals > 0].mean() / np.where(totals > 0, totals, 1)[codes]

    def _announce(self, kind: str | None) -> None:
        if kind in (None, "none") or self.on_separation == "ignore":
            return
        remedy = "penalty='ridge' with alpha='auto', or for the best predictions use AutoClassifier"
        message = (
            f"{'possible' if kind == 'undetermined' else kind} separation: the classes can be told "
            "apart exactly in some rows, so the coefficients grow without bound and the "
            f"probabilities are too sure. Give PolyMNLogitClassifier {remedy}"
        )
        if self.on_separation == "raise":
            raise PerfectSeparationError(message)
        warn(message, SeparationWarning)

    def _coefficients(self) -> pd.DataFrame:
        """Terms by the classes of `results_`, with the reference."""
        check_is_fitted(self, "results_")
        coef = self.results_.coef.reindex(columns=self.results_.classes, fill_value=0.0)
        return coef.rename({"const": INTERCEPT}) if self._is_sparse else coef

    def _as_rows(self, by_class: np.ndarray, absent: float) -> np.ndarray:
        rows = self._for_all_classes(by_class, absent).T
        return rows[1:] if len(rows) == 2 else rows

    @property
    def coef_(self) -> np.ndarray:
        """Of the unscaled terms but the intercept.

        If each column of X has one term, they are in its order, as scikit-learn's selectors expect.
        Otherwise they are in the order of `results_.coef`.
        There is a row for each class, the first being zero, or one row for two classes.
        """
        coef = self._coefficients().drop(INTERCEPT, errors="ignore")
        if self.formula is not None and len(coef) == len(self._columns):
            coef = coef.loc[self._in_order_of_columns(coef.index.tolist())]
        return self._as_rows(coef.to_numpy(), 0)

    def _in_order_of_columns(self, terms: list[str]) -> list[str]:
        """Match as many terms as X has columns to those columns, or warn that they only seem to."""
        design = fitted_of(self.results_).info.design
        term_of = {}
        for column in design.columns:
            axes = {axis for at in column.expansion for axis, _ in design.features[at]}
            used = {name for at in axes for name in columns_in(design.axes[at].expression.code)}
            if len(used) == 1:
                term_of[used.pop()] = column.name
        if len(term_of) == len(terms):
            return [term_of[name] for name in self._columns]
        warn(
            f"coef_ is for the terms {listing(terms)}, which are not the columns of X, though as "
            "many. Feature selectors and explainers would mistake them; use permutation_importance"
        )
        return terms

    @property
    def intercept_(self) -> np.ndarray:
        """One for each row of `coef_`."""
        intercepts = self._coefficients().reindex([INTERCEPT], fill_value=0.0)
        return self._as_rows(intercepts.to_numpy(), -np.inf)[:, 0]
