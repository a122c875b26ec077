"""The gates of a convex logical model, each as a binary logit with its own separation report."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from polymnlogit.design.notices import listing
from polymnlogit.design.outcome import OUTCOME, Outcome
from polymnlogit.design.sample import Facts, Sample
from polymnlogit.design.sheets import Sheet
from polymnlogit.models.base import ClassModel
from polymnlogit.models.separation import Separation, Text
from polymnlogit.numerics.blocks import Array, Block

REMEDIES = "For finite estimates lower the degree of those gates, or merge sparse levels."


def gate_model(model: ClassModel, name: str, signs: Array, n_rows: int = 0) -> ClassModel:
    """The classes "off" and "on", on the rows whose class's rule has the gate.

    `signs` is the gate's sign in each class's rule. The rows are counted unless `n_rows` is given.
    """
    gate, outcome = ClassModel._blank(), Outcome(name, ("off", "on"), target_columns=(0, 1))
    gate._facts, gate._rows = replace(model._facts, outcome=outcome, n_rows=n_rows), None
    if model._rows is not None:
        sheets = model._rows._whole.map(partial(_gate_rows, model._facts, signs)).cache()
        gate._facts = replace(gate._facts, n_rows=n_rows or sheets.map_reduce(len))
        gate._rows = Sample(gate._facts, sheets, model._rows.source)
    return gate


def _gate_rows(facts: Facts, signs: Array, sheet: Sheet) -> Sheet:
    if not len(sheet):
        return sheet
    block = Block(np.empty((0, len(sheet))), facts.outcome.encode(sheet))
    targets = np.stack([signs < 0, signs > 0]) @ block.targets(len(signs))
    return sheet.with_values({(OUTCOME, False): targets.T}).where(targets.sum(axis=0) > 0)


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
        kinds = {report.kind for report in gates.values()}
        mixed = "undetermined" if kinds == {"none", "undetermined"} else "quasi-complete"
        self.kind = kinds.pop() if len(kinds) == 1 else mixed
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
        return Text("\n\n".join(textwrap.fill(text, 88) for text in self._paragraphs()))

    def _paragraphs(self) -> list[str]:
        if self.kind == "none":
            return ["No separation: every gate has a finite estimate, and it is unique."]
        texts = [_finding(gate, report) for gate, report in self.items() if report.kind != "none"]
        if self._one_sided:
            texts.append(one_sided_advice(self._one_sided))
        gap = "The data do not determine a gate in the gap between its separated rows."
        return [*texts, f"{gap} {REMEDIES}"]


def one_sided_advice(gates: list[str]) -> str:
    return (
        f"No class needs the other state of {listing(gates)}, so the unnormalised error is least "
        "when that state never occurs: use normalize=True, or add it to another class's rule."
    )


def _finding(gate: str, report: Separation) -> str:
    if report.kind == "undetermined":
        return f"Gate {gate}: floating point cannot prove whether its estimate exists."
    sentences = [f"Gate {gate}: {report.kind} separation, so it has no finite estimate."]
    sentences += report._causes() if report.kind != "complete" else []
    return " ".join([*sentences, report._divergence()])
