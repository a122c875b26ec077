"""The JNDDE model as an exponential family.

The joint density of a point x, a subclass s and a central component m is proportional to

    exp(a_m . t(x) + b_s + w_s . x),        t(x) = (1, x, products of two variables).

The *natural parameters* are all the a_m, then all the (b_s, w_s). In them the gradient of the
log-likelihood is the data's moments less the model's, and the model's part is convex.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.mixtures.gaussian import Mixture, Shape, with_ones
from polymnlogit.numerics.mixtures.labelling import AT_RANDOM, Labelling
from polymnlogit.numerics.mixtures.subclasses import Subclasses

# A component a million times wider than the data is as good as infinitely wide.
_LEAST_PRECISION = 1e-12


@dataclass(frozen=True, eq=False)
class Network:
    """A central mixture, and a row (b, w) of `coefficients` for each subclass."""

    central: Mixture
    coefficients: Array
    subclasses: Subclasses

    @cached_property
    def _tilted(self) -> tuple[Array, Array]:
        """The log of c_m exp(b + w.z_m + w' S_m w / 2), and z_m + S_m w, by subclass and m."""
        central, biases, weights = self.central, self.coefficients[:, :1], self.coefficients[:, 1:]
        shifts = (weights @ central.covariances).swapaxes(0, 1)
        exponents = np.einsum("sd,smd->sm", weights, central.means + shifts / 2)
        return central.log_weights + biases + exponents, central.means + shifts

    @cached_property
    def log_normalizer(self) -> float:
        """The log of the integral of the central density times the sum of exp(b + w.x)."""
        return float(np.logaddexp.reduce(self._tilted[0].ravel()))

    @cached_property
    def joint(self) -> Mixture:
        """The density of x, with a component for each (subclass, central component)."""
        log_masses, means = self._tilted
        return Mixture(
            log_masses.ravel() - self.log_normalizer,
            means.reshape(log_masses.size, -1),
            np.tile(self.central.covariances, (len(means), 1, 1)),
        )

    @property
    def log_weights(self) -> Array:
        """The log of each subclass's share."""
        return np.logaddexp.reduce(self._tilted[0], axis=1) - self.log_normalizer

    @property
    def log_shares(self) -> Array:
        """The log of each class's share."""
        return self.subclasses.pool(self.log_weights)[0]

    def log_posteriors(self, points: Array) -> Array:
        """log P(class | x), as (classes, rows)."""
        return self.subclasses.log_probabilities(self.coefficients @ with_ones(points))

    def with_log_shares(self, log_shares: Array) -> Network:
        """The same class densities, in other shares."""
        shifts = (log_shares - self.log_shares)[self.subclasses.owner]
        return self._shifted(shifts - shifts[0])

    def among(self, kept: Array) -> Network:
        """The distribution within the subclasses of a mask."""
        return self if kept.all() else self._shifted(np.where(kept, 0, -np.inf))

    def _shifted(self, shifts: Array) -> Network:
        coefficients = self.coefficients.copy()
        coefficients[:, 0] += shifts
        return replace(self, coefficients=coefficients)

    def in_order(self) -> Network:
        """The same densities, with the larger subclasses and components first."""
        grid = len(self.subclasses), len(self.central)
        log_shares = self.joint.log_weights.reshape(grid)
        subclasses = self.subclasses.by_size(np.exp(log_shares).sum(axis=1))
        components = np.argsort(-np.exp(log_shares).sum(axis=0), kind="stable")
        # The first subclass has a zero exponent, so its density is the central one.
        first = subclasses[0]
        means = self.joint.means.reshape(*grid, -1)[first, components]
        central = Mixture(
            log_shares[first, components], means, self.central.covariances[components]
        )
        coefficients = self.coefficients[subclasses] - self.coefficients[first]
        return Network(central, coefficients, self.subclasses)

    @staticmethod
    def from_tied(mixture: Mixture, subclasses: Subclasses) -> Network:
        """The network of a mixture whose components, one a subclass, share their covariance."""
        means, covariance = mixture.means, mixture.covariances[:1]
        weights = np.linalg.solve(covariance[0], (means - means[0]).T).T
        biases = mixture.log_weights - mixture.log_weights[0]
        biases = biases - (weights * (means + means[0])).sum(axis=1) / 2
        central = Mixture(np.zeros(1), means[:1], covariance)
        return Network(central, np.column_stack([biases, weights]), subclasses)

    @staticmethod
    def from_joint(joint: Mixture, subclasses: Subclasses) -> Network:
        """The network whose `joint` is this mixture."""
        count = len(joint) // len(subclasses)
        parts = joint.log_weights, joint.means, joint.covariances
        first_components = Network.from_tied(Mixture(*(p[::count] for p in parts)), subclasses)
        central = Mixture(*(part[:count] for part in parts))
        return Network(central, first_components.coefficients, subclasses)


class JointFamily:
    """The networks of one size and shape, as vectors of natural parameters."""

    def __init__(
        self,
        n_variables: int,
        n_components: int,
        subclasses: Subclasses,
        shape: Shape,
        labelling: Labelling = AT_RANDOM,
    ) -> None:
        self.n_variables, self.n_components = n_variables, n_components
        self.subclasses, self.shape, self.labelling = subclasses, shape, labelling
        # t(x) holds the products (1, x)[left] * (1, x)[right]; spherical sums the squares.
        left, right = np.triu_indices(n_variables + 1)
        kept = (left == 0) | (left == right) | (shape.covariance == "full")
        self._left, self._right = left[kept], right[kept]
        self._width = shape.size(n_variables)
        self.n_central = n_components * self._width
        self.size = self.n_central + len(subclasses) * (n_variables + 1)

    def free(self, *, coefficients: bool = True) -> Array:
        """The positions to fit: without the first weight and subclass, which change nothing."""
        first = self.n_central + self.n_variables + 1 if coefficients else self.size
        return np.r_[1 : self.n_central, first : self.size]

    def class_biases(self) -> Array:
        """The position of one bias in each class. Holding them leaves the class densities free."""
        firsts = np.array([own.start for own in self.subclasses.slices])
        return self.n_central + firsts * (self.n_variables + 1)

    def strata(self, network: Network, targets: Array) -> list[tuple[Array, Network]]:
        """Each sample's weight in the targets, or in their totals, and what it was drawn from."""
        strata = self.labelling.strata(self.subclasses)
        return [(targets[s.targets].sum(axis=0), network.among(s.subclasses)) for s in strata]

    def statistics(self, extended: Array) -> Array:
        """t(x) for each column (1, x)."""
        return self._fold(extended[self._left] * extended[self._right], 0)

    def split(self, params: Array) -> tuple[Array, Array]:
        """The rows a_m, and the rows (b_s, w_s)."""
        central, coefficients = params[: self.n_central], params[self.n_central :]
        return central.reshape(self.n_components, -1), coefficients.reshape(
            len(self.subclasses), -1
        )

    def params(self, network: Network) -> Array:
        """The natural parameters of a network."""
        central = network.central
        precisions = central.whiteners.swapaxes(1, 2) @ central.whiteners
        pulls = np.einsum("mij,mj->mi", precisions, central.means)
        forms = _bordered(-precisions / 2)
        forms[:, 0, 1:] = pulls / 2
        forms[:, 0, 0] = central.log_peaks - (pulls * central.means).sum(axis=1) / 2
        natural = forms[:, self._left, self._right] * np.where(self._left == self._right, 1, 2)
        return np.concatenate([natural[:, : self._width].ravel(), network.coefficients.ravel()])

    def network(self, params: Array) -> Network | None:
        """The network, or None if a variance is not finite and above the floor.

        Its central weights keep the scale of `params`, so they need not sum to 1.
        """
        natural, coefficients = self.split(params)
        forms = np.zeros((self.n_components, self.n_variables + 1, self.n_variables + 1))
        spread = np.minimum(np.arange(len(self._left)), self._width - 1)
        forms[:, self._left, self._right] = natural[:, spread]
        pulls, squares = forms[:, 0, 1:], forms[:, 1:, 1:]
        if not np.isfinite(params).all():
            return None
        precisions, axes = np.linalg.eigh(-squares - squares.swapaxes(1, 2))
        if precisions.min() <= _LEAST_PRECISION or precisions.max() * self.shape.floor >= 1:
            return None
        covariances = (axes / precisions[:, None]) @ axes.swapaxes(1, 2)
        means = np.einsum("mij,mj->mi", covariances, pulls)
        log_weights = (pulls * means + np.log(2 * np.pi / precisions)).sum(axis=1) / 2
        central = Mixture(forms[:, 0, 0] + log_weights, means, covariances)
        return Network(central, coefficients, self.subclasses)

    def expected(self, network: Network) -> Array:
        """The model's mean of the statistics: the gradient of `log_normalizer`."""
        shares, means, covariances = self._cells(network)
        squares = (covariances + means[..., None] * means[..., None, :]) * shares[..., None, None]
        central = self._fold(squares.sum(axis=0)[:, self._left, self._right], 1)
        return np.concatenate([central.ravel(), squares[:, :, 0].sum(axis=1).ravel()])

    def information(self, network: Network) -> Array:
        """The model's covariance of the statistics: the information if s and m were observed."""
        shares, means, covariances = self._cells(network)
        left, right, start = self._left, self._right, self.n_central
        second = np.zeros((self.size, self.size))
        for at, covariance in enumerate(covariances):
            share, mean = shares[:, at], means[:, at]
            own = slice(at * self._width, (at + 1) * self._width)
            products = mean[:, left] * mean[:, right]
            between = (mean.T * share) @ mean
            # Isserlis' theorem, summed over the subclasses, which share the covariance.
            fourth = (products.T * share) @ products
            for a, b in (covariance, share.sum() * covariance + between), (between, covariance):
                fourth += np.outer(a[left, right], b[left, right]) + self._crossed(a, b)
            second[own, own] = self._fold(self._fold(fourth, 0), 1)
            third = (products + covariance[left, right])[:, None] * mean[:, :, None]
            third += covariance[:, left] * mean[:, None, right]
            third += covariance[:, right] * mean[:, None, left]
            third = self._fold(third * share[:, None, None], 2).reshape(-1, self._width)
            second[start:, own], second[own, start:] = third, third.T
        squares = (covariances + means[..., None] * means[..., None, :]) * shares[..., None, None]
        for square in squares.sum(axis=1):
            second[start : start + len(square), start : start + len(square)] = square
            start += len(square)
        expected = self.expected(network)
        return second - np.outer(expected, expected)

    def barrier(self, network: Network) -> float:
        """The sum of -log(1 - r) - r over the ratios r of the floor to each principal variance.

        It is convex, infinite at the floor, and only about r^2 / 2 away from it.
        """
        ratios = self.shape.floor / np.linalg.eigvalsh(network.central.covariances)
        return float(-(np.log1p(-ratios) + ratios).sum()) if ratios.max() < 1 else np.inf

    def barrier_gradient(self, network: Network) -> Array:
        """The gradient of `barrier`."""
        return self._by_squares(-2 * self._excess(network))

    def barrier_hessian(self, network: Network) -> Array:
        """The Hessian of `barrier`."""
        floor = _bordered(self.shape.floor * np.eye(self.n_variables)[None])
        return 2 * self._by_pairs_of_squares(self._excess(network) + floor)

    def prior_gradient(self, network: Network) -> Array | float:
        """The gradient of the shape's `penalty`: the model's squares less the imaginary rows'."""
        if (prior := self.shape.prior) is None:
            return 0.0
        excess = _bordered(network.central.covariances - prior.target)
        return prior.weight / self.n_components * self._by_squares(excess)

    def prior_hessian(self, network: Network) -> Array | float:
        """The Hessian of the shape's `penalty`."""
        if (prior := self.shape.prior) is None:
            return 0.0
        covariances = _bordered(network.central.covariances)
        return prior.weight / self.n_components * self._by_pairs_of_squares(covariances)

    def _by_squares(self, matrices: Array) -> Array:
        """A matrix over (1, x) for each component, laid out as the natural parameters."""
        central = self._fold(matrices[:, self._left, self._right], 1)
        return np.concatenate([central.ravel(), np.zeros(self.size - self.n_central)])

    def _by_pairs_of_squares(self, matrices: Array) -> Array:
        """The covariance of the statistics, were x centred and these its covariances."""
        hessian = np.zeros((self.size, self.size))
        for at, matrix in enumerate(matrices):
            own = slice(at * self._width, (at + 1) * self._width)
            hessian[own, own] = self._fold(self._fold(self._crossed(matrix, matrix), 0), 1)
        return hessian

    def _excess(self, network: Network) -> Array:
        """(I / floor - precision)^-1 - floor I, for each component."""
        variances, axes = np.linalg.eigh(network.central.covariances)
        excess = self.shape.floor**2 / (variances - self.shape.floor)
        return _bordered((axes * excess[:, None]) @ axes.swapaxes(1, 2))

    def _cells(self, network: Network) -> tuple[Array, Array, Array]:
        """Weights and means of (1, x) by (subclass, component), and covariances by component."""
        joint, grid = network.joint, (len(self.subclasses), self.n_components)
        means = np.column_stack([np.ones(len(joint)), joint.means]).reshape(*grid, -1)
        shares = np.exp(joint.log_weights).reshape(grid)
        return shares, means, _bordered(network.central.covariances)

    def _crossed(self, a: Array, b: Array) -> Array:
        """a_ik b_jl + a_il b_jk, for the pairs (i, j) down and (k, l) across."""
        a, b = a[self._left], b[self._right]
        return a[:, self._left] * b[:, self._right] + a[:, self._right] * b[:, self._left]

    def _fold(self, array: Array, axis: int) -> Array:
        if len(self._left) == self._width:
            return array
        return np.add.reduceat(array, np.arange(self._width), axis=axis)


def _bordered(matrices: Array) -> Array:
    """The matrices with a first row and column of zeros."""
    count, size, _ = matrices.shape
    result = np.zeros((count, size + 1, size + 1))
    result[:, 1:, 1:] = matrices
    return result
