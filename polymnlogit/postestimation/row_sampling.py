"""The argument `rows`: whether an average's rows count as a sample, and how they were drawn."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import one_of
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, sentences, warn
from polymnlogit.covariance.base import Covariance
from polymnlogit.covariance.registry import Requested, read_covariance
from polymnlogit.covariance.sandwich import Cluster
from polymnlogit.covariance.support import support_of_shares
from polymnlogit.design.axes import Categorical
from polymnlogit.design.counterfactuals import sources
from polymnlogit.inference.derived import Derived
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.validity import Validity
from polymnlogit.postestimation.samples import Sample
from polymnlogit.training.data import ClusterNumbers, TrainingData

# A shrunk factor with fewer levels, such as sex or region, is seldom a sample of a population.
_FEWEST_LEVELS = 10
# A mean of fewer clusters, tested on the whole sample's degrees of freedom, rejects over 10%.
_FEWEST_IN_A_GROUP = 7.5
# The covariance of this many sampled estimates takes some seconds to factorise.
_MOST_ESTIMATES = 3_000
# The covariances that files of releases 1 and 2 describe fully, as they have no options.
_WITHOUT_OPTIONS = ("nonrobust", "HC0", "HC1", "survey")
_FIXED = "The errors take the rows as fixed (rows='fixed')."


class Quantities(NamedTuple):
    """What the choice needs to know of a command's quantities."""

    # For each, the names of the variables that it sets, or whose levels it compares.
    held: list[set[object]]
    at_one_point: bool = False  # whether they are taken at a point, and so average over no rows


@dataclass(frozen=True)
class RowSampling:
    """How the rows of some averages enter their errors."""

    sampled: Array  # (groups, quantities): those whose rows count as a sample
    notes: tuple[str, ...]
    factors: tuple[Categorical, ...] = ()  # shrunk ones, if their levels are the sampled units

    def covariance(self, member: Fitted) -> Covariance:
        """That which knows how the rows of this fit, or of this imputation, were drawn."""
        if self.factors:
            return Cluster([ClusterNumbers(_levels(member.data, f)) for f in self.factors])
        covariance = _own_covariance(member)
        assert covariance is not None
        return covariance

    def validity(self, validity: Validity) -> Validity:
        """Sampled levels are clusters, and give t tests their degrees of freedom."""
        if not self.factors:
            return validity
        df = min(len(factor.levels) for factor in self.factors) - 1
        return replace(validity, covariance=replace(validity.covariance, df=df, use_t=True))

    def as_shares(self, fitted: Fitted, derived: Derived) -> Derived:
        """Judge the sampled margins of the whole sample as the classes' shares, which they are.

        What the fit takes from a cluster's residuals, as by a dummy for it, stays in the cluster's
        probabilities. So it is not hidden from these errors, as it is from the coefficients'.
        """
        if derived.support is None or not self.sampled.all():
            return derived
        member = fitted.members[0]
        shares = support_of_shares(
            self.covariance(member).pieces(member.data),
            len(derived.values),
            sampled=member.info.has_sampling_weights,
        )
        hidden = np.minimum(shares.hidden, derived.hidden)
        return replace(derived, support=replace(shares, shares=hidden))


def row_sampling(fitted: Fitted, sample: Sample, quantities: Quantities, rows: Any) -> RowSampling:
    """Settle `rows`. By default they are sampled under a survey's design or with a shrunk factor.

    Where they cannot be, to ask for it is an error. The default then warns, and takes them as
    fixed.
    """
    one_of(rows, "rows", ["fixed", "sampled", None])
    nothing = np.zeros((len(sample.groups), len(quantities.held)), dtype=bool)
    if not fitted.record.penalty.has_errors or fitted.estimate.cov_root.is_missing:
        return RowSampling(nothing, ())
    if rows == "fixed":
        return RowSampling(nothing, (_FIXED,))
    if not sample.is_training or quantities.at_one_point:
        if rows == "sampled":
            raise ValueError(
                "rows='sampled' is for averages over the training rows, as only their sampling is "
                "known. With a table of other rows, or an `at` of 'mean', 'median', 'zero' or "
                "'all', leave it out"
            )
        return RowSampling(nothing, (_FIXED,))

    shrunk = _shrunk_factors(fitted)
    many = [factor for factor in shrunk if len(factor.levels) >= _FEWEST_LEVELS]
    notes = []
    few = [factor.name for factor in shrunk if factor not in many]
    if few and not fitted.validity.every_term_shrunk:  # or nobody meant them as random effects
        notes.append(f"{listing(few)} has too few levels to stand for a population of them.")
    if rows is None and fitted.info.survey is None and not many:
        return RowSampling(nothing, (_FIXED, *notes))

    sampled = ~nothing
    if fitted.data.in_memory:
        sampled = _span_the_levels(sample, quantities, many)
        if not sampled.any():
            return RowSampling(nothing, (_FIXED,))
    if obstacle := _obstacle(fitted, int(sampled.sum())):
        if rows == "sampled":
            raise ValueError(f"rows='sampled' is not available, as {obstacle}")
        caution = f"the errors take the rows as fixed, and may be far too small, as {obstacle}"
        warn(f"{caution}, or pass rows='fixed'")
        return RowSampling(nothing, tuple(sentences([caution])))

    factors = () if _has_own_clusters(fitted) else _outermost(fitted.data, many)
    how = "as the fit's covariance has it"
    if factors:
        how = f"by the levels of {listing(factor.name for factor in factors)}"
    notes.insert(0, f"The errors include the sampling of the rows, {how} (rows='sampled').")
    if not sampled.all():
        notes.append("An estimate for given levels of a shrunk factor takes the rows as fixed.")
    sampling = RowSampling(sampled, tuple(notes), factors)
    if doubt := _few_clusters_caution(fitted.members[0], sample, sampling):
        warn(doubt)
        return replace(sampling, notes=(*notes, *sentences([doubt])))
    return sampling


