"""The covariance under a survey's design, by linearisation or from replicate weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, sentences, warn
from polymnlogit.covariance.base import (
    Covariance,
    CovarianceInfo,
    CovarianceResult,
    EstimatingEquations,
)
from polymnlogit.covariance.replication import refit_all, root_of
from polymnlogit.covariance.scores import cluster_sizes
from polymnlogit.execution.rows import Rows
from polymnlogit.frames.sources import WEIGHTS, describe
from polymnlogit.numerics.blocks import Block
from polymnlogit.training.data import TrainingData
from polymnlogit.training.survey_structure import (
    Linearisation,
    ReplicateWeights,
    replicate_key,
    unit_key,
)

# A replicate that adds less than this share to the span of the others adds no degree of freedom.
_DEPENDENT = 1e-5
# Whole replicate weights total about what the weights do. Beyond this factor they are multipliers.
_PLAUSIBLE_TOTAL = 3.0
# Surveys number the PSUs 1, 2 or 3 in each stratum. Fewer than this in all suggests such labels.
_FEW_PSUS = 5
# If a smaller share of the PSUs is sampled, later stages add less than that share to the variance.
_NOTICEABLE_SHARE = 0.1
# Adjusting for non-response seldom raises the weights by more than this factor.
_SUBSAMPLED = 1.5


@dataclass(frozen=True)
class Survey(Covariance):
    """It follows the model's `survey=`."""

    kind = "survey"

    def compute(self, equations: EstimatingEquations) -> CovarianceResult:
        structure = equations.data.info.survey
        if structure is None:
            raise ValueError("cov_type='survey' needs a model made with survey=SurveyDesign(...)")
        if isinstance(structure, Linearisation):
            return _linearised(equations, structure)
        return _replicated(equations, structure)

    def needs_refits(self, data: TrainingData) -> bool:
        return isinstance(data.info.survey, ReplicateWeights)

    def pieces(self, data: TrainingData) -> list[Rows[Block]]:
        design = data.info.survey
        if isinstance(design, Linearisation):
            # A stage that takes every unit adds no variance, so the pieces are those of the next.
            for stage in (design, *design.later_stages):
                if (stage.fractions < 1).any() and not stage.rows_are_psus:
                    return [data.grouped_by_extra(unit_key(stage.stage))]
        if isinstance(design, ReplicateWeights):
            return [data.numbered(_reweighted_alike(data, design))]
        return [data.blocks]


def _reweighted_alike(data: TrainingData, design: ReplicateWeights) -> Array:
    """Number the sets of rows that every replicate multiplies by one factor: those are the PSUs."""
    full = data.extra(WEIGHTS) if data.info.has_sampling_weights else 1.0
    mixture = np.random.default_rng(0).normal(size=len(design.scales))
    signature = sum(share * data.extra(replicate_key(at)) for at, share in enumerate(mixture))
    return np.unique(np.round(signature / full, 6), return_inverse=True)[1]


def _described(
    equations: EstimatingEquations,
    label: str,
    df: int,
    facts: list[tuple[str, Any]],
    notes: Sequence[str],
) -> CovarianceInfo:
    info = equations.data.info
    if df < 1:
        raise ValueError(
            "the fitted rows leave the design no degrees of freedom, as when each stratum has them "
            "in one PSU; widen the subset, or merge strata"
        )
    population = equations.data.sample_size / info.weight_scale
    facts += [("Population size", round(population)), ("Design df", df)]
    return CovarianceInfo(
        Survey.kind, label, df, tuple(notes), True, tuple(facts), from_design=True, pieces="PSUs"
    )


def _linearised(equations: EstimatingEquations, design: Linearisation) -> CovarianceResult:
    """The sandwich whose middle is the design's variance of the total of the scores.

    That is a sum over the stages (Särndal, Swensson and Wretman 1992, Model Assisted Survey
    Sampling, chapter 4). A later stage counts only as far as the earlier ones have an `fpc`.
    """
    stages = [design, *(stage for stage in design.later_stages if np.any(stage.reached))]
    parts = [_stage_variance(equations, stage) for stage in stages]
    notes = [note for part in parts for note in part.notes]
    notes += _unstated_stage(equations, stages[-1], parts[-1])

    first = parts[0]
    used = np.unique(design.stratum_of_unit[first.units])
    n_psus = int(first.n_rows.sum()) if design.rows_are_psus else len(first.units)
    if n_psus < design.sizes.sum():
        notes.append(
            f"The fitted rows lie in {n_psus:,} of the design's {int(design.sizes.sum()):,} PSUs. "
            "The others count in the variance, but not in the degrees of freedom."
        )
    if all(part.is_census for part in parts):
        notes.append("By fpc every PSU was sampled, so there is no sampling error and no test.")
    if len(design.sizes) == 1 and design.sizes[0] < _FEW_PSUS:
        warn(
            f"the design has only {n_psus} PSUs, so the standard errors are rough. If the labels "
            "of psu repeat across strata, give SurveyDesign the strata too"
        )
    facts: list[tuple[str, Any]] = [("Strata", len(used)), ("PSUs", n_psus)]
    info = _described(equations, "survey, linearised", n_psus - len(used), facts, notes)
    middle = np.sum([part.middle for part in parts], axis=0)
    return CovarianceResult(equations.whitened.sandwich_root(middle), info)


class _StageVariance(NamedTuple):
    """One stage's part of the middle matrix, and the units that hold fitted rows."""

    middle: Array
    units: Array
    n_rows: Array  # in each of `units`
    is_census: bool
    notes: list[str]


