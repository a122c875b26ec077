"""Any spline's columns and their derivatives, by differences on a grid that follows its knots."""

from __future__ import annotations

import ast
import copy
from functools import reduce
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.formula.evaluation import Scope, called, column_code, columns_in, syntax

_OURS, _PATSYS = ("_spline_basis", "_natural_basis"), ("cr", "cc", "bs")
# By the number of variables: the share of its size by which a column may change between nodes.
_RESOLUTION = {1: 0.02, 2: 0.2}
_COARSEST = 0.6
# Knots closer than 2 to the minus this power of the range are not told apart.
_MOST_HALVINGS = 18


class Grid(NamedTuple):
    """The last axes are the spline's columns. Each variable's range is mapped to [−1, 1]."""

    weights: Array  # of the nodes; they sum to one
    values: Array
    slopes: Array  # whose sum of squares is the mean squared gradient
    bends: Array  # likewise for all the second derivatives


def _marginals(node: Any) -> list[tuple[ast.Call, int]]:
    """The calls of one variable that make up a spline, each with the place of its argument."""
    if called(node) in _OURS:
        return [(node, 0)]
    if called(node) != "_stateful":
        return []
    name = ast.unparse(node.args[0]).rpartition(".")[2]
    if name != "te":
        return [(node, 2)] if name in _PATSYS else []
    found = [_marginals(arg) for arg in node.args[2:] if columns_in(ast.unparse(arg))]
    return sum(found, []) if all(found) else []


def spline_arguments(code: str) -> list[ast.expr]:
    """The variables of a spline's code. There are none if the code is no spline."""
    return [call.args[place] for call, place in _marginals(syntax(code))]


def spline_grid(scope: Scope, code: str, ranges: Array) -> Grid:
    """`ranges` holds the least and greatest value of each of the `spline_arguments`."""
    tree = copy.deepcopy(syntax(code))
    marginals = _marginals(tree)
    for at, (call, place) in enumerate(marginals):
        call.args[place] = syntax(column_code(str(at)))

    def columns(node: ast.expr, units: dict[int, Array]) -> Array:
        frame = pd.DataFrame(
            {str(at): np.interp(u, [-1, 1], ranges[at]) for at, u in units.items()}
        )
        return np.asarray(scope.evaluate(ast.unparse(node), frame), float).reshape(len(frame), -1)

    nodes, resolution = [], _RESOLUTION.get(len(marginals), _COARSEST)
    for at, (call, _) in enumerate(marginals):
        units = np.linspace(-1, 1, 9)
        for _ in range(_MOST_HALVINGS):
            table = columns(call, {at: units})
            wide = (
                np.abs(np.diff(table, axis=0)) > resolution * np.ptp(table, axis=0) + 1e-12
            ).any(1)
            if not wide.any():
                break
            units = np.union1d(units, _middles(units)[wide])
        nodes.append(units)
    mesh = np.meshgrid(*nodes, indexing="ij")
    values = columns(tree, {at: units.ravel() for at, units in enumerate(mesh)})
    table, every = values.reshape(*mesh[0].shape, -1), range(len(nodes))
    weights = reduce(np.multiply.outer, map(_widths, nodes)).ravel()
    slopes = [_derivative(table, nodes, (a,)) for a in every]
    pairs = combinations_with_replacement(every, 2)
    bends = [_derivative(table, nodes, pair) * np.sqrt(len(set(pair))) for pair in pairs]
    return Grid(weights, values, np.vstack(slopes), np.vstack(bends))


def _middles(nodes: Array) -> Array:
    return (nodes[1:] + nodes[:-1]) / 2


def _widths(nodes: Array) -> Array:
    """The share of [−1, 1] that is nearest to each node."""
    return np.diff([-1, *_middles(nodes), 1]) / 2


def _derivative(table: Array, nodes: list[Array], by: tuple[int, ...]) -> Array:
    """Divided differences by these variables in turn, times the roots of their weights."""
    nodes = list(nodes)
    for axis in by:
        steps = np.diff(nodes[axis]).reshape(-1, *[1] * (table.ndim - 1 - axis))
        table, nodes[axis] = np.diff(table, axis=axis) / steps, _middles(nodes[axis])
    weights = reduce(np.multiply.outer, map(_widths, nodes)).ravel()
    return table.reshape(len(weights), -1) * np.sqrt(weights)[:, None]
