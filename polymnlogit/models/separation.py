"""The report on whether the estimate exists."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import PerfectSeparationError, PerfectSeparationWarning

from polymnlogit.design.notices import listing, rows_phrase, warn
from polymnlogit.design.parameters import ParameterMap
from polymnlogit.inference import separation
from polymnlogit.models.base import ClassModel
from polymnlogit.numerics.blocks import Array
from polymnlogit.numerics.existence import Verdict

REMEDIES = (
    "For finite estimates use fit(penalty='firth') or fit(penalty='ridge'), lower the degree, or "
    "merge sparse levels or classes."
)


class SeparationWarning(PerfectSeparationWarning):
    """The maximum likelihood estimate does not exist, or could not be proved to."""


def checked_policy(on_separation: str) -> str:
    if on_separation not in ("warn", "raise", "ignore"):
        raise ValueError(f"on_separation is {on_separation!r}; choose 'warn', 'raise' or 'ignore'")
    return on_separation


def announce(kind: str, on_separation: str, remedies: str = REMEDIES) -> None:
    if kind == "none" or on_separation == "ignore":
        return
    finding = f"{kind} separation: the maximum likelihood estimate does not exist"
    if kind == "undetermined":
        finding = "possible separation: floating point cannot prove whether the estimate exists"
    message = f"{finding}. results.separation.summary() explains. {remedies}"
    if on_separation == "raise":
        raise PerfectSeparationError(message.replace("results.separation", "check_separation()"))
    warn(message, SeparationWarning)


class Text(str):
    """A string that shows its lines, not its quotes, at a prompt or in a notebook."""

    def __repr__(self) -> str:
        return str(self)


class Separation:
    """Whether the maximum likelihood estimate exists, and if not, why.

    Attributes
    ----------
    kind : str
        "none", "quasi-complete", "complete", or "undetermined" if neither could be proved.
    exists : bool or None

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("iris")
    >>> model = polymnlogit.PolyMNLogit.from_formula("species ~ petal_width", df)
    >>> report = model.check_separation()
    >>> report.kind, bool(report.pairs.loc["setosa", "virginica"])
    ('quasi-complete', True)
    """

    def __init__(
        self,
        model: ClassModel,
        parameters: ParameterMap,
        index: pd.Index,
        verdict: Verdict,
        remember: Callable[[str, Callable[[], Any]], Any],
    ) -> None:
        self._model, self._parameters, self._index = model, parameters, index
        self._verdict, self._remember = verdict, remember
        self.kind = verdict.kind
        self.exists = None if self.kind == "undetermined" else self.kind == "none"

    def __repr__(self) -> str:
        return f"<Separation: {self.kind}>"

    @property
    def limits(self) -> pd.Series:
        """Each coefficient's finite limit, +inf, -inf, or NaN where not even its sign is fixed."""
        if self._verdict.cone is None:
            finite = self._parameters.reported(self._verdict.point)
            return pd.Series(finite if self.exists else np.nan, self._index)

        def compute() -> Array:
            return separation.coefficient_limits(
                self._model._sample, self._parameters, self._verdict
            )

        return pd.Series(self._remember("limits", compute), self._index, copy=True)

    @property
    def direction(self) -> pd.Series:
        """A direction along which the likelihood rises to its supremum; zero at a maximum."""
        cone = self._verdict.cone
        if cone is None:
            return pd.Series(0.0 if self.exists else np.nan, self._index)
        direction = separation.reported_direction(self._parameters, cone)
        return pd.Series(direction, self._index)

    @property
    def _working_direction(self) -> Array:
        cone, working = self._verdict.cone, self._parameters.working
        return np.zeros(working.shape) if cone is None else working.change(cone.direction)

    @property
    def observations(self) -> pd.Series:
        """The rows in which the probability of some class goes to zero.

        Once the data are removed, rows go by their position in the data, not by their labels.
        """

        def by_position() -> pd.Series:
            sample, flags = self._model._sample, self.kind == "complete"
            positions = sample.frame.index
            if self.kind != "quasi-complete":
                return pd.Series(flags, positions)
            return pd.Series(separation.affected_rows(sample, self._working_direction), positions)

        cheap = self._verdict.cone is None
        flags = by_position() if cheap else self._remember("observations", by_position).copy()
        return flags if self._model._rows is None else flags.set_axis(self._model._sample.index)

    @property
    def _extent(self) -> separation.Extent:
        if self.kind != "quasi-complete":
            complete, others = (
                self.kind == "complete",
                ~np.eye(len(self._model.classes), dtype=bool),
            )
            return separation.Extent(self._model._facts.n_rows * complete, others & complete, ())
        return self._remember(
            "extent",
            lambda: separation.measure_extent(self._model._sample, self._working_direction),
        )

    @property
    def pairs(self) -> pd.DataFrame:
        """True for two classes if, in every row of either, the other's probability goes to zero."""
        classes = self._model._facts.outcome.index
        return pd.DataFrame(self._extent.pairs, classes, classes, copy=True)

    def _keep_all(self) -> None:
        rows = self._model._rows
        if self._verdict.cone is not None and rows is not None and rows.in_memory:
            self.observations  # noqa: B018
        self._paragraphs()

    def summary(self) -> str:
        """The finding in plain words, with what to do next."""
        return Text("\n\n".join(textwrap.fill(text, 88) for text in self._paragraphs()))

    def _paragraphs(self) -> list[str]:
        if self.kind == "none":
            return ["No separation: a finite maximum likelihood estimate exists, and is unique."]
        if self.kind == "undetermined":
            return [
                "Separation is undetermined: floating point could prove neither that the estimate "
                "exists nor that it does not. Do not rely on the coefficients or their errors.",
                REMEDIES,
            ]
        finding = (
            f"{self.kind.capitalize()} separation: the maximum likelihood estimate does not exist. "
            f"In {self._extent.n_rows:,} of {rows_phrase(self._model._facts.n_rows)} the "
            "probability of some class goes to zero as coefficients grow without bound."
        )
        gap = "The data do not determine predictions in the gap between separated classes."
        return [" ".join([finding, *self._causes()]), self._divergence(), f"{gap} {REMEDIES}"]

    def _causes(self) -> list[str]:
        if self.kind == "complete":
            return ["Every row is classified correctly."]
        classes, extent = self._model.classes, self._extent
        causes = [
            f"Class {classes[cls]!r} is separated from {_classes(classes, np.flatnonzero(row))}."
            for cls, row in enumerate(np.triu(extent.pairs))
            if row.any()
        ]
        causes += [
            f"Level {level!r} of {name} has nobody in {_classes(classes, absent)}."
            for name, level, absent in extent.empty_levels
        ]
        return (
            causes if len(causes) <= 10 else [*causes[:10], f"There are {len(causes) - 10} more."]
        )

    def _divergence(self) -> str:
        limits = self.limits
        names = np.array([":".join(map(str, name)) for name in limits.index], dtype=object)
        groups = {
            "Going to +inf": limits == np.inf,
            "Going to -inf": limits == -np.inf,
            "Undetermined, even in sign": limits.isna(),
        }
        sentences = [f"{what}: {listing(names[at])}." for what, at in groups.items() if at.any()]
        if np.isfinite(limits).any():
            sentences.append(
                "The other coefficients are finite. They and their standard errors come from the "
                "limiting model, which leaves the vanishing probabilities out."
            )
        return " ".join(sentences)


def _classes(classes: list[Any], positions: Iterable[int]) -> str:
    *first, last = [repr(classes[at]) for at in positions]
    return f"classes {', '.join(first)} and {last}" if first else f"class {last}"
