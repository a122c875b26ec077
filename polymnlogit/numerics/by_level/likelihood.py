"""A likelihood whose Hessian is an `Arrowhead`, for a model with one large factor."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.arrowhead import Arrowhead, Partition, feature_arrowhead
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.curvature import Curvature, MultinomialCurvature
from polymnlogit.numerics.families.base import Family
from polymnlogit.numerics.information import by_class, in_stretches
from polymnlogit.numerics.likelihood.likelihood import Likelihood, terms_of
from polymnlogit.numerics.optimize.objective import Derivatives
from polymnlogit.numerics.quadratic import QuadraticTerm


@dataclass(frozen=True, eq=False, kw_only=True)
class LikelihoodByLevel(Likelihood):
    """A penalty on it must be sparse, and have no row that joins two levels."""

    features: Partition

    @staticmethod
    def of(loss: Likelihood, features: Partition) -> LikelihoodByLevel:
        """The same function, given which `features` belong to which level."""
        same = {field.name: getattr(loss, field.name) for field in fields(Likelihood)}
        same["known_totals"] = loss.totals
        return LikelihoodByLevel(**same, features=features)

    @cached_property
    def partition(self) -> Partition:
        """Which parameters belong to which level."""
        coefficients = self.features.repeated(self.coefficient_map.shape[0])
        return coefficients.of_columns(self.coefficient_map.matrix)

    def derivatives(self, point: Array) -> Derivatives:
        coefficients = self.coefficient_map.coefficients(point)
        work = partial(_second_order_sums, self.family, coefficients, self.features.columns)
        loss, gradient, sums = self.rows.map_reduce(work)
        return Derivatives(loss, self.coefficient_map.chain_rule(gradient), self._from_sums(sums))

    def penalty_hessian(self, term: QuadraticTerm) -> Arrowhead:
        return Arrowhead.of(self.partition, term.hessian)

    @property
    def hessian_cost(self) -> float:
        return 4 + self.coefficient_map.shape[0] / 2

    @cached_property
    def metric(self) -> Arrowhead:
        return self.gram(partial(_all_cells, self.coefficient_map.shape[0]))

    def gram(self, cells: Callable[[Block], Array]) -> Arrowhead:
        """A softmax's information with a probability of 1/K in the chosen `cells`, else 0."""
        return self._from_sums(self.rows.map_reduce(partial(_gram, cells, self.features.columns)))

    def _from_sums(self, sums: Array) -> Arrowhead:
        n_exponents, n_features = self.coefficient_map.shape
        blocks = by_class(sums.reshape(len(sums), n_features, -1), n_exponents)
        information = feature_arrowhead(self.features, blocks)
        return information.chain_rule(self.coefficient_map.matrix, self.partition)


def _pair_sums(columns: Array, block: Block, curvature: Curvature) -> Array:
    def sums_of(rows: slice, weights: Array) -> Array:
        part = block if weights.shape[1] == len(block) else block.take(rows)
        return part.features.products(weights, columns)

    return in_stretches(sums_of, curvature, len(columns) * (columns.max() + 1))


def _second_order_sums(
    family: Family, coefficients: Array, columns: Array, block: Block
) -> tuple[float, Array, Array]:
    rows, loss, residuals, curvature = terms_of(family, coefficients, block)
    return loss, rows.gradient(residuals), _pair_sums(columns, rows, curvature())


def _all_cells(n_classes: int, block: Block) -> Array:
    return np.ones((n_classes, len(block)))


def _gram(cells: Callable[[Block], Array], columns: Array, block: Block) -> Array:
    chosen = cells(block)
    return _pair_sums(columns, block, MultinomialCurvature(chosen / len(chosen), block.mass))
