"""The results of a multinomial logit that was fitted to several imputations."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.inference.derived import linear_functions
from polymnlogit.inference.pooling import missing_information
from polymnlogit.models.logit.results import PolyMNLogitResults
from polymnlogit.models.saving import saved_as
from polymnlogit.models.summary import Fact
from polymnlogit.training.data import ModelState


@saved_as("PooledResults")
class PooledResults(PolyMNLogitResults):
    """What `fit_imputed` returns.

    Estimates, tests and margins are pooled by Rubin's rules, with Barnard and Rubin's degrees of
    freedom. Predictions come from the pooled coefficients. There is no one likelihood, so `llf`
    and AIC are NaN, and diagnostics are for each of `fits`.
    """

    @property
    def fits(self) -> list[PolyMNLogitResults]:
        """The results for each imputation."""
        return [
            PolyMNLogitResults(self._model_of(_alone(member.model)), member.record, member.cache)
            for member in self._fitted.members
        ]

    @property
    def fmi(self) -> pd.Series:
        """Each coefficient's fraction of missing information."""
        return self._pooling()["fmi"]

    def _pooling(self) -> pd.DataFrame:
        fitted = self._fitted
        derived = linear_functions(fitted, fitted.parameters.jacobian)
        df = np.asarray(derived.wald.df)
        table = pd.DataFrame(
            {"df": df, "fmi": missing_information(derived.missing_share, df)}, fitted.index
        )
        return table.where(self.bse > 0, axis=0)

    def _coefficient_table(self, alpha: float, eform: bool, method: str) -> pd.DataFrame:
        table = super()._coefficient_table(alpha, eform, method)
        for name, column in self._pooling().items():
            table.insert(len(table.columns) - 1, name, column.to_numpy())
        return table

    def _statistics(self) -> list[Fact]:
        return [("Largest FMI", self.fmi.max())]

    def _outlive_rows(self) -> None:
        for results in self.fits:
            results._outlive_rows()
        self.summary()

    @property
    def llr_pvalue(self) -> float:
        return np.nan

    def predict(self, exog: Any = None, *args: Any, **options: Any) -> Any:
        """As for one fit, but `exog` is needed: the training rows differ by imputation."""
        if exog is None:
            self._for_each_fit()
        return super().predict(exog, *args, **options)

    def get_prediction(self, exog: Any = None, *args: Any, **options: Any) -> Any:
        """As for one fit, but `exog` is needed."""
        if exog is None:
            self._for_each_fit()
        return super().get_prediction(exog, *args, **options)

    def _for_each_fit(self, *args: Any, **options: Any) -> Any:
        """Not available for pooled results."""
        raise NotImplementedError(
            "this depends on the rows of one imputation, and cannot be pooled; ask it of each of "
            "results.fits"
        )

    get_density = get_influence = goodness_of_fit = pred_table = _for_each_fit
    with_covariance = _residuals = _for_each_fit


def _alone(model: ModelState[Any]) -> ModelState[Any]:
    """Without the other imputations."""
    return replace(model, rows=model.rows and model.rows.with_info())
