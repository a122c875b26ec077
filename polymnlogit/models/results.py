"""What the results of all the models share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults

from polymnlogit.execution.threads import threads
from polymnlogit.inference import goodness
from polymnlogit.inference.estimate import critical_value, p_values, z_values
from polymnlogit.inference.prediction import Output
from polymnlogit.models import plotting, predicting, saving
from polymnlogit.numerics.blocks import Array, Block
from polymnlogit.numerics.softmax import Totals, block_totals

T = TypeVar("T")


class ClassResults(LikelihoodModelResults):
    """Results are their model and their `_fit`, a frozen dataclass that a file can hold.

    A subclass gives `_outputs`, `_n_parameters`, `params`, `_covariance` and `summary`.
    """

    scale = 1.0

    def __init__(self, model: Any, fit: Any) -> None:
        self.model, self._fit = model, fit
        self._kept: dict[str, Any] = {}  # what was computed from the rows, and outlives them

    @property
    def _outputs(self) -> dict[str, Output]:
        """The values of `which` for `predict`. "log" gives the log probabilities."""
        raise NotImplementedError

    @property
    def _n_parameters(self) -> int:
        raise NotImplementedError

    @property
    def _covariance(self) -> Array:
        """Of `params`."""
        raise NotImplementedError

    def _remember(self, name: str, compute: Callable[[], T]) -> T:
        if name not in self._kept:
            with threads(), np.errstate(all="ignore"):
                self._kept[name] = compute()
        return self._kept[name]

    def _keep_all(self) -> dict[str, Any]:
        """Compute all that must outlive the rows."""
        self.llf, self.llnull, self._totals, self.pred_table(), self.summary()
        return self._kept

    @property
    def _totals(self) -> Totals:
        work = partial(block_totals, len(self.classes))
        return self._remember("totals", lambda: self.model._sample.blocks.map_reduce(work))

    @property
    def use_t(self) -> bool:
        return False

    @property
    def classes(self) -> list[Any]:
        """All the labels, in order."""
        return self.model.classes

    @property
    def nobs(self) -> float:
        """The number of rows, or the sum of `freq_weights`."""
        return self.model.nobs

    @property
    def df_model(self) -> int:
        """The free parameters beyond those of the model with intercepts alone."""
        return self._n_parameters - (len(self.classes) - 1)

    @property
    def df_resid(self) -> float:
        return self.nobs - self._n_parameters

    @property
    def llf(self) -> float:
        """Σ w Σ y log S, without any penalty or multinomial coefficient."""
        log = self._outputs["log"].function
        return self._remember(
            "llf", lambda: goodness.log_likelihood(self.model._sample.blocks, log)
        )

    @property
    def error(self) -> float:
        """The Kullback-Leibler error Σ w y log(y / (m S)), with `weights` as they were given."""
        return max(self._totals.saturated - self.llf, 0.0) / self.model._facts.weight_scale

    @property
    def llnull(self) -> float:
        """The log-likelihood with intercepts and offsets alone."""

        def compute() -> float:
            rows = self.model._sample.blocks if self.model._facts.offsets else None
            return goodness.null_likelihood(rows, self._totals.class_totals)

        return self._remember("llnull", compute)

    @property
    def llr(self) -> float:
        return 2 * (self.llf - self.llnull)

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R²."""
        return 1 - self.llf / self.llnull

    @property
    def aic(self) -> float:
        return 2 * (self._n_parameters - self.llf)

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs) * self._n_parameters - 2 * self.llf)

    @property
    def bse(self) -> pd.Series:
        return pd.Series(np.sqrt(np.diag(self._covariance)), self.params.index)

    @property
    def tvalues(self) -> pd.Series:
        return z_values(self.params, self.bse)

    @property
    def pvalues(self) -> pd.Series:
        return pd.Series(p_values(self.tvalues), self.params.index)

    @property
    def normalized_cov_params(self) -> Array:
        return self._covariance

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: Any = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """The covariance of `params`, or with statsmodels' arguments of combinations of them."""
        covariance = super().cov_params(r_matrix, column, scale, cov_p, other)
        if r_matrix is not None or column is not None:
            return covariance
        return pd.DataFrame(covariance, self.params.index, self.params.index)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Wald intervals, with the bounds in the columns 0 and 1."""
        margin = critical_value(alpha) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    def predict(
        self, exog: Any = None, transform: bool = True, *, which: str = "mean", offset: Any = None
    ) -> Any:
        """Class probabilities, a column for each class, on the index of `exog`.

        Parameters
        ----------
        exog : table, optional
            New rows; by default the training rows. An incomplete row gives NaN, and a Dask frame
            gives a lazy result.
        transform : bool
            False, for `PolyMNLogit` only, takes the design's columns in place of the variables.
        which : str
            "mean" for probabilities, "log" for their logarithms, "linear" for the exponents,
            "class" for the most probable label, and "in_range" for whether a row is complete and
            each numeric variable lies within its range in the training rows.
        offset : dict, optional
            Values or a column's name for each class; by default the columns of the fit.
        """
        if not transform and exog is not None and self.model.formula is not None:
            return self._predict_from_columns(exog, which, offset)
        self._check_new_rows(exog, offset)
        return predicting.predict(self.model, self._outputs, exog, which, offset)

    def _check_new_rows(self, exog: Any, offset: Any) -> None:
        """Warn of rows on which the fit says nothing, if these results can tell."""

    def _predict_from_columns(self, exog: Any, which: str, offset: Any) -> Any:
        raise NotImplementedError("transform=False is not available; pass the variables themselves")

    @property
    def fittedvalues(self) -> pd.DataFrame:
        """The probabilities of the training rows."""
        return self.predict()

    @property
    def resid_response(self) -> pd.DataFrame:
        """y / m − S, where m is the total of the row's targets."""
        return self.model._table_by_row(
            partial(self._residuals, False), self._outputs["log"].columns
        )

    @property
    def resid_pearson(self) -> pd.DataFrame:
        """(y / m − S) / √(S (1 − S) / m), with m times any weights other than frequencies."""
        return self.model._table_by_row(
            partial(self._residuals, True), self._outputs["log"].columns
        )

    def _residuals(self, pearson: bool, block: Block) -> Array:
        return goodness.residuals(self._outputs["log"].function, block, pearson=pearson)

    def pred_table(self) -> pd.DataFrame:
        """The weighted count of rows by observed class (down) and most probable class (across)."""
        log = self._outputs["log"]
        counts = self._remember(
            "confusion", lambda: goodness.confusion(self.model._sample.blocks, log.function)
        )
        return pd.DataFrame(
            counts, log.columns.rename("observed"), log.columns.rename("predicted"), copy=True
        )

    plot_probabilities = plotting.plot_probabilities
    plot_boundaries = plotting.plot_boundaries
    plot_convergence = plotting.plot_convergence

    def _no_tests(self, *args: Any, **options: Any) -> Any:
        """Not available for these results."""
        raise NotImplementedError(
            f"{type(self).__name__} has no such test; use conf_int, or compare the fits with "
            "polymnlogit.compare"
        )

    # statsmodels' versions assume a single equation.
    t_test = wald_test = f_test = wald_test_terms = t_test_pairwise = _no_tests

    def remove_data(self) -> None:
        """Forget the training rows. `summary`, and `predict` on new rows, still work."""
        self._keep_all()
        self.model = saving.without_rows(self.model)

    def save(self, path: Any, remove_data: bool = False) -> None:
        """Write a file for `polymnlogit.load`, whole or not at all.

        With `remove_data` the file holds no training row. These results keep theirs.
        """
        saving.save(self, path, remove_data)

    @classmethod
    def load(cls, path: Any, *, env: Any = None) -> Any:
        """The same as `polymnlogit.load`."""
        return saving.load(path, env)

    def __reduce__(self) -> tuple[Any, ...]:
        return saving.reduce(self.model, self)
