"""Fitting JNDDE: its starts, the choice among them, and the covariance of the estimate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.class_shares import likeliest_shares
from polymnlogit.numerics.mixtures import starts as seeds
from polymnlogit.numerics.mixtures.gaussian import (
    Mixture,
    expectation_maximization,
    from_moments,
    in_blocks,
    moments,
    with_ones,
)
from polymnlogit.numerics.mixtures.joint_family import JointFamily, Network
from polymnlogit.numerics.mixtures.joint_objective import (
    Evidence,
    JointObjective,
    MomentObjective,
    loglike,
)
from polymnlogit.numerics.mixtures.joint_stochastic import stochastic_descent
from polymnlogit.numerics.mixtures.tied import Tied, TiedFit
from polymnlogit.numerics.optimize.nonconvex import Descent, minimize

# With one component EM has a closed form, and beyond this size it beats Newton's method.
_NEWTON_PARAMETERS = 300
# A pass of EM is cheap and gains little, so it gets this many for each of Newton's.
_EM_PASSES = 10
# Each start is the best of a few guesses, judged after EM has slowed to this gain a row.
_GUESSES = 3
_GUESS_TOL = 1e-3
_GUESS_PASSES = 15
# The solution of the convex problem behind a start needs no more accuracy than this.
_START_TOL = 1e-4
_START_PASSES = 30
# The best start, and one more for each ten, goes on by rounds of this many split-and-merge moves.
_STARTS_FOR_A_WALK = 10
_MOVES = 100


@dataclass(frozen=True, eq=False)
class Candidate:
    """Where one start ended. `loglike` is a unit weight, in the standardised variables."""

    network: Network
    descent: Descent
    loglike: float
    floored: bool
    penalty: float = 0.0

    @property
    def objective(self) -> float:
        return self.penalty - self.loglike

    @property
    def merit(self) -> tuple[bool, float]:
        """A component that has collapsed onto the floor buys likelihood, so it ranks last."""
        return not self.floored, -self.objective


@dataclass(frozen=True, eq=False)
class Fitter:
    """A way to fit a family.

    If `held` is given, only the central mixture is fitted. If `pilot` is, a mixture with one
    covariance, all starts take their subclasses from it.
    """

    family: JointFamily
    rng: np.random.Generator
    tol: float
    maxiter: int
    stochastic: bool = False
    held: Array | None = None
    advance: Callable[[float], None] | None = None
    pilot: Mixture | None = None

    def search(
        self, block: Block, n_starts: int, *, last_maxiter: int | None = None
    ) -> tuple[Candidate, list[Candidate]]:
        """The best fit of several starts, and where each ended on the search sample.

        On large data the best start goes on with all rows, for `last_maxiter` passes if given.
        """
        sample = seeds.search_sample(block, self.rng)
        settled = self.held is not None or max(self.family.subclasses.counts) == 1
        convex = settled and not block.outcome[-1].any()
        if self.family.n_components == 1 and (convex or self.pilot):
            n_starts = 1
        starts = [self.start(sample, at) for at in range(n_starts)]  # the same for both methods
        candidates = [self.improve(start, sample) for start in starts]
        if self.family.n_components == 1 and not settled and n_starts > 1:
            self._move_on(candidates, sample)
        best = max(candidates, key=lambda candidate: candidate.merit)
        if len(block) > seeds.SEARCH_ROWS:
            best = replace(self, maxiter=last_maxiter or self.maxiter).improve(best.network, block)
        return best, candidates

    def _move_on(self, candidates: list[Candidate], block: Block) -> None:
        """Let the best starts go on by split-and-merge moves, and replace those that gain."""
        family = self.family
        model = Tied(block, family.subclasses, family.shape, labelling=family.labelling)
        ranked = sorted(range(len(candidates)), key=lambda at: candidates[at].merit, reverse=True)
        for at in ranked[: 1 + len(candidates) // _STARTS_FOR_A_WALK]:
            end = candidates[at]
            mixture = end.network.joint
            fit = TiedFit(mixture, model.allocation_of(mixture), end.loglike, end.floored, None)
            moved = model.split_and_merge(fit, _MOVES, self.rng)
            if moved is not fit:
                rival = self.improve(Network.from_tied(moved.mixture, model.subclasses), block)
                candidates[at] = max(end, rival, key=lambda candidate: candidate.merit)

    def start(self, block: Block, number: int) -> Network:
        """A first network: subclasses that share one covariance, then the central components."""
        if self.pilot:
            shared = Network.from_tied(self.pilot, self.family.subclasses)
        elif self.held is None:
            shared = self._guess_subclasses(block, number)
        else:
            shared = self._hold(block)
        return shared if self.family.n_components == 1 else self._divide(shared, block, number)

    def improve(self, network: Network, block: Block) -> Candidate:
        """Climb from a network to a local maximum."""
        family = self.family
        closed_form = family.n_components == 1 and self.held is None and not self.stochastic
        floored = family.shape.binds(network.central).any()
        if closed_form and (floored or family.size > _NEWTON_PARAMETERS):
            mixture, descent = self._em(network.joint, block, self.tol, _EM_PASSES * self.maxiter)
            network = Network.from_tied(mixture, family.subclasses)
        else:
            network, descent = self._descend(network, block)
        value = in_blocks(block).map_reduce(lambda part: loglike(network, part, family.labelling))
        floored = family.shape.binds(network.central).any()
        penalty = family.shape.penalty(network.central)
        return Candidate(network, descent, value / block.outcome.sum(), bool(floored), penalty)

    def _descend(self, network: Network, block: Block) -> tuple[Network, Descent]:
        base, free = self._off_floor(network), self.family.free(coefficients=self.held is None)
        if not (self.family.labelling.tells_shares or block.outcome[-1].any()):
            free = np.setdiff1d(free, self.family.class_biases())  # no row depends on the shares
        objective = JointObjective(self.family, base, free, block)
        tol, maxiter, advance = self.tol, self.maxiter, self.advance
        if self.stochastic:
            params, descent = stochastic_descent(
                objective, base[free], self.rng, tol=tol, maxiter=maxiter, advance=advance
            )
        else:
            params, descent = minimize(
                objective, base[free], tol=tol, maxiter=maxiter, advance=advance
            )
        return objective.network(params), descent

    def _off_floor(self, network: Network) -> Array:
        """Natural parameters strictly inside the barrier, for a network that may touch it."""
        params = self.family.params(network)
        if self.family.shape.binds(network.central).any():
            params *= 0.99  # widens every component, and moves no mean
            if self.held is not None:
                params[self.family.n_central :] = self.held.ravel()
        return params

    def _em(
        self, mixture: Mixture, block: Block, tol: float, maxiter: int
    ) -> tuple[Mixture, Descent]:
        family = self.family
        return expectation_maximization(
            in_blocks(block),
            mixture,
            family.subclasses,
            family.shape,
            tied=True,
            tol=tol,
            maxiter=maxiter,
            labelling=family.labelling,
        )

    def _guess_subclasses(self, block: Block, number: int) -> Network:
        points, targets, subclasses = block.dense(), block.outcome, self.family.subclasses
        guesses = []
        for at in range(number * _GUESSES, (number + 1) * _GUESSES):
            allocation = seeds.guess(block, subclasses, self.rng, at)
            mixture = from_moments(moments(points, allocation), self.family.shape, tied=True)
            guesses.append(self._em(mixture, block, _GUESS_TOL, _GUESS_PASSES))
        best = min(guesses, key=lambda guess: guess[1].history[-1, 0])[0]
        if targets[-1].any() and max(subclasses.counts) > 1:
            best = seeds.exchange_clusters(best, block, subclasses, self.family.labelling)
        return Network.from_tied(best, subclasses)

    def _hold(self, block: Block) -> Network:
        """The held coefficients, around the data's pooled covariance and mean."""
        assert self.held is not None
        subclasses = self.family.subclasses
        allocation = subclasses.allocate(self.held @ with_ones(block.dense()), block.outcome)[1]
        pooled = from_moments(moments(block.dense(), allocation), self.family.shape, tied=True)
        centres = pooled.means - self.held[:, 1:] @ pooled.covariances[0]
        centre = np.exp(pooled.log_weights) @ centres
        central = Mixture(np.zeros(1), centre[None], pooled.covariances[:1])
        return Network(central, self.held, subclasses)

    def _divide(self, shared: Network, block: Block, number: int) -> Network:
        """Guess each row's central component, and solve the convex problem that this leaves."""
        family, count = self.family, self.family.n_components
        points, mass = block.dense(), block.outcome.sum(axis=0)
        extended = with_ones(points)
        allocation = family.subclasses.allocate(shared.coefficients @ extended, block.outcome)[1]
        residuals = points - shared.joint.means.T @ allocation / mass
        residuals = shared.central.whiteners[0] @ residuals
        # Components may differ in place within the subclasses, in place overall, or in width.
        views = residuals, points, np.linalg.norm(residuals, axis=0, keepdims=True)
        divide = seeds.k_means if number < len(views) else seeds.slabs
        members = divide(views[number % len(views)], mass, count, self.rng) * mass
        statistics = members @ family.statistics(extended).T, allocation @ extended.T
        observed = np.concatenate([part.ravel() for part in statistics]) / mass.sum()
        central = shared.central
        copies = Mixture(
            np.zeros(count), central.means.repeat(count, 0), central.covariances.repeat(count, 0)
        )
        base = self._off_floor(replace(shared, central=copies))
        free = family.free(coefficients=self.held is None)
        objective = MomentObjective(family, base, free, observed)
        params = minimize(objective, base[free], tol=_START_TOL, maxiter=_START_PASSES)[0]
        return objective.network(params)


