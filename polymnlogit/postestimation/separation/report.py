"""The report on whether the estimate exists."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, rows_phrase, wrapped
from polymnlogit.inference.cache import Cache
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.families.base import Family
from polymnlogit.numerics.separation.existence import Existence
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.postestimation.separation.extent import (
    DeadCells,
    Extent,
    affected_rows,
    coefficient_limits,
    dead_cells_of,
    measure_extent,
    reported_direction,
)
from polymnlogit.postestimation.separation.warning import remedies_for
from polymnlogit.training.data import ModelState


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
        family: Family,
        model: ModelState[Any],
        parameters: ParameterMap,
        index: pd.Index,
        existence: Existence,
        cache: Cache,
        results: object = None,
    ) -> None:
        self._family = family
        self._model, self._parameters, self._index = model, parameters, index
        self._existence, self._cache, self._results = existence, cache, results
        self.kind, self.exists = existence.kind, existence.exists

    def __reduce__(self) -> tuple[Any, ...]:
        if self._results is None:
            raise TypeError("the report on one gate cannot be pickled; pickle the results")
        return getattr, (self._results, "separation")

    def __repr__(self) -> str:
        return f"<Separation: {self.kind}>"

    @property
    def limits(self) -> pd.Series:
        """Each coefficient's finite limit, +inf, -inf, or NaN where not even its sign is fixed."""
        if self._existence.cone is None:
            finite = self._parameters.reported(self._existence.point)
            return pd.Series(finite if self.exists else np.nan, self._index)

        def compute() -> Array:
            return coefficient_limits(
                self._family, self._model.data, self._parameters, self._existence
            )

        return pd.Series(self._cache.remember("limits", compute), self._index, copy=True)

    @property
    def direction(self) -> pd.Series:
        """A direction along which the likelihood rises to its supremum; zero at a maximum."""
        cone = self._existence.cone
        if cone is None:
            return pd.Series(0.0 if self.exists else np.nan, self._index)
        direction = reported_direction(self._parameters, cone)
        return pd.Series(direction, self._index)

    @property
    def _dead_cells(self) -> DeadCells:
        return dead_cells_of(self._family, self._parameters, self._existence)

    @property
    def observations(self) -> pd.Series:
        """The rows in which the probability of some class goes to zero.

        Once the data are removed, rows go by their position in the data, not by their labels.
        """

        def by_position() -> pd.Series:
            data, flags = self._model.data, self.kind == "complete"
            positions = data.frame.index
            if self.kind != "quasi-complete":
                return pd.Series(flags, positions)
            return pd.Series(affected_rows(data, self._dead_cells), positions)

        cheap = self._existence.cone is None
        flags = by_position() if cheap else self._cache.remember("observations", by_position).copy()
        return flags if self._model.rows is None else flags.set_axis(self._model.data.index)

    @property
    def _extent(self) -> Extent:
        if self.kind != "quasi-complete":
            complete, others = (
                self.kind == "complete",
                ~np.eye(len(self._model.info.outcome.classes), dtype=bool),
            )
            return Extent(self._model.info.n_rows * complete, others & complete, ())
        return self._cache.remember(
            "extent",
            lambda: measure_extent(self._model.data, self._dead_cells),
        )

    @property
    def pairs(self) -> pd.DataFrame:
        """True for two classes if, in every row of either, the other's probability goes to zero."""
        classes = self._model.info.outcome.index
        return pd.DataFrame(self._extent.pairs, classes, classes, copy=True)

    def summary(self) -> str:
        """The finding in plain words, with what to do next."""
        return wrapped(paragraphs(self))


def separation_of(fitted: Fitted) -> Separation:
    """Whether the unpenalised estimate exists, and if not, why."""
    parameters, existence = fitted.unpenalised
    return Separation(
        fitted.family,
        fitted.model,
        parameters,
        fitted.index,
        existence,
        fitted.cache,
        fitted.results,
    )


def outlive_rows(report: Separation) -> None:
    """Compute all that the report needs the rows for, before they are removed."""
    if report._existence.cone is not None and report._model.has_local_rows:
        report.observations  # noqa: B018
    paragraphs(report)


def paragraphs(report: Separation) -> list[str]:
    """The finding, what diverges, and the remedies."""
    if report.kind == "none":
        return ["No separation: a finite maximum likelihood estimate exists, and is unique."]
    has_firth = report._family.is_softmax and report._parameters.loadings is None
    remedies = remedies_for(report._existence, has_firth=has_firth)
    if report.kind == "undetermined":
        return [
            "Separation is undetermined: floating point could prove neither that the estimate "
            "exists nor that it does not. Do not rely on the coefficients or their errors.",
            remedies,
        ]
    finding = (
        f"{report.kind.capitalize()} separation: the maximum likelihood estimate does not exist. "
        f"In {report._extent.n_rows:,} of {rows_phrase(report._model.info.n_rows)} the "
        "probability of some class goes to zero as coefficients grow without bound."
    )
    gap = "The data do not determine predictions in the gap between separated classes."
    return [" ".join([finding, *causes(report)]), divergence(report), f"{gap} {remedies}"]


def causes(report: Separation) -> list[str]:
    """Sentences on the classes and levels that are separated."""
    if report.kind == "complete":
        return ["Every row is classified correctly."]
    classes, extent = report._model.info.outcome.classes, report._extent
    found = [
        f"Class {classes[cls]!r} is separated from {_classes(classes, np.flatnonzero(row))}."
        for cls, row in enumerate(np.triu(extent.pairs))
        if row.any()
    ]
    found += [
        f"Level {level!r} of {name} has nobody in {_classes(classes, absent)}."
        for name, level, absent in extent.empty_levels
    ]
    return found if len(found) <= 10 else [*found[:10], f"There are {len(found) - 10} more."]


def divergence(report: Separation) -> str:
    """Which coefficients go where."""
    limits = report.limits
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


def _classes(classes: Sequence[Any], positions: Iterable[int]) -> str:
    *first, last = [repr(classes[at]) for at in positions]
    return f"classes {', '.join(first)} and {last}" if first else f"class {last}"
