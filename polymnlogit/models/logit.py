"""The polynomial multinomial logit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.design import recipe
from polymnlogit.design.parameters import feature_coefficients
from polymnlogit.design.structure import Structure, build_structure, by_class, coefficient_names
from polymnlogit.execution.threads import threads
from polymnlogit.inference import goodness
from polymnlogit.inference.prediction import softmax_outputs
from polymnlogit.models import fitting, predicting
from polymnlogit.models.base import ClassModel
from polymnlogit.models.logit_results import PolyMNLogitResults
from polymnlogit.models.saving import stored_as
from polymnlogit.models.separation import Separation
from polymnlogit.numerics.blocks import Array, Block
from polymnlogit.numerics.softmax import expansion, fit_block


@stored_as("PolyMNLogit")
class PolyMNLogit(ClassModel):
    """Multinomial logit with polynomial decision boundaries.

    Parameters
    ----------
    endog : array_like
        Labels of any type, or a column of counts or probabilities for each class.
    exog : array_like
        A row for each observation. No intercept is added: include a column of ones.
    reference : label, optional
        The class whose exponent is zero; by default the first.
    weights : array_like, optional
        Sampling weights. They are rescaled to mean 1, and the covariance defaults to HC0.
    freq_weights : array_like, optional
        How many rows each row stands for.
    var_weights : array_like, optional
        Factors of each row's log-likelihood that leave `nobs` alone, such as numbers of trials.
    offset : dict, optional
        ``{class: values}``: a known term in that class's exponent.
    class_terms : dict, optional
        ``{class: [columns]}``: the only columns that the class uses.
    tie : list or dict, optional
        Terms whose coefficient all classes but the reference share, or ``{term: [classes]}``.
    constraints : str, list or tuple, optional
        Linear equalities: ``"B:x = 2 * C:x"``, ``({(class, term): factor}, value)`` or ``(R, q)``.
    missing : {"raise", "drop"}

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("PID ~ poly(age, 4) + educ + income", df).fit()
    >>> round(res.llf, 3)
    -1700.123
    """

    _specification: Structure
    # Raw coefficients of badly scaled variables lose digits, so those of the last fit are
    # recognised, and stand for its exact coefficients.
    _last_fit: tuple[Array, Array] | None = None

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        reference: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        offset: Any = None,
        class_terms: Any = None,
        tie: Any = None,
        constraints: Any = None,
        missing: str = "raise",
    ) -> None:
        kinds = {"weights": weights, "freq_weights": freq_weights, "var_weights": var_weights}
        self._read(recipe.from_arrays(endog, exog, offset=offset, missing=missing, **kinds))
        self._specify(
            reference=reference, class_terms=class_terms, tie=tie, constraints=constraints
        )

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        drop_cols: Any = None,
        *,
        reference: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        offset: Any = None,
        class_formulas: Mapping[Any, str] | None = None,
        tie: Any = None,
        constraints: Any = None,
        missing: str = "drop",
        engine: str | None = None,
        eval_env: Any = None,
    ) -> PolyMNLogit:
        """Make the model from a formula. This is `smf.polymnlogit`.

        Weights and offsets may be column names. The other arguments are those of the class.

        Parameters
        ----------
        formula : str
            ``"y ~ poly(x, 4) + z"``, or ``"a + b + c ~ x"`` for counts or probabilities.
        data : table
            A pandas, Dask or Polars DataFrame, an Arrow table or a dict.
        subset : array_like, optional
            True or False for each row, or labels of the index.
        drop_cols : list of str, optional
            Columns of the design to leave out.
        class_formulas : dict, optional
            ``{class: "poly(x, 2) + z"}`` replaces the right-hand side for that class.
        engine : {"patsy", "formulaic"}, optional
            Which of them parses the formula; by default statsmodels' choice.
        eval_env : dict or int, optional
            The names that the formula sees, or how many frames above the caller's to find them.
        """
        own = by_class(class_formulas, "class_formulas")
        model = cls._blank()
        model._read(
            recipe.from_formula(
                formula,
                data,
                subset,
                drop_cols,
                other_sides=list(own.values()),
                offset=offset,
                missing=missing,
                engine=engine,
                eval_env=eval_env,
                weights=weights,
                freq_weights=freq_weights,
                var_weights=var_weights,
            )
        )
        model._specify(reference=reference, own_sides=list(own), tie=tie, constraints=constraints)
        return model

    def _specify(self, **choices: Any) -> None:
        self._specification = build_structure(self._facts.design, self._facts.outcome, **choices)

    @property
    def reference(self) -> Any:
        """The label of the class whose exponent is zero."""
        return self.classes[self._specification.reference]

    @cached_property
    def _index(self) -> pd.MultiIndex:
        classes, columns = zip(*self._specification.slots, strict=True)
        levels = [self._facts.outcome.index, pd.Index(self.exog_names)]
        return pd.MultiIndex(
            levels, [classes, columns], names=["class", "term"]
        ).remove_unused_levels()

    @cached_property
    def _names(self) -> Any:
        return coefficient_names(self._facts.design, self._facts.outcome, self._specification.slots)

    @property
    def data(self) -> Any:
        """The names that statsmodels' tools, such as `summary_col`, look for."""
        data = super().data
        data.param_names = [f"{label}:{term}" for label, term in self._index]
        return data

    def fit(
        self,
        start_params: Any = None,
        method: str = "newton",
        maxiter: int | None = None,
        full_output: bool = True,
        disp: bool | None = None,
        callback: Callable[[Array], Any] | None = None,
        *,
        tol: float | None = None,
        penalty: str | None = None,
        alpha: float | None = None,
        standardize: bool = True,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        on_separation: str = "warn",
        n_jobs: int | None = None,
    ) -> PolyMNLogitResults:
        """Maximise the likelihood, and prove whether the maximum exists.

        Parameters
        ----------
        start_params : array_like or Series, optional
            Reported coefficients. A Series is matched by (class, term), and others start at 0.
        method : str
            "newton", or "bfgs", "lbfgs", "cg", "ncg", "nm" or "powell".
        maxiter : int, optional
            The most iterations; 200 for Newton's method.
        full_output : bool
            For statsmodels' sake. `mle_retvals` is always filled.
        disp : bool, optional
            Show progress. By default only long fits do, on a terminal or in a notebook.
        callback : callable, optional
            Called with the reported coefficients after each iteration.
        tol : float, optional
            Stop once the Newton decrement over the total weight is below this. By default the
            fit goes on until about ten digits are right.
        penalty : {"firth", "ridge"}, optional
        alpha : float, optional
            The strength of the ridge penalty, alpha/2 · Σ coefficients²; 1 by default.
        standardize : bool
            Whether ridge penalises the coefficients of standardised variables, centred across
            the classes, or else the reported ones.
        cov_type : {"nonrobust", "HC0", "HC1", "cluster"}, optional
            By default "nonrobust", or "HC0" with `weights`.
        cov_kwds : dict, optional
            For "cluster": ``{"groups": a column's name or values}``.
        on_separation : {"warn", "raise", "ignore"}
        n_jobs : int, optional
            The most threads to use, BLAS included. The result does not depend on it.
        """
        options = fitting.Options(
            method, maxiter, tol, penalty, alpha, standardize, on_separation, disp, callback
        )
        with threads(n_jobs), np.errstate(all="ignore"):
            results = PolyMNLogitResults(
                self, fitting.fit(self, options, start_params, cov_type, cov_kwds)
            )
        self._last_fit = (results.params.to_numpy(), results._coefficients)
        return results

    def check_separation(self) -> Separation:
        """Whether the unpenalised estimate exists, as in `results.separation`."""
        return self.fit(on_separation="ignore", cov_type="nonrobust", disp=False).separation

    def _coefficients(self, params: Any, argument: str = "params") -> Array:
        """Those of the features (classes, features), for any reported ones."""
        if isinstance(params, pd.DataFrame) and set(params.index) <= set(self.exog_names):
            stacked = params.unstack()  # terms down and classes across, as in `coef`
            params = stacked[stacked != 0]
        elif isinstance(params, pd.DataFrame):
            raise ValueError(f"{argument} must have the terms as its index, as results.coef has")
        values = np.asarray(self._names.in_order(params, argument), dtype=float).ravel(order="F")
        if values.shape != (len(self._index),) or not np.isfinite(values).all():
            raise ValueError(
                f"{argument} must be {len(self._index)} finite numbers, one for each (class, term)"
            )
        if self._last_fit is not None and np.array_equal(values, self._last_fit[0]):
            return self._last_fit[1]
        design, slots = self._facts.design, self._specification.slots
        return feature_coefficients(design, len(self.classes), slots, values)

    def _to_reported(self, derivatives: Array) -> Array:
        """Derivatives by the reported coefficients, from those (classes, features, ...)."""
        by_column = np.stack([self._facts.design.expansion @ part for part in derivatives])
        return by_column[tuple(zip(*self._specification.slots, strict=True))]

    def _log_probabilities(self, params: Any) -> Callable[[Block], Array]:
        return softmax_outputs(self._coefficients(params), self._facts.outcome.index)[
            "log"
        ].function

    def loglike(self, params: Any) -> float:
        """Σ w Σ y log S at the reported coefficients `params`."""
        with threads():
            return goodness.log_likelihood(self._sample.blocks, self._log_probabilities(params))

    def loglikeobs(self, params: Any) -> Array:
        """Each row's term of `loglike`."""
        return self._by_row(partial(goodness.row_likelihoods, self._log_probabilities(params)))

    def score(self, params: Any) -> Array:
        """The gradient of `loglike`."""
        return -self._to_reported(self._expansion(params)[1])

    def score_obs(self, params: Any) -> Array:
        """Each row's term of `score`, as (rows, coefficients)."""
        coefficients = self._coefficients(params)

        def scores(block: Block) -> Array:
            return -self._to_reported(fit_block(coefficients, block)[2][:, None] * block.features)

        return self._by_row(scores)

    def hessian(self, params: Any) -> Array:
        """The second derivatives of `loglike`."""
        _, gradient, information = self._expansion(params)
        half = self._to_reported(information.reshape(*gradient.shape, -1))
        return -self._to_reported(half.T.reshape(*gradient.shape, -1))

    def information(self, params: Any) -> Array:
        """Minus the `hessian`."""
        return -self.hessian(params)

    def _expansion(self, params: Any) -> tuple[float, Array, Array]:
        with threads():
            return expansion(self._sample.blocks, self._coefficients(params))

    def predict(
        self, params: Any, exog: Any = None, *, which: str = "mean", offset: Any = None
    ) -> Any:
        """The results' `predict` at the reported coefficients `params`."""
        outputs = softmax_outputs(self._coefficients(params), self._facts.outcome.index)
        return predicting.predict(self, outputs, exog, which, offset)
