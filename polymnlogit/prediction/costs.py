"""The decision of least expected cost."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.frames.columns import as_numbers
from polymnlogit.training.outcome import Outcome, find_label


@dataclass(frozen=True)
class Costs:
    """What each decision costs when each class is the true one."""

    table: Array  # (classes, decisions)
    decisions: pd.Index
    classes: list[int | None]  # for each decision, the class that it names, if any

    @staticmethod
    def read(outcome: Outcome, costs: Any) -> Costs:
        if not isinstance(costs, pd.DataFrame):
            raise TypeError(
                f"costs is a {type(costs).__name__}; give a DataFrame with a row for each true "
                "class and a column for each decision"
            )
        rows = [outcome.position(label, "the index of costs") for label in costs.index]
        if sorted(rows) != list(range(len(outcome.classes))):
            raise ValueError(f"costs must have one row for each of {listing(outcome.classes)}")
        if costs.columns.empty or not costs.columns.is_unique:
            raise ValueError("costs must have one column for each decision")
        table = as_numbers(costs, "costs")
        if not np.isfinite(table).all():
            raise ValueError("costs has missing or infinite values; give every cell a number")
        decisions = costs.columns.to_flat_index()
        named = [find_label(decision, outcome.classes) for decision in decisions]
        return Costs(table[np.argsort(rows)], decisions, named)

    def expected(self, probabilities: Array, available: Array) -> Array:
        """As (rows, decisions). That of deciding on a class that is not available is infinite."""
        expected = probabilities @ self.table
        for decision, cls in enumerate(self.classes):
            if cls is not None:
                expected[~available[:, cls], decision] = np.inf
        expected[np.isinf(expected).all(axis=1)] = np.nan
        return expected