def with_unlabelled_shares(network: Network, block: Block, imaginary: float = 0.0) -> Network:
    """The same class densities, in the shares that best explain the unlabelled rows.

    Those are joined by rows that are surely of one class, with the weight `imaginary` for each.
    """
    pool = block.take(np.flatnonzero(block.outcome[-1]))
    count = len(network.subclasses.counts)
    even = network.with_log_shares(np.zeros(count))  # its posteriors go as the densities do
    ratios = np.vstack([np.exp(even.log_posteriors(pool.dense())).T, np.eye(count)])
    weights = np.r_[pool.outcome[-1], np.full(count, imaginary)]
    shares = likeliest_shares(ratios, weights, weights @ ratios / weights.sum())[0]
    return network.with_log_shares(np.log(shares))


def label_gain(family: JointFamily, network: Network, block: Block) -> float:
    """The labels' log-likelihood given the variables, less that given their class shares alone."""
    totals = block.outcome[:-1].sum(axis=1)
    log_shares = np.log(totals / totals.sum())
    if not family.labelling.tells_shares:
        network = network.with_log_shares(log_shares)
    logs = network.log_posteriors(block.dense())
    return float(np.vdot(block.outcome[:-1], logs) - totals @ log_shares)


def log_odds_gradients(family: JointFamily, network: Network) -> Array:
    """Those of log πⱼ / (1 - πⱼ), for each class's share, as (classes, free parameters)."""
    masks = family.subclasses.owner == np.arange(len(family.subclasses.counts))[:, None]
    own, rest = ([family.expected(network.among(m)) for m in side] for side in (masks, ~masks))
    return np.subtract(own, rest)[:, family.free()]


def information(family: JointFamily, network: Network, block: Block) -> tuple[Array, Array]:
    """The observed and the complete-data information in the free natural parameters."""
    params, free = family.params(network), np.ix_(family.free(), family.free())
    strata = family.strata(network, block.outcome.sum(axis=1))
    complete = sum(total * family.information(source) for total, source in strata)
    complete += block.outcome.sum() * family.prior_hessian(network)
    missing = in_blocks(block).map_reduce(lambda part: Evidence(family, params, part).missing())
    return (complete - missing)[free], complete[free]


def scores(family: JointFamily, network: Network, block: Block) -> Array:
    """Each row's gradient of the log-likelihood, as (free natural parameters, rows)."""
    evidence = Evidence(family, family.params(network), block)
    return evidence.scores(network)[family.free()]
