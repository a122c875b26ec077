"""The information of the softmax model in one block of rows.

With mass m, it is Σ m Sⱼ Sₖ (eⱼ − eₖ)(eⱼ − eₖ)ᵀ ⊗ φφᵀ over rows and pairs of classes j < k. All
terms are positive, so nothing cancels however near 1 a probability is.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.linear import CoefficientMap, slices, stack_roots

# The numbers of classes from which each way of ordering the same sums is the quickest.
_SEVERAL_CLASSES, _MANY_CLASSES = 6, 20


@cache
def class_pairs(n_classes: int) -> tuple[Array, ...]:
    return np.triu_indices(n_classes, 1)


def _pair_weights(probabilities: Array, mass: Array | None) -> Array:
    first, second = class_pairs(len(probabilities))
    weights = (probabilities if mass is None else probabilities * mass)[first]
    weights *= probabilities[second]
    return weights


@dataclass(frozen=True)
class Moments:
    """The moment trick: as TᵢTⱼ = (Tᵢ₊ⱼ + T|ᵢ₋ⱼ|)/2, a few sums give all products of features."""

    first_order: tuple[int, ...]  # the feature that is T₁ of each variable
    orders: Array  # (moments, variables)
    to_products: sparse.csr_array  # (features², moments)

    @staticmethod
    def of(orders: Array) -> Moments | None:
        """For features of these Chebyshev orders (features, variables), if the trick pays."""
        size, count = orders.shape
        first_order = [
            np.flatnonzero((orders == unit).all(axis=1)) for unit in np.eye(count, dtype=int)
        ]
        if not 1 <= count <= 3 or not all(map(len, first_order)) or orders[0].any():
            return None
        signs = np.array(list(product((1, -1), repeat=count)))
        terms = np.abs(orders[:, None, None] + orders[None, :, None] * signs).reshape(-1, count)
        extent = tuple(terms.max(axis=0) + 1)
        needed, which = np.unique(np.ravel_multi_index(tuple(terms.T), extent), return_inverse=True)
        if 3 * len(needed) > size * (size + 1):
            return None
        entries = np.repeat(np.arange(size * size), len(signs))
        matrix = sparse.csr_array((np.full(len(which), 1 / len(signs)), (entries, which)))
        moments = np.column_stack(np.unravel_index(needed, extent))
        return Moments(tuple(int(at[0]) for at in first_order), moments, matrix)

    def sums(self, features: Array, weights: Array) -> Array:
        """Σ weights × each moment, as (weights, moments)."""
        tables = [
            _chebyshev(features[at], highest)
            for at, highest in zip(self.first_order, self.orders.max(axis=0), strict=True)
        ]
        if len(tables) == 1:
            return (weights @ tables[0].T)[:, self.orders[:, 0]]
        sums = np.empty((len(weights), len(self.orders)))
        # Moments that differ only in the last variable stand together, and take one product.
        starts = np.flatnonzero(np.diff(self.orders[:, :-1], axis=0, prepend=-1).any(axis=1))
        for start, end in zip(starts, [*starts[1:], len(self.orders)], strict=True):
            factor = tables[0][self.orders[start, 0]]
            if len(tables) == 3:
                factor = factor * tables[1][self.orders[start, 1]]
            last = self.orders[start:end, -1]
            sums[:, start:end] = (weights @ (tables[-1][: last[-1] + 1] * factor).T)[:, last]
        return sums


def _chebyshev(x: Array, highest: int) -> Array:
    table, twice = np.empty((highest + 1, len(x))), 2 * x
    table[0], table[1] = 1, x
    for order in range(2, highest + 1):
        np.multiply(twice, table[order - 1], out=table[order])
        table[order] -= table[order - 2]
    return table


def pair_sums(
    features: Array, probabilities: Array, mass: Array | None, moments: Moments | None
) -> Array:
    """For each pair of classes Σ m Sⱼ Sₖ φφᵀ, flattened, or the moments that give it."""
    if moments is None and len(probabilities) >= _MANY_CLASSES:
        return _all_classes_at_once(features, probabilities, mass)
    sums_of = weighted_products if moments is None else moments.sums
    count = len(features) ** 2 if moments is None else len(moments.orders)
    return in_stretches(lambda rows, w: sums_of(features[:, rows], w), probabilities, mass, count)


def in_stretches(
    sums_of: Callable[[slice, Array], Array], probabilities: Array, mass: Array | None, count: int
) -> Array:
    """(pairs, count): the total of `sums_of` some rows and their weights m Sⱼ Sₖ."""
    n_pairs = len(class_pairs(len(probabilities))[0])
    total = np.zeros((n_pairs, count))
    for rows in slices(probabilities.shape[1], n_pairs, 2**20):
        weights = _pair_weights(probabilities[:, rows], None if mass is None else mass[rows])
        total += sums_of(rows, weights).reshape(total.shape)
    return total


def weighted_products(features: Array, weights: Array) -> Array:
    """Σ w φφᵀ for each row of `weights`, which are not negative."""
    several = len(weights) >= math.comb(_SEVERAL_CLASSES, 2)
    return (_feature_by_feature if several else _pair_by_pair)(features, weights)


def _pair_by_pair(features: Array, weights: Array) -> Array:
    sums, scaled = np.empty((len(weights), len(features), len(features))), np.empty(features.shape)
    for out, roots in zip(sums, np.sqrt(weights), strict=True):
        np.multiply(features, roots, out=scaled)
        np.matmul(scaled, scaled.T, out=out)
    return sums


def _feature_by_feature(features: Array, weights: Array) -> Array:
    sums, products = (
        np.empty((len(weights), len(features), len(features))),
        np.empty(features.shape),
    )
    for at, feature in enumerate(features):
        np.multiply(features[at:], feature, out=products[at:])
        sums[:, at, at:] = sums[:, at:, at] = weights @ products[at:].T
    return sums


def _all_classes_at_once(features: Array, probabilities: Array, mass: Array | None) -> Array:
    (size, n_rows), n_classes = features.shape, len(probabilities)
    weighted = probabilities if mass is None else probabilities * np.sqrt(mass)
    total = np.zeros((n_classes * size,) * 2)
    for rows in slices(n_rows, len(total), 2**21):
        scaled = (weighted[:, None, rows] * features[:, rows]).reshape(len(total), -1)
        total += scaled @ scaled.T
    first, second = class_pairs(n_classes)
    return total.reshape(n_classes, size, n_classes, size)[first, :, second].reshape(len(first), -1)


def assemble(sums: Array, shape: tuple[int, int], moments: Moments | None) -> Array:
    """The information for all the coefficients, flattened, from `pair_sums`."""
    n_classes, size = shape
    blocks = (sums if moments is None else (moments.to_products @ sums.T).T).reshape(-1, size, size)
    return by_class(blocks, n_classes).transpose(0, 2, 1, 3).reshape(n_classes * size, -1)


def by_class(blocks: Array, n_classes: int) -> Array:
    """The information (classes, classes, ...) from the sums (pairs, ...) of each pair."""
    first, second = class_pairs(n_classes)
    information = np.zeros((n_classes, n_classes, *blocks.shape[1:]))
    information[first, second] = information[second, first] = -blocks
    every = np.arange(n_classes)
    information[every, every] = -information.sum(axis=1)
    return information


def information_root(
    features: Array, probabilities: Array, mass: Array | None, coefficient_map: CoefficientMap
) -> Array:
    """The root of the information by QR, which loses half as many digits as forming it.

    A multinomial draw is a chain of K − 1 binary ones: class k, or a later class.
    """
    n_classes = len(probabilities)
    later = np.cumsum(probabilities[::-1], axis=0)[::-1]  # the sum from each class on
    root = np.zeros((coefficient_map.size,) * 2)
    for cls in range(n_classes - 1):
        variance = probabilities[cls] * later[cls + 1] / later[cls] * (1 if mass is None else mass)
        used = np.flatnonzero(variance > 0)
        for rows in (used[s] for s in slices(len(used), 1, max(2048, 4 * coefficient_map.size))):
            contrast = np.zeros((n_classes, len(rows)))
            contrast[cls], contrast[cls + 1 :] = 1, probabilities[cls + 1 :, rows]
            contrast[cls + 1 :] /= -later[cls + 1, rows]
            contrast *= np.sqrt(variance[rows])
            root = stack_roots(
                root, coefficient_map.chain_rule(contrast[:, None] * features[:, rows]).T
            )
    return root
