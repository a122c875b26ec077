"""A family's loss on some rows, as a function of the free parameters θ."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from scipy.sparse.linalg import lsqr

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import LocalRows, Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.base import Family, RowTerms
from polymnlogit.numerics.families.softmax import Softmax
from polymnlogit.numerics.hessian import FINAL_CONDITION, FactoredHessian, SummedHessian
from polymnlogit.numerics.information import Moments, assemble, information_root
from polymnlogit.numerics.levels import Levels
from polymnlogit.numerics.linear import (
    CoefficientMap,
    cholesky_root,
    require_dense,
    stack_roots,
    triangular_root,
)
from polymnlogit.numerics.optimize.nonconvex import IndefiniteHessian
from polymnlogit.numerics.optimize.objective import Derivatives
from polymnlogit.numerics.quadratic import QuadraticTerm
from polymnlogit.numerics.totals import Totals, block_totals


@dataclass(frozen=True, eq=False)
class Likelihood:
    """θ gives the features' coefficients, those give the exponents, and the family gives the loss.

    `on_rows` and `with_map` give the same likelihood on other rows or in other parameters. The
    fields after `coefficient_map` describe the features, and are optional.
    """

    family: Family
    rows: Rows[Block]
    coefficient_map: CoefficientMap
    moments: Moments | None = None  # to get the Hessian from sums of fewer products
    levels: Levels | None = None  # to count empty cells, and to eliminate a large factor
    constant: int | None = None  # the position of the feature 1, where `Family.start` goes
    known_totals: Totals | None = None

    secants: ClassVar[int] = 0  # the Hessian is exact, so Newton's method need not correct it
    is_penalised: ClassVar[bool] = False

    @property
    def likelihood(self) -> Likelihood:
        """Itself, as that of a `Penalised` is what the penalty wraps."""
        return self

    @cached_property
    def totals(self) -> Totals:
        return self.known_totals or self.rows.map_reduce(
            partial(block_totals, self.family.n_classes)
        )

    @property
    def size(self) -> int:
        return self.coefficient_map.size

    @cached_property
    def mass(self) -> float:
        return float(self.totals.class_totals.sum())

    def start(self) -> Array:
        """The θ that comes nearest to the family's start."""
        exponents = self.family.start(self.totals.class_totals)
        if not exponents.any() or self.constant is None or not self.size:
            return np.zeros(self.size)
        wanted = np.zeros(self.coefficient_map.shape)
        wanted[:, self.constant] = exponents
        excess = wanted.ravel() - self.coefficient_map.shift
        return lsqr(self.coefficient_map.matrix, excess, atol=1e-12, btol=1e-12)[0]

    def on_rows(self, rows: Rows[Block], share: float = 1.0) -> Likelihood:
        """The same function on other rows. A penalty needs to know what `share` of all they are."""
        return replace(self, rows=rows, known_totals=None)

    def with_map(self, coefficient_map: CoefficientMap) -> Likelihood:
        """The same rows' loss as a function of other parameters."""
        return replace(self, coefficient_map=coefficient_map, known_totals=self.totals)

    def reweighted(self, factors: Array) -> Likelihood:
        """With each row's weight times its factor, or each count's if they are (classes, rows).

        The rows must be local.
        """
        blocks, kept = self.rows.collect(), []
        parts = np.split(factors * 1.0, np.cumsum([len(block) for block in blocks])[:-1], axis=-1)
        for block, part in zip(blocks, parts, strict=True):
            if part.ndim == 2:
                block = replace(block, outcome=block.outcome * part)
                part = block.outcome.sum(axis=0)
            elif not np.isin(part, (0, 1)).all():
                block = replace(block, weights=block.weighted(part))
            if part.any():
                kept.append(block.take(np.flatnonzero(part)))
        return self.on_rows(LocalRows(kept))

    @cached_property
    def recession_problem(self) -> Likelihood:
        """The softmax likelihood that has the same directions of recession."""
        if self.family.is_softmax:
            return self
        rows = self.rows.map(self.family.recession_constraints).cache()
        softmax = Softmax(self.family.n_exponents)
        return Likelihood(softmax, rows, self.coefficient_map, self.moments, self.levels)

    def penalty(self, point: Array) -> tuple[float, Array]:
        """There is none. `Penalised` gives its value and gradient."""
        return 0.0, np.zeros(self.size)

    def value(self, point: Array) -> float:
        return self.value_at(self.coefficient_map.coefficients(point))

    def value_at(self, coefficients: Array) -> float:
        """The loss at any coefficients of the features, (exponents, features)."""
        return self.rows.map_reduce(partial(_loss, self.family, coefficients))

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        work = partial(_loss_and_gradient, self.family, self.coefficient_map.coefficients(point))
        loss, gradient = self.rows.map_reduce(work)
        return loss, self.coefficient_map.chain_rule(gradient)

    def quick_value_and_gradient(self, point: Array) -> tuple[float, Array]:
        """The same, by any short cut of the family's that may cost a few digits."""
        coefficient_map = self.coefficient_map
        coefficients, varying = coefficient_map.coefficients(point), coefficient_map.varying
        sums = self.family.quick_sums(self.rows, coefficients, self.totals, varying)
        if sums is None:
            return self.value_and_gradient(point)
        loss, gradient = sums
        return loss, coefficient_map.chain_rule(gradient)

    def derivatives(self, point: Array) -> Derivatives:
        """Compute the loss, its gradient and its Hessian by θ, in one pass over the rows.

        A row has the features φ, and the derivatives r and W of its loss by the exponents. With
        the coefficient map's matrix D, the gradient is Dᵀ Σ r ⊗ φ and the Hessian Dᵀ (Σ W ⊗ φφᵀ) D.
        """
        self._require_dense()
        coefficients = self.coefficient_map.coefficients(point)
        loss, gradient, information = expansion(self.family, self.rows, coefficients, self.moments)
        gradient = self.coefficient_map.chain_rule(gradient)
        matrix = self.coefficient_map.chain_rule_twice(information)
        if not self.family.is_convex:
            return Derivatives(loss, gradient, IndefiniteHessian(matrix, self.squared_change))
        sizes, root_by_qr = self._rounding_sizes(information), partial(self._root_by_qr, point)
        return Derivatives(loss, gradient, SummedHessian(matrix, sizes, root_by_qr))

    def penalty_hessian(self, term: QuadraticTerm) -> Any:
        """A penalty in the form that this likelihood's Hessians can be `penalised` with."""
        return term

    @property
    def hessian_cost(self) -> float:
        """Roughly, in passes for the gradient."""
        n_exponents, n_features = self.coefficient_map.shape
        return 4 + (n_exponents / 2 if self.moments else n_exponents * n_features / 16)

    @cached_property
    def metric(self) -> Any:
        """A softmax's information at equal probabilities, which no change of basis alters."""
        self._require_dense()
        count = self.coefficient_map.shape[0]
        centring = (np.eye(count) - 1 / count) / np.sqrt(count)
        features = cholesky_root(self.features_gram, FINAL_CONDITION)
        if features is None:
            features = self.rows.map_reduce(_features_root, stack_roots)
        rows = np.kron(centring, features) @ self.coefficient_map.matrix
        return FactoredHessian(triangular_root(rows))

    @cached_property
    def features_gram(self) -> Array:
        """Σ m φφᵀ, for each row's mass m and features φ."""
        return self.rows.map_reduce(_features_gram)

    @cached_property
    def squared_change(self) -> Array:
        """Σ m ‖change of the exponents‖², as a quadratic form in a step of θ."""
        each_exponent = np.kron(np.eye(self.coefficient_map.shape[0]), self.features_gram)
        return self.coefficient_map.chain_rule_twice(each_exponent)

    def reach(self, directions: Array) -> Array:
        """For each exponent, a bound on how far a unit combination of directions moves it."""
        lengths = np.linalg.norm(self.coefficient_map.change(directions), axis=2)
        return lengths @ self.totals.largest

    def scores(self, point: Array) -> Callable[[Block], Any]:
        """The function of a block that gives each row's gradient by θ, as (parameters, rows).

        That is sparse if the features are. The function holds no rows, so it can go to workers.
        """
        return partial(_row_scores, self.family, self.coefficient_map, point)

    def _require_dense(self) -> None:
        remedy = (
            "Beyond it, a model with one large factor can be fitted without a penalty, or with "
            "penalty='smooth' and shrink= that factor, and has Wald tests and intervals"
        )
        require_dense(max(self.size, self.coefficient_map.shape[1]), "this", remedy)

    def _rounding_sizes(self, information: Array) -> Array:
        """What the rounding errors on the Hessian's diagonal are relative to."""
        diagonal = np.diag(information).reshape(self.coefficient_map.shape)
        if self.moments is not None:  # moments are rounded relative to the constant's sum
            diagonal = np.maximum(diagonal, diagonal[:, :1])
        return self.coefficient_map.absolute_transposed @ diagonal.ravel()

    def _root_by_qr(self, point: Array) -> Array:
        work = partial(_root, self.family, self.coefficient_map, point)
        return self.rows.map_reduce(work, stack_roots)


