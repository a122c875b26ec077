"""What all the models share: the training rows, and statsmodels' names for their parts."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, TypeVar

from statsmodels.base.model import LikelihoodModel

from polymnlogit.common.arrays import Array
from polymnlogit.inference.cache import Cache
from polymnlogit.inference.record import Fit
from polymnlogit.models import saving
from polymnlogit.training.data import DataInfo, ModelState

Model = TypeVar("Model", bound="ClassModel")


class ClassModel(LikelihoodModel):
    """A model of class probabilities. All that it is, and all that is saved, is its `_state`."""

    _state: ModelState[Any]
    _param_names: list[str] | None = None  # those of its results, once it has any

    @classmethod
    def _from_state(cls: type[Model], state: ModelState[Any]) -> Model:
        model = cls.__new__(cls)
        model._state = state
        return model

    @property
    def _info(self) -> DataInfo:
        return self._state.info

    def _results(self, fit: Fit, cache: Cache | None = None) -> Any:
        """The results of this model that hold this record."""
        raise NotImplementedError

    def _not_at_params(self, *args: Any, **options: Any) -> Any:
        """Not available for this model."""
        raise NotImplementedError(
            f"{type(self).__name__} cannot be evaluated at given params; fit it, and read llf, "
            "cov_params() or predict() from the results"
        )

    loglike = score = hessian = information = predict = _not_at_params

    def __reduce__(self) -> tuple[Any, ...]:
        return saving.reduce(saving.model_contents(type(self), self._state))

    @property
    def formula(self) -> str | None:
        return self._info.formula

    @property
    def classes(self) -> list[Any]:
        """All the labels, in order."""
        return list(self._info.outcome.classes)

    @property
    def nobs(self) -> float:
        """The number of rows, or the sum of `freq_weights`."""
        return self._info.observations

    @property
    def endog_names(self) -> str:
        return self._info.outcome.name

    @property
    def exog_names(self) -> list[str]:
        return self._info.design.column_names

    @property
    def k_constant(self) -> int:
        design = self._info.design
        return int(any(map(design.is_constant, design.side_columns(0))))

    @property
    def endog(self) -> Array | None:
        """Each row's class number, or its targets as (rows, classes)."""
        rows = self._state.rows
        return None if rows is None else rows.by_row(lambda block: block.outcome)

    @property
    def exog(self) -> Array | None:
        """The reported columns, (rows, columns). The fit itself never forms them."""
        rows, expansion = self._state.rows, self._info.design.expansion
        if self._info.design.has_varying:  # a column then has a value for each class
            return None
        return None if rows is None else rows.by_row(lambda block: block.change(expansion))

    @property
    def data(self) -> SimpleNamespace:
        """The names that statsmodels' tools look for."""
        data = SimpleNamespace(ynames=self.endog_names, xnames=self.exog_names)
        if self._param_names is not None:
            data.param_names = self._param_names
        return data

    def _naming(self: Model, index: Iterable[tuple[Any, ...]]) -> Model:
        """The model with these labels of its coefficients, which `summary_col` asks it for.

        A fit may choose the subclasses. If another fit chose otherwise, this one gets a copy.
        """
        names = [":".join(map(str, labels)) for labels in index]
        model = self if self._param_names in (None, names) else self._from_state(self._state)
        model._param_names = names
        return model
