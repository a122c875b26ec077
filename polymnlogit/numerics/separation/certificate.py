"""A proof that the estimate exists, from the gradient and Hessian at any point.

Suppose that d is a direction of recession with dᵀHd = 1. In each cell let u ≥ 0 be how far the
class falls behind the row's observed classes along d, and s = w m S. Then Σ s u = −gᵀd ≤ λ, the
root of the decrement, and 1 = dᵀHd ≤ Σ s u². A cell's u is at most its leverage ‖a‖ in the norm
of H⁻¹. So for any L, 1 ≤ L λ + Σ s ‖a‖² over the cells with ‖a‖ > L. If that fails, no d exists.

In another family u is how far a row moves in one of its `recession_constraints`, and s is the slope
of the loss there. If dᵀHd ≤ C Σ s u² for some C, and L bounds every leverage, then 1 ≤ C L λ.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from polymnlogit.common.arrays import EPS, Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.base import Family
from polymnlogit.numerics.families.cells import anchors
from polymnlogit.numerics.families.softmax import fit_block, log_softmax
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.likelihood.penalised import Criterion
from polymnlogit.numerics.linear import condition, inverse_root, slices
from polymnlogit.numerics.optimize.objective import Derivatives

# Rounding moves a gradient's entry by less than this share of the sum of its terms' sizes: in
# BLAS, whose errors pile up over repeated rows, and in pairwise sums.
_BLAS_ROUNDING, _PAIRWISE_ROUNDING = 1000 * EPS, 4 * EPS
# Each of the two terms must stay below this, which leaves half for the error in H.
_SHARE = 0.25
# Beyond this the smallest singular value of the root may be rounding alone.
_WORST_CONDITION = 1e12


def certified(criterion: Criterion, point: Array, here: Derivatives) -> bool:
    """Whether the proof above holds, with any penalty, at this point."""
    objective = criterion.likelihood
    if not objective.size:
        return True
    if not condition(here.hessian.root) < _WORST_CONDITION:
        return False
    inverse = inverse_root(here.hessian.root)
    slope = float(np.linalg.norm(here.gradient @ inverse))

    # Bounds on the features settle most fits without another pass.
    if bounds_suffice(objective, point, objective.reach(inverse), slope):
        return True
    if not objective.family.is_softmax:
        return False

    whitening = objective.coefficient_map.change(inverse)  # (classes, features, parameters)
    lengths = np.linalg.norm(whitening, axis=2)
    coefficients = objective.coefficient_map.coefficients(point)
    gradient, sizes = objective.rows.map_reduce(partial(_careful_gradient, coefficients))
    gradient = (
        objective.coefficient_map.chain_rule(gradient.astype(float)) + criterion.penalty(point)[1]
    )
    slope = float(np.linalg.norm(gradient @ inverse))
    limit = _SHARE / (slope + _PAIRWISE_ROUNDING * float((sizes * lengths).sum()) + 1e-300)
    work = partial(_high_leverage, coefficients, whitening, lengths, limit)
    return bool(objective.rows.map_reduce(work) < _SHARE)


def bounds_suffice(loss: Likelihood, point: Array, reach: Array, slope: float) -> bool:
    """Whether the proof holds with L above every leverage. `reach` bounds each exponent's part."""
    bound = 1.0
    if not loss.family.is_softmax:
        work = partial(_curvature_bound, loss.family, loss.coefficient_map.coefficients(point))
        bound = loss.rows.map_reduce(work, np.maximum)
    # C bounds a row's residuals too, and so the rounding in the gradient.
    rounding = _BLAS_ROUNDING * bound * loss.mass * reach.sum()
    return bool(2 * bound * reach.max() * (slope + rounding) < _SHARE)


def _curvature_bound(family: Family, coefficients: Array, block: Block) -> float:
    return family.curvature_bound(family.exponents(coefficients, block), block)


def _careful_gradient(coefficients: Array, block: Block) -> tuple[Array, Array]:
    """The gradient by pairwise sums, and the sums of its terms' sizes."""
    residuals = fit_block(coefficients, block).residuals
    gradient = np.array([(block.dense() * row).sum(axis=1) for row in residuals], np.longdouble)
    if block.outcome.ndim == 2:  # m S − y is rounded relative to y in all but the anchor's class
        others = np.arange(len(residuals))[:, None] != anchors(block)
        residuals = np.abs(residuals) + block.weighted((block.outcome * others).sum(axis=0))
    return gradient, np.abs(residuals) @ np.abs(block.dense()).T


def _high_leverage(
    coefficients: Array, whitening: Array, lengths: Array, limit: float, block: Block
) -> float:
    """Σ s ‖a‖² over the cells whose leverage ‖a‖ exceeds the limit."""
    block = block.take(np.flatnonzero(2 * block.term_sizes(lengths).max(axis=0) > limit))
    n_classes, _, size = whitening.shape
    total = 0.0
    for part in map(block.take, slices(len(block), n_classes * size)):
        # A far row's exponents may have been rounded otherwise for H, so s is its upper bound.
        slack = 8 * EPS * part.term_sizes(coefficients)
        slack += slack[anchors(part), np.arange(len(part))]
        shares = np.exp(np.minimum(log_softmax(part.exponents(coefficients)) + slack, 0))
        shares *= 1 if part.mass is None else part.mass
        whitened = part.changes(whitening)
        whitened -= whitened[anchors(part), np.arange(len(part))]
        squares = np.einsum("knp,knp->kn", whitened, whitened)
        total += float((shares * squares)[(squares > limit * limit) & (shares > 0)].sum())
    return total
