"""Random first guesses at which rows belong to which subclass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from polymnlogit.common.arrays import EPS, Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures.gaussian import Mixture
from polymnlogit.numerics.mixtures.labelling import AT_RANDOM, Labelling
from polymnlogit.numerics.mixtures.subclasses import Subclasses

# Starts are compared on about this many rows, which shows any cluster of 1% of them.
SEARCH_ROWS = 4000
# With very many classes the sample grows, so that each expects this many rows and none is lost.
_CLASS_ROWS = 100
# Every subclass gets this share of every row that it could own, so that none starts empty.
_SPILL = 1e-3
# Passes of k-means. The fit that follows does the rest.
_LLOYD_PASSES = 5
# With more pairs of subclasses than this, trying every swap would cost more than the fit.
_MOST_SWAPS = 500


def search_sample(block: Block, rng: np.random.Generator, beside: Array | None = None) -> Block:
    """The rows on which to compare starts, for a block whose outcome is weighted targets.

    Large data are thinned class by class and reweighted, so that rare classes, few labels and
    heavy rows survive. Equal points are merged and sorted, so that on small data the starts
    depend neither on row order nor on whether repeats come as rows or as weights.

    Any weights `beside` the targets, (count, rows), are carried along as further rows of them.
    """
    targets = block.outcome if beside is None else np.vstack([block.outcome, beside])
    if len(block) > SEARCH_ROWS:
        totals = block.outcome.sum(axis=1)
        shares = block.outcome[totals > 0] / totals[totals > 0, None]
        chance = np.minimum(shares.sum(axis=0) * max(SEARCH_ROWS / len(shares), _CLASS_ROWS), 1)
        kept = np.flatnonzero(rng.random(len(block)) < chance)
        block, targets = block.take(kept), targets[:, kept] / chance[kept]
    order = np.lexsort(block.dense()[::-1])
    first = np.flatnonzero(np.r_[True, np.diff(block.dense()[:, order], axis=1).any(axis=0)])
    targets = np.add.reduceat(targets[:, order], first, axis=1)
    return Block(block.dense().take(order[first], axis=1), targets)


def _squared_distances(centres: Array, points: Array) -> Array:
    return ((points - centres[:, :, None]) ** 2).sum(axis=1)


def k_means(points: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Memberships (count, rows) after greedy k-means++ seeding and a few passes of Lloyd's rule."""
    distances = np.ones((0, len(weights)))
    nearest = np.full(len(weights), np.inf)
    for at in range(count):
        appeal = weights * nearest if at and weights @ nearest > 0 else weights
        tried = rng.choice(len(weights), 3 if at else 1, p=appeal / appeal.sum())
        options = _squared_distances(points[:, tried].T, points)
        best = options[(np.minimum(options, nearest) @ weights).argmin()]
        distances, nearest = np.vstack([distances, best]), np.minimum(nearest, best)
    for _ in range(_LLOYD_PASSES):
        members = _memberships(distances.argmin(axis=0), count) * weights
        distances = _squared_distances(members @ points.T / members.sum(axis=1)[:, None], points)
    return _memberships(distances.argmin(axis=0), count)


