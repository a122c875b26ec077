"""The softmax loss with its Hessian as an `Arrowhead`, for a model with one large factor."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.arrowhead import Arrowhead, Partition, feature_arrowhead
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.information import by_class, in_stretches
from polymnlogit.numerics.likelihood.likelihood import Softmax, fit_block
from polymnlogit.numerics.likelihood.penalised import QuadraticTerm
from polymnlogit.numerics.optimize.steps import Derivatives


class ArrowSoftmax(Softmax):
    """`loss`, plus any `term`, whose matrix is sparse and has no row that joins two levels."""

    def __init__(
        self, loss: Softmax, features: Partition, term: QuadraticTerm | None = None
    ) -> None:
        super().__init__(loss.rows, loss.coefficient_map, totals=loss.totals, levels=loss.levels)
        self.features, self.term, self.penalised = features, term, term is not None
        coefficients = features.repeated(self.coefficient_map.shape[0])
        self.partition = coefficients.of_columns(self.coefficient_map.matrix)

    def penalty(self, point: Array) -> tuple[float, Array]:
        return super().penalty(point) if self.term is None else self.term.value_and_gradient(point)

    def derivatives(self, point: Array) -> Derivatives:
        work = partial(_expansion, self.coefficient_map.coefficients(point), self.features.columns)
        loss, gradient, sums = self.rows.map_reduce(work)
        hessian = self._with_penalty(self._from_sums(sums))
        return Derivatives(*self.with_penalty(point, loss, gradient), hessian)

    @cached_property
    def metric(self) -> Arrowhead:
        return self._with_penalty(self.gram(partial(_all_cells, self.coefficient_map.shape[0])))

    def gram(self, cells: Callable[[Block], Array]) -> Arrowhead:
        """The information with a probability of 1/K in the chosen `cells`, and 0 in others."""
        return self._from_sums(self.rows.map_reduce(partial(_gram, cells, self.features.columns)))

    def _from_sums(self, sums: Array) -> Arrowhead:
        n_classes, n_features = self.coefficient_map.shape
        blocks = by_class(sums.reshape(len(sums), n_features, -1), n_classes)
        information = feature_arrowhead(self.features, blocks)
        return information.chain_rule(self.coefficient_map.matrix, self.partition)

    @cached_property
    def _penalty_hessian(self) -> Arrowhead:
        assert self.term is not None
        return Arrowhead.of(self.partition, self.term.matrix.T @ self.term.matrix)

    def _with_penalty(self, information: Arrowhead) -> Arrowhead:
        return information if self.term is None else information.plus(self._penalty_hessian)


def _pair_sums(columns: Array, block: Block, probabilities: Array) -> Array:
    def sums_of(rows: slice, weights: Array) -> Array:
        part = block if weights.shape[1] == len(block) else block.take(rows)
        return part.features.products(weights, columns)

    return in_stretches(sums_of, probabilities, block.mass, len(columns) * (columns.max() + 1))


def _expansion(coefficients: Array, columns: Array, block: Block) -> tuple[float, Array, Array]:
    loss, probabilities, residuals = fit_block(coefficients, block)
    return loss, block.gradient(residuals), _pair_sums(columns, block, probabilities)


def _all_cells(n_classes: int, block: Block) -> Array:
    return np.ones((n_classes, len(block)))


def _gram(cells: Callable[[Block], Array], columns: Array, block: Block) -> Array:
    chosen = cells(block)
    return _pair_sums(columns, block, chosen / len(chosen))
