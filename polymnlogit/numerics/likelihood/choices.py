"""The softmax of a choice, where each class has features of its own and may not be available.

This is the conditional logit of McFadden (1974), "Conditional logit analysis of qualitative choice
behavior". The features are the common ones, and then an equal number for each class. Exponent k
uses only the common features and its own, which together are its cell's features ψₖ. So all sums
here run over cells, and cost in proportion to the classes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.softmax import BlockFit, fit_exponents, softmax
from polymnlogit.numerics.hessian import FINAL_CONDITION, FactoredHessian, SummedHessian
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.linear import (
    CoefficientMap,
    cholesky_root,
    require_dense,
    slices,
    stack_roots,
)
from polymnlogit.numerics.optimize.objective import Derivatives
from polymnlogit.numerics.totals import Totals, block_totals


@dataclass(frozen=True)
class CellMap:
    """From θ to each class's coefficients of its own cell's features. It can go to workers."""

    n_common: int
    map: CoefficientMap  # of the shape (classes, a cell's features)

    @staticmethod
    def of(whole: CoefficientMap, n_common: int) -> CellMap:
        places = cell_places(whole.shape, n_common)
        flat = places.ravel()
        return CellMap(
            n_common, CoefficientMap(whole.matrix[flat], whole.shift[flat], places.shape)
        )

    def features(self, block: Block) -> Array:
        """ψ, as (classes, a cell's features, rows). Without common features it is a view."""
        (n_classes, width), features = self.map.shape, block.dense()
        own = features[self.n_common :].reshape(n_classes, width - self.n_common, len(block))
        if not self.n_common:
            return own
        common = np.broadcast_to(features[: self.n_common], (n_classes, self.n_common, len(block)))
        return np.concatenate([common, own], axis=1)

    def exponents(self, point: Array, cells: Array, block: Block) -> Array:
        return block.with_fixed_parts((self.map.coefficients(point)[:, None] @ cells)[:, 0])

    def fit(self, point: Array, cells: Array, block: Block) -> BlockFit:
        return fit_exponents(self.exponents(point, cells, block), block)

    def shares(self, point: Array | None, cells: Array, block: Block) -> Array:
        """The probabilities at a point. With None, the available classes are equally likely."""
        if point is not None:
            return softmax(self.exponents(point, cells, block))
        level = np.zeros((len(cells), len(block)))
        return softmax(replace(block, offset=None).with_fixed_parts(level))


def cell_places(shape: tuple[int, int], n_common: int) -> Array:
    """Where each cell's features stand among the flattened coefficients, as (classes, those)."""
    n_classes, n_features = shape
    common = np.tile(np.arange(n_common), (n_classes, 1))
    own = np.arange(n_common, n_features).reshape(n_classes, -1)
    return np.hstack([common, own]) + n_features * np.arange(n_classes)[:, None]


@dataclass(frozen=True, eq=False)
class ChoiceLikelihood(Likelihood):
    """The same function as its base class, whose Hessian would cost the classes' fourth power."""

    n_common: int = 0

    @cached_property
    def _cells(self) -> CellMap:
        return CellMap.of(self.coefficient_map, self.n_common)

    @cached_property
    def totals(self) -> Totals:
        """A class's moments are summed only for the features that enter its exponent."""
        if self.known_totals is not None:
            return self.known_totals
        totals, shape = (
            self.rows.map_reduce(partial(_totals, self._cells)),
            self.coefficient_map.shape,
        )
        moments = np.zeros(shape)
        moments.ravel()[cell_places(shape, self.n_common)] = totals.target_moments
        return replace(totals, target_moments=moments)

    def value(self, point: Array) -> float:
        return self.value_and_gradient(point)[0]

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        loss, gradient = self.rows.map_reduce(partial(_first_order, self._cells, point))
        return loss, self._cells.map.chain_rule(gradient)

    def quick_value_and_gradient(self, point: Array) -> tuple[float, Array]:
        return self.value_and_gradient(point)

    def derivatives(self, point: Array) -> Derivatives:
        """With gₖ the gradient of exponent k by θ, the Hessian is Σ m (Σₖ Sₖ gₖgₖᵀ − ḡḡᵀ).

        Here m is a row's mass and ḡ = Σₖ Sₖ gₖ. Where that difference cancels, as it does near
        separation, the root is taken from the deviations gₖ − ḡ instead.
        """
        self._require_dense()
        loss, gradient, *sums = self.rows.map_reduce(partial(_second_order, self._cells, point))
        hessian = SummedHessian(*self._information(*sums), partial(self._root_by_qr, point))
        return Derivatives(loss, self._cells.map.chain_rule(gradient), hessian)

    @property
    def hessian_cost(self) -> float:
        return 3 + self.size / 16

    @cached_property
    def metric(self) -> Any:
        return FactoredHessian(self.root_at_equal_shares[0])

    @cached_property
    def root_at_equal_shares(self) -> tuple[Array, Array]:
        """The information's root where the available classes are equally likely.

        With it come the lengths that its columns would have if no mean ḡ were subtracted.
        """
        self._require_dense()
        matrix, sizes = self._information(*self.rows.map_reduce(partial(_level_sums, self._cells)))
        root = cholesky_root(matrix, FINAL_CONDITION, sizes)
        return self._root_by_qr(None) if root is None else root, np.sqrt(sizes)

    def reach(self, directions: Array) -> Array:
        lengths = np.linalg.norm(self._cells.map.change(directions), axis=2)
        features = cell_places(self.coefficient_map.shape, self.n_common) % len(self.totals.largest)
        return (lengths * self.totals.largest[features]).sum(axis=1)

    def scores(self, point: Array) -> Callable[[Block], Any]:
        return partial(_row_scores, self._cells, point)

    def _require_dense(self) -> None:
        require_dense(self.size, "a choice model", "Use fewer terms with a coefficient by class")

    def _information(self, within: Array, of_means: Array) -> tuple[Array, Array]:
        """The matrix, and what the rounding errors on its diagonal are relative to."""
        cell_map, count = self._cells.map, len(within)
        by_class = sparse.bsr_array((within, np.arange(count), np.arange(count + 1)))
        squares = (cell_map.matrix.T @ by_class.tocsr() @ cell_map.matrix).toarray()
        sizes = cell_map.absolute_transposed.power(2) @ by_class.diagonal()
        return squares - of_means, sizes

    def _root_by_qr(self, point: Array | None) -> Array:
        return self.rows.map_reduce(partial(_root, self._cells, point), stack_roots)


def _totals(cell_map: CellMap, block: Block) -> Totals:
    n_classes = cell_map.map.shape[0]
    moments = _sum_over_rows(cell_map.features(block), block.weighted(block.targets(n_classes)))
    totals = block_totals(n_classes, block.constant_only())
    return replace(totals, target_moments=moments, largest=block.largest())


def _sum_over_rows(cells: Array, factors: Array) -> Array:
    """Σ factor × ψ for each class, as (classes, a cell's features)."""
    return (cells @ factors[:, :, None])[:, :, 0]


def _first_order(cell_map: CellMap, point: Array, block: Block) -> tuple[float, Array]:
    cells = cell_map.features(block)
    loss, _, residuals = cell_map.fit(point, cells, block)
    return loss, _sum_over_rows(cells, residuals)


def _second_order(
    cell_map: CellMap, point: Array, block: Block
) -> tuple[float, Array, Array, Array]:
    cells = cell_map.features(block)
    loss, shares, residuals = cell_map.fit(point, cells, block)
    return loss, _sum_over_rows(cells, residuals), *_squares(cell_map, cells, shares, block)


def _level_sums(cell_map: CellMap, block: Block) -> tuple[Array, Array]:
    cells = cell_map.features(block)
    return _squares(cell_map, cells, cell_map.shares(None, cells, block), block)


def _squares(cell_map: CellMap, cells: Array, shares: Array, block: Block) -> tuple[Array, Array]:
    """Σ m Sₖ ψₖψₖᵀ for each class, and Σ m ḡḡᵀ."""
    weighted = cells * shares[:, None]
    means = cell_map.map.chain_rule(weighted)
    if block.mass is None:
        return weighted @ cells.swapaxes(1, 2), means @ means.T
    weighted *= block.mass
    return weighted @ cells.swapaxes(1, 2), (means * block.mass) @ means.T


def _root(cell_map: CellMap, point: Array | None, block: Block) -> Array:
    """By QR of the rows √(m Sₖ) (gₖ − ḡ)."""
    (n_classes, _), size = cell_map.map.shape, cell_map.map.size
    root, directions = np.zeros((size, size)), cell_map.map.change(np.eye(size))
    for part in map(block.take, slices(len(block), n_classes * size)):
        cells = cell_map.features(part)
        shares, gradients = cell_map.shares(point, cells, part), cells.swapaxes(1, 2) @ directions
        # From the likeliest class first, so that nothing cancels where its S is nearly 1.
        gradients -= gradients[shares.argmax(axis=0), np.arange(len(part))]
        gradients -= np.einsum("kn,knp->np", shares, gradients)
        gradients *= np.sqrt(shares if part.mass is None else shares * part.mass)[:, :, None]
        root = stack_roots(root, gradients.reshape(shares.size, size))
    return root


def _row_scores(cell_map: CellMap, point: Array, block: Block) -> Array:
    cells = cell_map.features(block)
    return cell_map.map.chain_rule(cells * cell_map.fit(point, cells, block).residuals[:, None])
