"""Many fits at once of a mixture whose components, one a subclass, share their covariance.

On few rows a pass of EM costs no more for dozens of starts or folds than for one, so the searches
of JNDDE run here. An allocation is (subclasses, fits, rows).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import EPS, Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures import starts as seeds
from polymnlogit.numerics.mixtures.gaussian import Mixture, Shape
from polymnlogit.numerics.mixtures.labelling import AT_RANDOM, Labelling
from polymnlogit.numerics.mixtures.shrinkage import CovariancePrior, Shrinkage
from polymnlogit.numerics.mixtures.subclasses import Subclasses

# EM stops at this gain a row: enough to rank optima, which Newton's method then finishes.
_TOL = 2e-5
# Heats of a race: the passes of EM, after each of which the better quarter of the fits goes on.
_HEATS = (8, 20, 60)
# A move must gain this much a row, or it has only found the same optimum again.
_NEW_OPTIMUM = 2e-4
# The multiplications that one pass over a round of moves may take: a few milliseconds' worth.
_PASS_WORK = 2e7
_FEWEST_MOVES = 4
# Rounds of moves without a gain after which a search ends, and the most in all.
_PATIENCE, _ROUNDS = 2, 12


class TiedFit(NamedTuple):
    """Where EM ended. `loglike` is a unit weight, and leaves the prior out."""

    mixture: Mixture
    allocation: Array  # (subclasses, rows)
    loglike: float
    floored: bool
    prior: CovariancePrior | None

    @property
    def merit(self) -> tuple[bool, float]:
        """A fit that has collapsed onto tied values buys likelihood, so it ranks last."""
        return not self.floored, self.loglike


@dataclass(frozen=True, eq=False)
class Tied:
    """The model on a block of standardised variables and weighted targets."""

    block: Block
    subclasses: Subclasses
    shape: Shape
    shrinkage: Shrinkage | None = None
    labelling: Labelling = AT_RANDOM

    def climb(
        self, allocation: Array, targets: Array | None = None, passes: int = _HEATS[-1]
    ) -> list[TiedFit]:
        """EM from each allocation, on the block's targets or on (classes + 1, fits, rows)."""
        points, size = self.block.dense(), self.block.n_features
        targets = self.block.outcome[:, None] if targets is None else targets
        mass, totals = targets.sum(axis=0), targets.sum(axis=-1)
        total = mass.sum(axis=-1)
        squares = (points * mass[:, None]) @ points.T / total[:, None, None]
        loglikes = np.full(allocation.shape[1], np.inf)
        for _ in range(passes):
            shares = allocation.sum(axis=-1).T / total[:, None] + EPS**2
            means = (allocation @ points.T).swapaxes(0, 1) / (shares * total[:, None])[..., None]
            scatter = squares - (means * shares[..., None]).swapaxes(1, 2) @ means
            covariances, prior = self._covariances(scatter, total)
            precisions = np.linalg.inv(covariances)
            weights = means @ precisions
            log_weights = np.log(self.labelling.weights(self.subclasses, shares.T * total, totals))
            biases = log_weights - (weights * means).sum(axis=-1).T / 2
            exponents = weights.swapaxes(0, 1) @ points + biases[..., None]
            values, allocation = self.subclasses.allocate_rows(exponents, targets)
            common = (precisions * squares).sum(axis=(1, 2)) + np.linalg.slogdet(covariances)[1]
            values = values.sum(axis=-1)
            values -= self.labelling.by_design(self.subclasses, log_weights, totals)
            last = loglikes
            loglikes = values / total - (common + size * np.log(2 * np.pi)) / 2
            if np.abs(loglikes - last).max() < _TOL:
                break
        least = np.linalg.eigvalsh(covariances)[:, 0] - self.shape.floor
        least = np.minimum(least, np.diagonal(scatter, axis1=1, axis2=2).min(axis=1))
        return [
            TiedFit(
                Mixture(log_weights[:, at], means[at], covariances[[at] * len(allocation)]),
                allocation[:, at],
                float(loglikes[at]),
                bool(least[at] < self.shape.floor),
                prior and CovariancePrior(np.asarray(prior.weight[at]), prior.target[at]),
            )
            for at in range(len(loglikes))
        ]

    def _covariances(self, scatter: Array, total: Array) -> tuple[Array, CovariancePrior | None]:
        prior, floor = None, self.shape.floor
        if self.shape.covariance != "full":
            scatter = self.shape.nearest(scatter)
        if self.shrinkage:
            total = np.broadcast_to(total, len(scatter))
            prior = self.shrinkage.prior(scatter, total, len(self.subclasses), floor)
            scatter = prior.blend(scatter)
        return scatter + floor * np.eye(scatter.shape[-1]), prior

    def allocation_of(self, mixture: Mixture) -> Array:
        """Each subclass's part (subclasses, rows) of each row's weight."""
        logs = mixture.log_components(self.block.dense())
        return self.subclasses.allocate(logs, self.block.outcome)[1]

    def race(self, allocations: list[Array]) -> TiedFit:
        """The best fit from these allocations. Those that lag are given up early."""
        for passes in _HEATS:
            fits = self.climb(np.stack(allocations, axis=1), passes=passes)
            fits.sort(key=lambda fit: fit.merit, reverse=True)
            allocations = [fit.allocation for fit in fits[: max(len(fits) // 4, 1)]]
        return fits[0]

    def search(self, n_starts: int, rng: np.random.Generator) -> TiedFit:
        """The best of some random starts."""
        block, subclasses = self.block, self.subclasses
        unlabelled, divided = block.outcome[-1].any(), max(subclasses.counts) > 1
        count = n_starts if unlabelled or divided else 1
        best = self.race([seeds.guess(block, subclasses, rng, at) for at in range(count)])
        if unlabelled and divided:
            exchanged = seeds.exchange_clusters(best.mixture, block, subclasses, self.labelling)
            best = self.race([best.allocation, self.allocation_of(exchanged)])
        return best

    def split_and_merge(self, fit: TiedFit, n_moves: int, rng: np.random.Generator) -> TiedFit:
        """Leave a local optimum by rounds of `n_moves` moves, or fewer on large data."""
        size, count = self.block.n_features, len(self.subclasses)
        work = count * len(self.block) * (size + 30) + 10 * size**3  # an exp costs about 30
        n_moves = min(n_moves, max(int(_PASS_WORK / work), _FEWEST_MOVES))
        if max(self.subclasses.counts) == 1 or not n_moves:
            return fit
        idle = 0
        for _ in range(_ROUNDS):
            points = np.linalg.solve(fit.mixture.factors[0], self.block.dense())
            move = seeds.Moves(self.block.dense(), points, fit.allocation, self.subclasses, rng)
            rival = self.race([move.draw() for _ in range(n_moves)])
            gained = rival.merit > (not fit.floored, fit.loglike + _NEW_OPTIMUM)
            fit, idle = (rival, 0) if gained else (fit, idle + 1)
            if idle == _PATIENCE:
                break
        return fit