def expansion(
    family: Family, rows: Rows[Block], coefficients: Array, moments: Moments | None = None
) -> tuple[float, Array, Array]:
    """The loss, its gradient and its Hessian, by the features' coefficients."""
    loss, gradient, sums = rows.map_reduce(
        partial(_second_order_sums, family, coefficients, moments)
    )
    return loss, gradient, assemble(sums, coefficients.shape, moments)


def terms_of(family: Family, coefficients: Array, block: Block) -> RowTerms:
    """The family's loss and derivatives on one block."""
    return family.terms(family.exponents(coefficients, block), block)


def _loss(family: Family, coefficients: Array, block: Block) -> float:
    return family.loss(family.exponents(coefficients, block), block)


def _loss_and_gradient(family: Family, coefficients: Array, block: Block) -> tuple[float, Array]:
    terms = terms_of(family, coefficients, block)
    return terms.loss, terms.rows.gradient(terms.residuals)


def _second_order_sums(
    family: Family, coefficients: Array, moments: Moments | None, block: Block
) -> tuple[float, Array, Array]:
    rows, loss, residuals, curvature = terms_of(family, coefficients, block)
    return loss, rows.gradient(residuals), rows.information(curvature(), moments)


def _root(family: Family, coefficient_map: CoefficientMap, point: Array, block: Block) -> Array:
    terms = terms_of(family, coefficient_map.coefficients(point), block)
    return information_root(terms.rows.dense(), terms.curvature(), coefficient_map)


def _row_scores(family: Family, coefficient_map: CoefficientMap, point: Array, block: Block) -> Any:
    exponents = family.exponents(coefficient_map.coefficients(point), block)
    residuals = family.residuals(exponents, block)
    if block.is_sparse:
        return (block.sparse_row_gradients(residuals) @ coefficient_map.matrix).T
    return coefficient_map.chain_rule(block.row_gradients(residuals))


def _features_gram(block: Block) -> Array:
    return block.features.products(
        np.ones((1, len(block))) if block.mass is None else block.mass[None]
    )[0]


def _features_root(block: Block) -> Array:
    return triangular_root((block.dense() * np.sqrt(1 if block.mass is None else block.mass)).T)
