"""What commands may see of a fitted logical model."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from polymnlogit.common.arrays import Array
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.outputs import Output
from polymnlogit.inference.validity import Validity
from polymnlogit.models.logical.fitting import LogicalFit, basis_of
from polymnlogit.models.logical.gates import joint_kind
from polymnlogit.models.logical.objective import log_score_slopes, log_scores
from polymnlogit.models.logical.specification import Logic
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import log_probabilities


class FittedGates(Fitted[Logic, LogicalFit]):
    @cached_property
    def _basis(self) -> Array:
        return basis_of(self.record.gates)

    @property
    def outputs(self) -> dict[str, Output]:
        coefficients, rules = self._basis @ self.estimate.point, self.model.specification.parsed
        classes, gates = self.info.outcome.index, pd.Index(rules.gates)

        def logs(block: Block) -> Array:
            return log_scores(rules.cases, block.exponents(coefficients))

        return {
            "log": Output(lambda block: log_probabilities(logs(block)), classes),
            "score": Output(lambda block: np.exp(logs(block)), classes),
            "gate": Output(lambda block: expit(block.exponents(coefficients)), gates),
            "linear": Output(lambda block: block.exponents(coefficients), gates),
        }

    @property
    def n_parameters(self) -> int:
        return len(self.estimate.point)

    @property
    def validity(self) -> Validity:
        name = None if self.record.alpha is None else "ridge"
        return replace(super().validity, penalised=name is not None, shrunk_by=name)

    @property
    def converged(self) -> bool:
        return self.record.converged

    @property
    def history(self) -> pd.DataFrame:
        history = (self.record.history + [self.totals.saturated, 0]) / self.info.weight_scale
        return pd.DataFrame(history, columns=["error", "decrement"]).rename_axis("iteration")

    @property
    def separation_kind(self) -> str | None:
        kinds = [gate.existence.kind for gate in self.record.gates if gate.existence]
        return joint_kind(kinds) if kinds else None

    @property
    def has_prediction_errors(self) -> bool:
        return True

    def contrast_gradients(self, contrasts: Array, block: Block) -> Array:
        exponents = block.exponents(self._basis @ self.estimate.point)
        by_gate = log_score_slopes(self.model.specification.parsed.cases, exponents)
        slopes = (contrasts[:, None] * by_gate).sum(axis=0)
        return np.tensordot(block.row_gradients(slopes), self._basis, ([0, 1], [0, 1]))