def slabs(points: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Memberships (count, rows) of slabs across a random direction, of random weights."""
    order = np.argsort(rng.standard_normal(len(points)) @ points)
    rank = np.empty(len(order))
    rank[order] = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    cuts = np.cumsum(rng.dirichlet(np.full(count, 2.0)))[:-1]
    return _memberships(np.searchsorted(cuts, rank), count)


def _memberships(labels: Array, count: int) -> Array:
    return (labels == np.arange(count)[:, None]) * (1 - _SPILL) + _SPILL / count


def whitened(points: Array, weights: Array) -> Array:
    """The points in coordinates where their weighted covariance is about the identity."""
    centred = points - (points @ weights / weights.sum())[:, None]
    variances, axes = np.linalg.eigh((centred * weights) @ centred.T / weights.sum())
    # The symmetric root does not depend on the signs of the axes; the ridge spares flat ones.
    return (axes / np.sqrt(np.abs(variances) + 1e-6 * variances[-1] + 1e-30)) @ axes.T @ centred


def split_classes(
    points: Array, targets: Array, subclasses: Subclasses, rng: np.random.Generator, *, wild: bool
) -> Array:
    """An allocation (subclasses, rows) that divides each class's labelled rows.

    The plain way is k-means. The `wild` ways also find clusters that are small or lie across
    the class's short axes.
    """
    allocation = targets[subclasses.owner]
    for weights, own, count in zip(targets, subclasses.slices, subclasses.counts, strict=False):
        if count > 1:
            rows = np.flatnonzero(weights)
            seen, mass = points[:, rows], weights[rows]
            divide = slabs if wild and rng.random() < 0.5 else k_means
            allocation[own, rows] *= divide(
                whitened(seen, mass) if wild else seen, mass, count, rng
            )
    return allocation


def match_clusters(
    points: Array, targets: Array, subclasses: Subclasses, rng: np.random.Generator
) -> Array:
    """An allocation that clusters all rows, then gives each cluster to a class that it holds.

    With few labels, this finds the clusters that the labelled rows alone would misplace.
    """
    members = k_means(points, targets.sum(axis=0), len(subclasses), rng)
    agreement = targets[subclasses.owner] @ members.T
    members = members[linear_sum_assignment(agreement, maximize=True)[1]]
    return subclasses.allocate(np.log(members), targets)[1]


def guess(block: Block, subclasses: Subclasses, rng: np.random.Generator, number: int) -> Array:
    """An allocation (subclasses, rows), in the way that is this number's turn."""
    points, targets = block.dense(), block.outcome
    if targets[-1].any() and number % 3:
        return match_clusters(points, targets, subclasses, rng)
    return split_classes(points, targets, subclasses, rng, wild=number > 0)


@dataclass(frozen=True, eq=False)
class Moves:
    """Ways out of a local optimum: merge two subclasses of a class, and split one anew.

    `sphered` are the points in coordinates where the subclasses' covariance is the identity.
    """

    points: Array
    sphered: Array
    allocation: Array
    subclasses: Subclasses
    rng: np.random.Generator

    def draw(self) -> Array:
        """A new allocation. Some moves cut all classes alike, as they share a covariance."""
        rng, moved = self.rng, self.allocation.copy()
        classes = [own for own in self.subclasses.slices if own.stop - own.start > 1]
        rng.shuffle(classes)  # type: ignore[arg-type]
        kind, scores = int(rng.integers(4)), None
        for own in classes[: len(classes) if rng.random() < 0.5 else 1]:
            freed, *others = own.start + rng.permutation(own.stop - own.start)
            moved[others[0]] += moved[freed]
            split = others[rng.integers(len(others))]
            weights = moved[split] + EPS * moved[own].sum(axis=0)
            scores = self._direction(kind, weights) if scores is None else scores
            centred = scores - scores @ weights / weights.sum()
            # The cut is near the middle or, to split off outliers, far from it.
            cut = centred[self._row(weights * centred**4 if rng.random() < 0.3 else weights)]
            far = np.sign(cut) * centred >= abs(cut) * rng.uniform(0.3, 1)
            moved[[split, freed]] = _memberships(far, 2) * moved[split]
        return moved

    def _direction(self, kind: int, weights: Array) -> Array:
        """The rows' positions along a variable, at random, or toward a row far from the centre."""
        if kind == 0:
            return self.points[self.rng.integers(len(self.points))]
        if kind == 1:
            return self.rng.standard_normal(len(self.points)) @ self.sphered
        centred = self.sphered - (self.sphered @ weights / weights.sum())[:, None]
        return centred[:, self._row(weights * (centred**2).sum(axis=0) ** (kind - 1))] @ centred

    def _row(self, appeal: Array) -> int:
        """A row, with a chance in proportion to its appeal."""
        sums = np.cumsum(appeal)
        return int(np.searchsorted(sums, self.rng.random() * sums[-1]))


def exchange_clusters(
    mixture: Mixture, block: Block, subclasses: Subclasses, labelling: Labelling = AT_RANDOM
) -> Mixture:
    """Swap components between classes while that explains the labelled rows better.

    Unlabelled rows hold the clusters in place, so no small step can hand one to another class.
    """
    labelled = block.take(np.flatnonzero(block.outcome[:-1].any(axis=0)))
    logs, targets = mixture.log_components(labelled.dense()), labelled.outcome
    totals = targets.sum(axis=1)

    def loglike(order: Array) -> Array | float:
        designed = labelling.by_design(subclasses, mixture.log_weights[order], totals)
        return subclasses.allocate(logs[order], targets)[0] - designed

    order = np.arange(len(mixture))
    best = loglike(order)
    pairs = np.argwhere(subclasses.owner[:, None] < subclasses.owner)
    improved = len(pairs) <= _MOST_SWAPS
    while improved:
        improved = False
        for pair in pairs:
            trial = order.copy()
            trial[pair] = order[pair[::-1]]
            if (value := loglike(trial)) > best:
                order, best, improved = trial, value, True
    return mixture.take(order)