def _stage_variance(equations: EstimatingEquations, design: Linearisation) -> _StageVariance:
    """Σₕ πₕ (1 − fₕ) nₕ / (nₕ − 1) Σᵢ (tₕᵢ − t̄ₕ)(tₕᵢ − t̄ₕ)ᵀ, for the units' sums of scores t.

    πₕ is the chance that the earlier stages reach the stratum. A unit without fitted rows has
    t = 0, and still counts in nₕ.
    """
    rows = equations.data.grouped_by_extra(unit_key(design.stage)).cache()
    units, n_rows = cluster_sizes(rows)
    used = np.unique(design.stratum_of_unit[units])
    factors, notes = _stratum_factors(design, used)
    scores = replace(equations.whitened, scales=np.sqrt(factors)[design.stratum_of_unit])

    middle, totals = np.zeros((scores.size,) * 2), np.zeros((len(factors), scores.size))
    for some, sums in scores.by_cluster(rows, len(units), equations.design_size):
        np.add.at(totals, design.stratum_of_unit[some], sums)
        middle += sums.T @ sums
    if design.rows_are_psus:
        middle = scores.by_row(rows)
    # A lonely PSU is measured from the grand mean, which for scores is zero.
    middle -= (totals.T * np.where(design.sizes > 1, 1 / design.sizes, 0)) @ totals
    return _StageVariance(middle, units, n_rows, not factors[used].any(), notes)


def _unstated_stage(
    equations: EstimatingEquations, last: Linearisation, part: _StageVariance
) -> list[str]:
    """Warn if the weights show that rows were sampled within units that `fpc` takes as whole."""
    chances, data = last.chances[part.units], equations.data
    if last.rows_are_psus or (part.n_rows == 1).all() or chances.max() < _NOTICEABLE_SHARE:
        return []
    # The weights would total this if every row of a sampled unit had been taken.
    implied = (part.n_rows / np.where(chances > 0, chances, np.nan)).sum()
    if not data.sample_size / data.info.weight_scale > _SUBSAMPLED * implied:
        return []
    caution = (
        "the weights are larger than fpc implies, as when rows were sampled within the PSUs. That "
        "stage is not in the design, so the errors may be too small. List every stage, as in "
        "psu=['school', 'pupil'], fpc=['schools', 'pupils'], or leave fpc out"
    )
    warn(caution)
    return sentences([caution])


def _stratum_factors(design: Linearisation, used: Array) -> tuple[Array, list[str]]:
    """π (1 − f) n / (n − 1) for each stratum, and a note on those with one PSU."""
    factors = (1 - design.fractions) * design.sizes / np.maximum(design.sizes - 1, 1)
    factors *= design.reached
    lonely = used[(design.sizes[used] == 1) & (factors[used] > 0)]
    if not len(lonely):
        return factors, []
    names = listing(design.strata[at] for at in lonely)
    place, unit = ("stratum", "PSU")
    if design.stage > 1:
        place, unit = ("cluster", f"unit of stage {design.stage}")
    needs_others = design.stage == 1 or design.lonely == "average"
    if design.lonely == "raise" or (needs_others and len(lonely) == len(used)):
        raise ValueError(
            f"{place} {names} has only one {unit}, so its variance cannot be estimated. Merge it "
            f"with a similar {place}, or give SurveyDesign lonely='certainty', 'adjust' or "
            "'average'"
        )
    if design.lonely != "adjust":
        factors[lonely] = 0
    if design.lonely == "average":
        factors *= len(used) / (len(used) - len(lonely))
    note = f"{place.title()} {names} has one {unit}, and is treated by lonely={design.lonely!r}."
    return factors, [note]


def _replicated(equations: EstimatingEquations, design: ReplicateWeights) -> CovarianceResult:
    data, count = equations.data, len(design.scales)
    data.require_memory("A design with replicate weights")
    weights = np.array([data.extra(replicate_key(at)) for at in range(count)], dtype=float)
    full = data.extra(WEIGHTS) if data.info.has_sampling_weights else np.ones(data.info.n_rows)
    _check_replicates(weights, full)
    missing = dict(data.info.dropped.missing_by_column)
    if describe(replicate_key(0)) in missing and describe(WEIGHTS) not in missing:
        warn(
            "rows that have a weight were dropped because a replicate weight is missing, which "
            "changes the estimates. If a replicate leaves a row out, give it the weight 0"
        )
    found = refit_all(equations, count, lambda at: weights[at] / full, "a replicate design")
    # Replicates without an estimate are made up for by the others.
    scales = design.scales[found.kept] * design.scales.sum() / design.scales[found.kept].sum()
    centre = equations.point if design.mse else found.points[scales > 0].mean(axis=0)
    root = root_of((found.points - centre) * np.sqrt(scales)[:, None])
    df = int(np.linalg.matrix_rank(root_of(weights.T), tol=_DEPENDENT * np.linalg.norm(full))) - 1
    label, facts = f"survey, {design.method}", [("Replicates", count)]
    return CovarianceResult(root, _described(equations, label, df, facts, found.notes))


def _check_replicates(weights: Array, full: Array) -> None:
    ratio = weights.sum(axis=1).mean() / full.sum()
    if not 1 / _PLAUSIBLE_TOTAL < ratio < _PLAUSIBLE_TOTAL:
        raise ValueError(
            f"the replicates total {ratio:.3g} times what the weights do. Give whole replicate "
            "weights, with weights= too; if they are multipliers, multiply them by the weights"
        )