def _few_clusters_caution(member: Fitted, sample: Sample, sampling: RowSampling) -> str | None:
    """If a group of `over` lies in few clusters, by Kish's count (Σ t)² / Σ t² of their weights."""
    (points,) = sample.rows.collect()
    if len(sample.groups) == 1:
        return None  # the fit has judged the clusters of the whole sample
    counts = np.full(len(sample.groups), np.inf)
    for way in sampling.covariance(member).pieces(member.data):
        labels = [block.groups for block in way.collect() if block.groups is not None]
        if labels:
            clusters = np.concatenate(labels)[points.positions]
            totals = pd.Series(points.weights).groupby([points.groups, clusters]).sum()
            kish = totals.groupby(level=0).sum() ** 2 / (totals**2).groupby(level=0).sum()
            counts = np.minimum(counts, kish.to_numpy())
    counts = counts[sampling.sampled.any(axis=1)]
    if not (is_thin := counts < _FEWEST_IN_A_GROUP).any():
        return None
    return (
        f"in {is_thin.sum():,} of the groups of over, the rows lie in few clusters, PSUs or levels "
        f"(in effect as few as {counts.min():.1f}), so the errors may be too small. Merge groups, "
        "or pass rows='fixed' to describe only these rows"
    )


def _obstacle(fitted: Fitted, count: int) -> str | None:
    """Why the rows' sampling cannot be computed, and the remedy."""
    if not fitted.data.in_memory:
        return "the rows are in a Dask frame. Fit a pandas DataFrame"
    if fitted.record.covariance.kind == "given":
        return "a given covariance does not say how the rows were drawn. Use the fit's own"
    if fitted.models_the_variables and fitted.record.penalty.shrinks:
        return "the fit does not keep the prior of its shrinkage. Fit without shrinkage"
    if any(_own_covariance(member) is None for member in fitted.members):
        return "the file of an earlier release did not keep the clusters or seeds. Fit again"
    if count * len(fitted.info.outcome.classes) > _MOST_ESTIMATES:
        return f"there are more than {_MOST_ESTIMATES:,} estimates. Ask for fewer at a time"
    return None


def _own_covariance(member: Fitted) -> Covariance | None:
    record = member.record
    if record.requested is None and record.covariance.kind in _WITHOUT_OPTIONS:
        return read_covariance(record.covariance.kind, None, robust=False)
    return record.requested


def _has_own_clusters(fitted: Fitted) -> bool:
    """Whether the fit's covariance has a design or clusters, which then outrank shrunk levels."""
    requested = fitted.record.requested
    has_groups = isinstance(requested, Requested) and requested.cov_kwds.get("groups") is not None
    return has_groups or fitted.record.covariance.from_design


def _shrunk_factors(fitted: Fitted) -> list[Categorical]:
    design = fitted.info.design
    axes = [design.axes[at] for at in fitted.record.penalty.shrunk_factors(design)]
    return [axis for axis in axes if isinstance(axis, Categorical)]


def _levels(data: TrainingData, factor: Categorical) -> Array:
    """Each row's level, from 0 up."""
    return pd.factorize(data.whole.collect()[0].values[factor.key].codes)[0]


def _outermost(data: TrainingData, factors: list[Categorical]) -> tuple[Categorical, ...]:
    """Those that are nested in no other. Of more than two, the two with the fewest levels."""
    kept: list[Categorical] = []
    for factor in sorted(factors, key=lambda factor: len(factor.levels)):
        own = _levels(data, factor)
        if not any(_are_constant(_levels(data, outer), own).all() for outer in kept):
            kept.append(factor)
    return tuple(kept[:2])


def _span_the_levels(sample: Sample, quantities: Quantities, factors: list[Categorical]) -> Array:
    """(groups, quantities): false for those that set a shrunk factor, or lie in one level.

    Such an estimate is about given levels, and not about their population.
    """
    spans = np.ones((len(sample.groups), len(quantities.held)), dtype=bool)
    for factor in factors:
        names = {factor.name, *sources(factor)}
        spans[:, [bool(held & names) for held in quantities.held]] = False
        (points,) = sample.rows.collect()
        if points.groups is not None:
            spans[_are_constant(points.evaluated.values[factor.key].codes, points.groups)] = False
    return spans


def _are_constant(values: Array, groups: Array) -> Array:
    """For each group, whether all its rows have one value."""
    return pd.Series(values).groupby(groups).nunique().to_numpy() == 1
