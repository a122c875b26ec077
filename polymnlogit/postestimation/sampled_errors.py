"""The covariance of averages whose rows are a sample too.

An average m = Σ wᵢ pᵢ / Σ w varies with the estimate θ and with the rows. With G its gradient by θ,
H the Hessian and sᵢ a row's score, row i moves it by

    wᵢ (pᵢ − m) / Σ w + G H⁻¹ sᵢ

(Graubard and Korn 1999, "Predictive margins with survey data"). So the averages are estimates like
any others. A sandwich gets these influences in place of the scores, and a covariance that refits
gets the averages under each set of weights in place of θ.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.covariance.base import Covariance, EstimatingEquations, Replicate
from polymnlogit.covariance.sandwich import HC0
from polymnlogit.covariance.scores import Scores
from polymnlogit.execution.rows import LocalRows
from polymnlogit.inference.derived import Linearised
from polymnlogit.inference.estimate import row_lengths
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.refitting import Refitter, refitter_of
from polymnlogit.numerics.blocks import Block, block_size
from polymnlogit.numerics.linear import as_dense
from polymnlogit.postestimation.row_sampling import RowSampling
from polymnlogit.postestimation.samples import Points, Sample
from polymnlogit.training.data import TrainingData

# A bias below this share of the Bayesian variance is rounding.
_NO_BIAS = 1e-9


class Averaged(Protocol):
    """Some quantities that each row has for each class."""

    def averages(self, fitted: Fitted, sample: Sample) -> Any:
        """Their `Averages` over each group."""

    def of_rows(self, fitted: Fitted, sample: Sample, chosen: Array) -> Callable[[Points], Array]:
        """The function that gives those at the `chosen` positions, as (rows, chosen, classes)."""


def sampled_root(
    fitted: Fitted, sample: Sample, averaged: Averaged, linear: Linearised, sampling: RowSampling
) -> Array:
    """The root of the covariance of averages, which come by class, group and quantity.

    Those that `sampling` leaves fixed keep their own covariance, and have none with the others.
    """
    fixed = fitted.estimate.delta_root(linear.gradients)
    shape = (len(fitted.info.outcome.classes), *sampling.sampled.shape)
    chosen = np.broadcast_to(sampling.sampled, shape).ravel() & np.isfinite(fixed).all(axis=1)
    if linear.open is not None:
        chosen &= ~linear.open
    if not chosen.any():
        return fitted.estimate.known_root(linear.gradients)

    errors = row_lengths(fixed[chosen])
    averages = _SampledAverages(
        fitted,
        sample,
        averaged,
        sampling,
        chosen.reshape(shape),
        linear.values[chosen],
        as_dense(linear.gradients[np.flatnonzero(chosen)]),
    )
    own = averages.root(fixed[chosen], np.where(errors > 0, errors, 1))
    if fitted.estimate.floor is not None:
        own[row_lengths(own) < row_lengths(averages.gradients @ fitted.estimate.floor)] = np.nan
    if chosen.all():
        return own
    others = as_dense(fitted.estimate.known_root(linear.gradients))
    root = np.hstack([np.zeros((len(chosen), own.shape[1])), others])
    root[chosen] = np.hstack([own, np.zeros_like(others[chosen])])
    return root


@dataclass(frozen=True)
class _SampledAverages:
    """The averages whose rows are sampled, in one fit or one imputation."""

    fitted: Fitted
    sample: Sample
    averaged: Averaged
    sampling: RowSampling
    chosen: Array  # (classes, groups, quantities): which those are
    values: Array
    gradients: Array

    def root(self, fixed: Array, units: Array) -> Array:
        """`fixed` is their root with fixed rows. Sums are made in `units`, to keep their digits."""
        covariance = self.sampling.covariance(self.fitted)
        if covariance.info.trusts_the_model and self.fitted.models_the_variables:
            covariance = HC0()  # its scores vary with the variables, so the two parts covary
        if covariance.info.trusts_the_model:
            # Under the model a score has mean zero whatever the row, so the two parts just add.
            return np.hstack([fixed, self._computed(HC0(), self._of_individuals, units)])
        through_estimate = self.fitted.influence_on(self.gradients)

        def influence(block: Block) -> Array:
            return self._direct(block) + through_estimate(block)

        # Shrunk levels use up no degrees of freedom: they are the clusters.
        n_fitted = 1 if self.sampling.factors else self.fitted.n_parameters
        root = self._computed(covariance, influence, units, n_fitted)
        if self.fitted.record.penalty.bayesian:
            return np.hstack([root, self._bias_root(through_estimate)])
        return root

    def _computed(
        self, covariance: Covariance, influence: Scores, units: Array, n_fitted: int = 1
    ) -> Array:
        equations = EstimatingEquations(
            self._data,
            lambda block: influence(block) / units[:, None] ** 2,
            np.diag(units),
            self._replicate,
            self.values,
            n_fitted=n_fitted,
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the fit has said all there is of its covariance
            return covariance.compute(equations).root

    # The rows.

    @cached_property
    def _data(self) -> TrainingData:
        return self.fitted.data.with_positions()

    @cached_property
    def _points(self) -> Points:
        """The training rows that are in some average, each with its group."""
        (points,) = self.sample.rows.collect()
        if points.groups is None:
            return replace(points, groups=np.zeros(len(points), dtype=np.intp))
        return points

    @cached_property
    def _place_of_row(self) -> Array:
        """For each training row its place among the points, or −1."""
        places = np.full(self.fitted.info.n_rows, -1)
        places[self._points.positions] = np.arange(len(self._points))
        return places

    @cached_property
    def _group_weights(self) -> Array:
        return np.bincount(np.asarray(self._points.groups), self._points.weights)

    # Linearisation.

    @cached_property
    def _quantities(self) -> Array:
        return np.flatnonzero(self.sampling.sampled.any(axis=0))

    @cached_property
    def _of_rows(self) -> Callable[[Points], Array]:
        return self.averaged.of_rows(self.fitted, self.sample, self._quantities)

    @cached_property
    def _defined_shares(self) -> list[Array]:
        """By group, the share of its weight that has a value, as (quantities, classes)."""

        def weights(points: Points) -> tuple[float, Array]:
            defined = ~np.isnan(self._of_rows(points))
            return points.weights.sum(), np.tensordot(points.weights, defined, 1)

        size = block_size(len(self.values), len(self.chosen))
        return [defined / total for total, defined in self.sample.sums(weights, size)]

    def _direct(self, block: Block) -> Array:
        """wᵢ (pᵢ − m) / Σ w, as (averages, rows). It is zero outside an average's own group."""
        places = self._place_of_row[block.positions]
        direct, inside = np.zeros((len(self.values), len(block))), np.flatnonzero(places >= 0)
        if not len(inside):
            return direct
        points = self._points.take(places[inside])
        values = self._of_rows(points)
        shares = points.weights / self._group_weights[points.groups]
        classes, groups, quantities = np.nonzero(self.chosen)
        columns = np.searchsorted(self._quantities, quantities)
        for group in np.unique(np.asarray(points.groups)):
            rows, own = np.flatnonzero(points.groups == group), np.flatnonzero(groups == group)
            deviations = values[rows][:, columns[own], classes[own]] - self.values[own]
            if self.fitted.info.design.switches:  # a row counts only where it has a value
                defined = self._defined_shares[group][columns[own], classes[own]]
                deviations = np.nan_to_num(deviations) / defined
            direct[np.ix_(own, inside[rows])] = deviations.T * shares[rows]
        return direct

    def _of_individuals(self, block: Block) -> Array:
        """`_direct`, scaled so that a row stands for as many individuals as the likelihood says."""
        if block.mass is None:
            return self._direct(block)
        repeats = 1 if block.frequencies is None else block.frequencies
        return self._direct(block) * np.sqrt(repeats / np.where(block.mass > 0, block.mass, 1))

    def _bias_root(self, through_estimate: Scores) -> Array:
        """A sandwich leaves out a prior's bias: what the Bayesian covariance has beyond V H V.

        V H V is the variance of the scores' part under the model. It is summed over the classes
        that each row might have had.
        """
        bayesian = as_dense(self.fitted.record.result.cov_root.of(self.gradients))
        errors = row_lengths(bayesian)
        units = np.where(errors > 0, errors, 1)[:, None]

        def under_the_model(block: Block) -> Array:
            total = np.zeros((len(units), len(units)))
            mass = np.ones(len(block)) if block.mass is None else block.mass
            for label, logs in enumerate(self.fitted.log_probabilities(block)):
                outcome, weights = np.full(len(block), label), np.sqrt(mass * np.exp(logs))
                parts = through_estimate(replace(block, outcome=outcome, weights=weights)) / units
                total += parts @ parts.T
            return total

        blocks = self.fitted.data.blocks.split(block_size(len(units), self.chosen.shape[0]))
        excess = (bayesian / units) @ (bayesian / units).T - blocks.map_reduce(under_the_model)
        values, vectors = np.linalg.eigh(excess)
        kept = values > _NO_BIAS
        return units * vectors[:, kept] * np.sqrt(values[kept])

    # Replication.

    @cached_property
    def _refit(self) -> Refitter:
        return refitter_of(self.fitted)

    def _replicate(self, factors: Array, accuracy: float | None) -> Replicate:
        """The averages of the refit, with each row's weight times its factor there too."""
        found = self._refit(factors, accuracy)
        if found.point is None:
            return found
        points, record = self._points, self.fitted.record
        weights = points.weights * factors[points.positions]
        # A group that the replicate leaves out is averaged over its rows as they were.
        is_empty = np.bincount(np.asarray(points.groups), weights) <= 0
        weights = np.where(is_empty[points.groups], points.weights, weights)
        sample = replace(self.sample, rows=LocalRows([replace(points, weights=weights)]))
        record = replace(record, estimate=replace(record.estimate, point=found.point))
        values = self.averaged.averages(replace(self.fitted, record=record), sample).values
        return Replicate(values.transpose(2, 0, 1)[self.chosen])
