"""The polynomial multinomial logit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import one_of
from polymnlogit.common.arrays import Array
from polymnlogit.covariance.registry import read_covariance
from polymnlogit.execution.threads import threads
from polymnlogit.inference import goodness
from polymnlogit.inference.outputs import softmax_outputs
from polymnlogit.models import fitting
from polymnlogit.models.base import ClassModel, model_of
from polymnlogit.models.building import specified, state_from_formula
from polymnlogit.models.logit.path import fit_path
from polymnlogit.models.logit.pooled_results import PooledResults
from polymnlogit.models.logit.results import PolyMNLogitResults
from polymnlogit.models.options import Options
from polymnlogit.models.penalties import read_penalty
from polymnlogit.models.pooling import fit_and_pool
from polymnlogit.models.saving import saved_as
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import expansion, fit_block
from polymnlogit.numerics.solvers.scipy_methods import METHODS
from polymnlogit.parameters.map import feature_coefficients
from polymnlogit.parameters.specification import (
    Structure,
    coefficient_index,
    coefficient_names,
)
from polymnlogit.postestimation.separation.report import Separation
from polymnlogit.prediction.model import PredictionModel
from polymnlogit.prediction.new_rows import RowOptions, RowReader
from polymnlogit.prediction.predict import from_columns, predict
from polymnlogit.prediction.tables import holds_columns
from polymnlogit.training import inputs
from polymnlogit.training.data import ModelState
from polymnlogit.training.imputation import read_imputations
from polymnlogit.training.inputs import exog_frame
from polymnlogit.training.preparation import prepare
from polymnlogit.training.survey import read_survey


@saved_as("PolyMNLogit")
class PolyMNLogit(ClassModel):
    """Multinomial logit with polynomial decision boundaries.

    Parameters
    ----------
    endog : array_like
        Labels of any type, or a column of counts or probabilities for each class.
    exog : array_like
        A row for each observation. No intercept is added: include a column of ones. A SciPy
        sparse matrix stays sparse.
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
    survey : SurveyDesign, optional
        How the rows were sampled. It gives the weights and the default covariance.
    missing : {"raise", "drop"}

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("PID ~ poly(age, 4) + educ + income", df).fit()
    >>> round(res.llf, 3)
    -1700.123
    """

    _state: ModelState[Structure]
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
        survey: Any = None,
        missing: str = "raise",
    ) -> None:
        kinds = {"weights": weights, "freq_weights": freq_weights, "var_weights": var_weights}
        rows = read_survey(survey, exog_frame(exog) if survey else exog, kinds)
        given = inputs.from_arrays(
            endog,
            exog,
            offset=offset,
            missing=missing,
            in_every_class=class_terms is None,
            takes_sparse=True,
            **rows.per_row,
        )
        self._state = specified(
            prepare(given).with_info(survey=rows.structure),
            reference=reference,
            class_terms=class_terms,
            tie=tie,
            constraints=constraints,
        )

    @property
    def freq_weights(self) -> Array:
        """How many rows each row stands for. statsmodels' sandwiches look for this."""
        if "freq_weights" not in self._info.weight_kinds:
            return np.ones(self._info.n_rows)
        return self._state.data.by_row(lambda block: np.asarray(block.frequencies))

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
        survey: Any = None,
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
        state = state_from_formula(
            formula,
            [data],
            subset=subset,
            drop_cols=drop_cols,
            reference=reference,
            weights=weights,
            freq_weights=freq_weights,
            var_weights=var_weights,
            offset=offset,
            class_formulas=class_formulas,
            tie=tie,
            constraints=constraints,
            survey=survey,
            missing=missing,
            engine=engine,
            eval_env=eval_env,
        )
        return cls._from_state(state)

    @property
    def reference(self) -> Any:
        """The label of the class whose exponent is zero."""
        return self.classes[self._state.specification.reference]

    @property
    def data(self) -> Any:
        """The names that statsmodels' tools, such as `summary_col`, look for."""
        data, index = super().data, coefficient_index(self._info, self._state.specification.slots)
        data.param_names = [f"{label}:{term}" for label, term in index]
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
        alpha: float | str | None = None,
        standardize: bool = True,
        shrink: Any = None,
        l1_ratio: float | None = None,
        grouped: bool | None = None,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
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
        penalty : {"smooth", "firth", "ridge", "elastic_net"}, optional
            "smooth" lets the data choose how flexible each `poly` and spline is.
        alpha : float or str, optional
            The strength of ridge, alpha/2 · Σ coefficients², or of the elastic net; 1 by default.
            "auto" chooses ridge's by the marginal likelihood, and "cv" by cross-validation.
        standardize : bool
            Whether ridge penalises the coefficients of standardised variables, centred across
            the classes, or else the reported ones.
        shrink : list of str or True, optional
            With "smooth": terms that are also pulled toward zero. A factor gets random intercepts.
        l1_ratio : float, optional
            The elastic net's share of lasso; 1 by default.
        grouped : bool, optional
            Whether the elastic net keeps or drops a column in all classes at once.
        cov_type : {"nonrobust", "HC0", "HC1", "cluster", "bootstrap", "survey"}, optional
            By default "nonrobust", "HC0" with `weights`, or "survey" with a design.
        cov_kwds : dict, optional
            For "cluster": ``{"groups": a column's name or values, or a list of two}``. For
            "bootstrap": ``{"n": 500, "groups": None, "rng": 0}``.
        use_t : bool, optional
            Use t and F, on the clusters less one or else on `df_resid`. By default only a survey
            design does.
        on_separation : {"warn", "raise", "ignore"}
        n_jobs : int, optional
            The most threads to use, BLAS included. The result does not depend on it.
        """
        request = fitting.Request(
            one_of(method, "method", ["newton", *METHODS]),
            Options(maxiter, tol, on_separation, disp),
            read_penalty(
                penalty,
                method,
                alpha=alpha,
                standardize=standardize,
                shrink=shrink,
                l1_ratio=l1_ratio,
                grouped=grouped,
            ),
            read_covariance(
                cov_type,
                cov_kwds,
                robust=self._info.has_sampling_weights,
                survey=self._info.survey is not None,
                use_t=use_t,
            ),
            None if start_params is None else self._coefficients(start_params, "start_params"),
            callback,
        )
        if cov_type is not None and not request.penalty.has_errors:
            raise ValueError(f"penalty={penalty!r} gives no standard errors; leave cov_type out")
        with threads(n_jobs), np.errstate(all="ignore"):
            state = request.penalty.recoded(self._state)
            imputed = bool(state.data.other_imputations)
            fit = fit_and_pool(state, request) if imputed else fitting.fit(state, request)
        model = self if state is self._state else self._from_state(state)
        point = fit.estimate.point
        model._last_fit = fit.parameters.reported(point), fit.parameters.working.coefficients(point)
        return (PooledResults if imputed else PolyMNLogitResults)(model, fit)

    def fit_path(
        self,
        *,
        l1_ratio: float = 1.0,
        grouped: bool = False,
        alphas: Any = None,
        folds: int = 5,
        rng: Any = 0,
        standardize: bool = True,
        disp: bool | None = None,
        n_jobs: int | None = None,
    ) -> Any:
        """Fit the elastic net at each of many strengths, and cross-validate them.

        Parameters
        ----------
        alphas : array_like, optional
            By default, down from the least that leaves only the intercepts.
        folds : int
        rng : int or numpy.random.Generator
            Seeds the folds.
        l1_ratio, grouped, standardize, disp, n_jobs
            As in `fit`.

        Returns
        -------
        PenaltyPath
            With `table`, `coef`, `best`, `sparsest` and `plot()`.
        """
        return fit_path(
            self,
            self._state,
            l1_ratio=l1_ratio,
            grouped=grouped,
            alphas=alphas,
            folds=folds,
            rng=rng,
            standardize=standardize,
            disp=disp,
            n_jobs=n_jobs,
        )

    def check_separation(self) -> Separation:
        """Whether the unpenalised estimate exists, as in `results.separation`."""
        return self.fit(on_separation="ignore", cov_type="nonrobust", disp=False).separation

    def _in_order(self, params: Any, argument: str = "params") -> Array:
        """Reported coefficients, in any form that users give them, in the order of the slots."""
        if isinstance(params, pd.DataFrame) and set(params.index) <= set(self.exog_names):
            others = [label for label in self.classes if label != self.reference]
            if isinstance(params.columns, pd.RangeIndex) and len(params.columns) == len(others):
                params = params.set_axis(others, axis=1)  # MNLogit numbers them from 0
            stacked = params.unstack()  # terms down and classes across, as in `coef`
            params = stacked[stacked != 0]
        elif isinstance(params, pd.DataFrame):
            raise ValueError(f"{argument} must have the terms as its index, as results.coef has")
        design, slots = self._info.design, self._state.specification.slots
        names = coefficient_names(design, self._info.outcome, slots)
        values = np.asarray(names.in_order(params, argument), dtype=float).ravel(order="F")
        if values.shape != (len(slots),) or not np.isfinite(values).all():
            raise ValueError(
                f"{argument} must be {len(slots)} finite numbers, one for each (class, term)"
            )
        return values

    def _coefficients(self, params: Any, argument: str = "params") -> Array:
        """Those of the features (classes, features), for any reported ones."""
        values = self._in_order(params, argument)
        design, slots = self._info.design, self._state.specification.slots
        if self._last_fit is not None and np.array_equal(values, self._last_fit[0]):
            return self._last_fit[1]
        return feature_coefficients(design, len(self.classes), slots, values)

    def _to_reported(self, derivatives: Array) -> Array:
        """Derivatives by the reported coefficients, from those (classes, features, ...)."""
        by_column = np.stack([self._info.design.expansion @ part for part in derivatives])
        return by_column[tuple(zip(*self._state.specification.slots, strict=True))]

    def _log_probabilities(self, params: Any) -> Callable[[Block], Array]:
        return softmax_outputs(self._coefficients(params), self._info.outcome.index)["log"].function

    def loglike(self, params: Any) -> float:
        """Σ w Σ y log S at the reported coefficients `params`."""
        with threads():
            return goodness.log_likelihood(self._state.data.blocks, self._log_probabilities(params))

    def loglikeobs(self, params: Any) -> Array:
        """Each row's term of `loglike`."""
        return self._state.data.by_row(
            partial(goodness.row_likelihoods, self._log_probabilities(params))
        )

    def score(self, params: Any) -> Array:
        """The gradient of `loglike`."""
        return -self._to_reported(self._expansion(params)[1])

    def score_obs(self, params: Any) -> Array:
        """Each row's term of `score`, as (rows, coefficients)."""
        coefficients = self._coefficients(params)

        def scores(block: Block) -> Array:
            return -self._to_reported(block.row_gradients(fit_block(coefficients, block).residuals))

        return self._state.data.by_row(scores)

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
            return expansion(self._state.data.blocks, self._coefficients(params))

    def predict(
        self, params: Any, exog: Any = None, *, which: str = "mean", offset: Any = None
    ) -> Any:
        """The results' `predict` at the reported coefficients `params`."""
        outputs = softmax_outputs(self._coefficients(params), self._info.outcome.index)
        if holds_columns(self._info, exog):
            table = np.zeros((len(self.classes), len(self.exog_names)))
            table[tuple(zip(*self._state.specification.slots, strict=True))] = self._in_order(
                params
            )
            return from_columns(self._state, table, exog, which, offset)
        reader = RowReader(self._info, RowOptions(offset))
        model = PredictionModel(reader, outputs, warns_of_extrapolation=False)
        return predict(self._state, model, exog, which)


def fit_imputed(
    formula: str, frames: Any, fit_options: Mapping[str, Any] | None = None, **model_options: Any
) -> PooledResults:
    """Fit a `PolyMNLogit` to each imputation of a table, and pool the fits by Rubin's rules.

    Transforms and levels are learned once, from all the imputations, so that each coefficient means
    the same in every fit.

    Parameters
    ----------
    formula : str
    frames : list of tables
        Completed copies of one table, from any package that imputes.
    fit_options : dict, optional
        For `PolyMNLogit.fit`.
    **model_options
        For `PolyMNLogit.from_formula`, such as `survey` or `subset`.

    Examples
    --------
    >>> import numpy as np, polymnlogit
    >>> df, rng = polymnlogit.datasets.load("anes96"), np.random.default_rng(0)
    >>> lost = df.index % 5 == 0
    >>> frames = [df.assign(age=df.age.mask(lost, rng.choice(df.age, len(df)))) for _ in range(5)]
    >>> pooled = polymnlogit.fit_imputed("vote ~ age + selfLR", frames)
    >>> bool(pooled.fmi[1, "age"] > pooled.fmi[1, "selfLR"])
    True
    """
    state = state_from_formula(formula, read_imputations(frames), **model_options)
    results = model_of(PolyMNLogit, state).fit(**dict(fit_options or {}))
    assert isinstance(results, PooledResults)
    return results
