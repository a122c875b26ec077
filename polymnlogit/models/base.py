"""What all the models share: the training rows, and statsmodels' names for their parts."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModel

from polymnlogit.design.preparation import prepare
from polymnlogit.design.recipe import Recipe
from polymnlogit.design.sample import Facts, Sample
from polymnlogit.execution.threads import threads
from polymnlogit.models import saving
from polymnlogit.numerics.blocks import Array, Block

Model = TypeVar("Model", bound="ClassModel")


class ClassModel(LikelihoodModel):
    """A model of class probabilities.

    It is its `_facts`, its `_specification` (a subclass's choices, in a form that a file can hold)
    and, until they are removed, its rows.
    """

    _facts: Facts
    _specification: Any
    _rows: Sample | None

    @classmethod
    def _blank(cls: type[Model]) -> Model:
        return cls.__new__(cls)

    def _read(self, recipe: Recipe) -> None:
        with threads(1):  # only `fit` is told how many threads it may use
            self._rows = prepare(recipe)
        self._facts = self._rows.facts

    @property
    def _sample(self) -> Sample:
        if self._rows is None:
            raise ValueError(
                "this needs the training rows, which were removed (by remove_data, or because a "
                "Dask fit saves none); pass new data, or fit the model again"
            )
        return self._rows

    def __reduce__(self) -> tuple[Any, ...]:
        return saving.reduce(self, None)

    @property
    def formula(self) -> str | None:
        return self._facts.formula

    @property
    def classes(self) -> list[Any]:
        """All the labels, in order."""
        return list(self._facts.outcome.classes)

    @property
    def nobs(self) -> float:
        """The number of rows, or the sum of `freq_weights`."""
        nobs = self._facts.nobs
        return int(nobs) if nobs.is_integer() else nobs

    @property
    def endog_names(self) -> str:
        return self._facts.outcome.name

    @property
    def exog_names(self) -> list[str]:
        return [column.name for column in self._facts.design.columns]

    @property
    def k_constant(self) -> int:
        design = self._facts.design
        return int(any(map(design.is_constant, design.side_columns(0))))

    @property
    def endog(self) -> Array | None:
        """Each row's class number, or its targets as (rows, classes)."""
        return None if self._rows is None else self._by_row(lambda block: block.outcome)

    @property
    def exog(self) -> Array | None:
        """The reported columns, (rows, columns). The fit itself never forms them."""
        expansion = self._facts.design.expansion
        return None if self._rows is None else self._by_row(lambda b: expansion @ b.features)

    @property
    def data(self) -> SimpleNamespace:
        """The names that statsmodels' tools look for."""
        return SimpleNamespace(ynames=self.endog_names, xnames=self.exog_names)

    def _by_row(self, function: Any) -> Array:
        """`function(block)`, whose last axis is the rows, for all rows and with the rows first."""
        self._sample.require_memory("A result with a row for each observation")
        with threads():
            return np.concatenate(self._sample.blocks.map(function).collect(), axis=-1).T

    def _table_by_row(self, function: Any, columns: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(self._by_row(function), self._sample.index, columns)

    def _targets(self, block: Block) -> Array:
        return block.targets(len(self._facts.outcome.classes))
