"""The gates of a convex logical model, each as a binary logit with its own separation report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, wrapped
from polymnlogit.formula.factor_values import FactorValues, ValueKey
from polymnlogit.frames.sources import OUTCOME
from polymnlogit.models.logical.rules import Logic
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.separation.existence import Kind
from polymnlogit.postestimation.separation.report import Separation, causes, divergence
from polymnlogit.training.data import DataInfo, ModelState, TrainingData
from polymnlogit.training.outcome import Outcome

REMEDIES = (
    "For finite estimates use penalty='ridge', lower the degree of those gates, or merge sparse "
    "levels."
)


def gate_model(model: ModelState[Logic], gate: int, n_rows: int = 0) -> ModelState[None]:
    """The classes "off" and "on", on the rows whose class's rule has the gate.

    The rows are counted unless `n_rows` is given.
    """
    rules = model.specification.parsed
    outcome = Outcome(rules.gates[gate], ("off", "on"), target_columns=(0, 1))
    if model.rows is None:
        return ModelState(replace(model.info, outcome=outcome, n_rows=n_rows), None, None)
    signs = np.vstack(rules.cases)[:, gate]
    rows = model.rows.whole.map(partial(_gate_rows, model.info, signs)).cache()
    info = replace(model.info, outcome=outcome, n_rows=n_rows or rows.map_reduce(len))
    return ModelState(info, None, TrainingData(info, rows, model.rows.source))


def _gate_rows(info: DataInfo, signs: Array, evaluated: FactorValues) -> FactorValues:
    if not len(evaluated):
        return evaluated
    block = Block(np.empty((0, len(evaluated))), info.outcome.encode(evaluated))
    targets = np.stack([signs < 0, signs > 0]) @ block.targets(len(signs))
    return evaluated.with_values({ValueKey(OUTCOME, False): targets.T}).where(
        targets.sum(axis=0) > 0
    )


class GateSeparation(Mapping[str, Separation]):
    """Whether the convex fit has a finite estimate. ``report["u"]`` is the report on one gate.

    Attributes
    ----------
    kind : str
        "none" or "complete" if that holds for every gate; else "quasi-complete" or "undetermined".
    exists : bool or None
    """

    def __init__(self, gates: dict[str, Separation], one_sided: list[str]) -> None:
        self._gates, self._one_sided = gates, one_sided
        self.kind = joint_kind(report.kind for report in gates.values())
        self.exists = None if self.kind == "undetermined" else self.kind == "none"

    def __getitem__(self, gate: str) -> Separation:
        return self._gates[gate]

    def __iter__(self) -> Iterator[str]:
        return iter(self._gates)

    def __len__(self) -> int:
        return len(self._gates)

    def __repr__(self) -> str:
        return f"<Separation: {self.kind}>"

    @property
    def limits(self) -> pd.Series:
        """Each coefficient's finite limit, +inf, -inf, or NaN where not even its sign is fixed."""
        return pd.concat([report.limits for report in self.values()])

    def summary(self) -> str:
        """The finding in plain words, with what to do next."""
        return wrapped(self._paragraphs())

    def _paragraphs(self) -> list[str]:
        if self.kind == "none":
            return ["No separation: every gate has a finite estimate, and it is unique."]
        texts = [_finding(gate, report) for gate, report in self.items() if report.kind != "none"]
        if self._one_sided:
            texts.append(one_sided_advice(self._one_sided))
        gap = "The data do not determine a gate in the gap between its separated rows."
        return [*texts, f"{gap} {REMEDIES}"]


def joint_kind(verdicts: Iterable[Kind]) -> Kind:
    """The verdict on all the gates together."""
    kinds = set(verdicts)
    mixed: Kind = "undetermined" if kinds == {"none", "undetermined"} else "quasi-complete"
    return kinds.pop() if len(kinds) == 1 else mixed


def one_sided_advice(gates: list[str]) -> str:
    return (
        f"No class needs the other state of {listing(gates)}, so the unnormalised error is least "
        "when that state never occurs: use normalize=True, or add it to another class's rule."
    )


def _finding(gate: str, report: Separation) -> str:
    if report.kind == "undetermined":
        return f"Gate {gate}: floating point cannot prove whether its estimate exists."
    sentences = [f"Gate {gate}: {report.kind} separation, so it has no finite estimate."]
    sentences += causes(report) if report.kind != "complete" else []
    return " ".join([*sentences, divergence(report)])
