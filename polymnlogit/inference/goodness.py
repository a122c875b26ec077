"""How well a model fits its own rows: likelihoods and the table of predictions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.base import Family
from polymnlogit.numerics.families.softmax import Softmax
from polymnlogit.numerics.likelihood.choices import ChoiceLikelihood
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.linear import CoefficientMap
from polymnlogit.numerics.optimize.newton import minimize

LogProbabilities = Callable[[Block], Array]


def row_likelihoods(log_probabilities: LogProbabilities, block: Block) -> Array:
    """w Σ y log S for each row."""
    logs = log_probabilities(block)
    targets = block.targets(len(logs))
    return block.weighted((targets * np.where(targets > 0, logs, 0)).sum(axis=0))


def log_likelihood(rows: Rows[Block], log_probabilities: LogProbabilities) -> float:
    """Σ w Σ y log S."""
    return float(rows.map(partial(row_likelihoods, log_probabilities)).map_reduce(np.sum))


def confusion(rows: Rows[Block], log_probabilities: LogProbabilities) -> Array:
    """The total of w y by observed class (down) and most probable class (across)."""
    return rows.map_reduce(partial(_confusion, log_probabilities))


def _confusion(log_probabilities: LogProbabilities, block: Block) -> Array:
    logs = log_probabilities(block)
    predicted = logs.argmax(axis=0) == np.arange(len(logs))[:, None]
    return block.weighted(block.targets(len(logs))) @ predicted.T


def null_likelihood(family: Family, rows: Rows[Block] | None, class_totals: Array) -> float:
    """That of the model with intercepts alone. It needs the `rows` only if they have offsets."""
    if rows is None:
        return float(class_totals @ np.log(class_totals / class_totals.sum()))
    intercepts = CoefficientMap.intercepts(family.n_exponents)
    loss = Likelihood(family, rows.map(Block.constant_only).cache(), intercepts, constant=0)
    return -minimize(loss, loss.start()).derivatives.value


def null_likelihood_of_choices(rows: Rows[Block], class_totals: Array, intercepts: bool) -> float:
    """The same among the available classes. Without `intercepts` those are equally likely."""
    count, free = len(class_totals), np.arange(0)
    if intercepts:
        free = np.flatnonzero(class_totals)[1:]
        rows = rows.map(partial(_without_unchosen, class_totals > 0))
    matrix = sparse.csr_array(
        (np.ones(len(free)), (free, np.arange(len(free)))), (count, len(free))
    )
    null = CoefficientMap(matrix, np.zeros(count), (count, 1))
    loss = ChoiceLikelihood(Softmax(count), rows.map(Block.constant_only).cache(), null, n_common=1)
    return -(minimize(loss, loss.start()).derivatives.value if len(free) else loss.value(free))


def _without_unchosen(is_chosen: Array, block: Block) -> Block:
    """The intercept of a class that nobody chose goes to −∞."""
    available = np.ones(len(block), dtype=bool) if block.available is None else block.available
    return replace(block, available=available & is_chosen[:, None])


def residuals(log_probabilities: LogProbabilities, block: Block, *, pearson: bool) -> Array:
    """Observed shares less probabilities, (classes, rows). NaN for an unlabelled row."""
    logs = log_probabilities(block)
    targets, fitted, rest = block.targets(len(logs)), np.exp(logs), -np.expm1(logs)
    shares = targets / targets.sum(axis=0)
    response = np.where(shares == 1, rest, shares - fitted)
    if not pearson:
        return response
    trials = block.weighted(targets.sum(axis=0)) / (
        1 if block.frequencies is None else block.frequencies
    )
    return np.where(response == 0, 0, response / np.sqrt(fitted * rest / trials))
