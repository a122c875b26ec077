"""What commands may see of a fitted logical model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from polymnlogit.common.arrays import Array
from polymnlogit.inference.fitted import Fitted, TermLines
from polymnlogit.inference.outputs import Output
from polymnlogit.models.logical.family import Gates
from polymnlogit.parameters.constraints import Names
from polymnlogit.parameters.specification import Structure, coefficient_names, free_structure
from polymnlogit.training.outcome import Outcome


class FittedGates(Fitted):
    """Its exponents are a zero, and then one for each gate."""

    family: Gates

    @property
    def structure(self) -> Structure:
        return free_structure(self.info.design, self.model.specification.right_sides)

    @property
    def exponent_labels(self) -> pd.Index:
        return pd.Index(["", *self.family.rules.gates], name="gate")

    def exponent_heading(self, label: tuple[Any, ...], outcome: str | None = None) -> str:
        return f"gate {label[0]}"

    @property
    def versus(self) -> str:
        return ""

    @property
    def names(self) -> Names:
        gates = Outcome("gate", tuple(self.exponent_labels))
        return coefficient_names(self.info.design, gates, self.parameters.slots, "gate")

    @property
    def term_lines(self) -> TermLines:
        gates = self.family.rules.gates
        contrasts = pd.DataFrame(np.eye(1 + len(gates))[1:], list(gates))
        return TermLines(contrasts, "gate", "Effect on the log odds of the gate")

    @property
    def outputs_at(self) -> Callable[[Array], dict[str, Output]]:
        return partial(_outputs, self.family, self.info.outcome.index)

    @property
    def history(self) -> pd.DataFrame:
        return super().history.drop(columns="step")


def _outputs(family: Gates, classes: pd.Index, coefficients: Array) -> dict[str, Output]:
    gates, exponents = pd.Index(family.rules.gates), partial(family.exponents, coefficients)
    return {
        "log": Output(partial(family.predict, coefficients), classes),
        "score": Output(lambda block: np.exp(family.log_scores(exponents(block))), classes),
        "gate": Output(lambda block: expit(exponents(block)[1:]), gates),
        "linear": Output(lambda block: exponents(block)[1:], gates),
    }
