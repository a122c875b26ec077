"""Firth's penalised loss: the loss less ½ log det(information), which is Jeffreys' prior."""

from __future__ import annotations

from functools import partial

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.linear import inverse_root, slices
from polymnlogit.numerics.optimize.steps import Derivatives
from polymnlogit.numerics.softmax.loss import Softmax, fit_block


class FirthLoss:
    """The penalised loss as a function of θ."""

    # The information stands in for the penalised Hessian, and this many secants make up the rest.
    secants = 30

    def __init__(self, plain: Softmax) -> None:
        self._plain = plain
        self.mass, self.size = plain.mass, plain.size

    @property
    def metric(self) -> Array:
        return self._plain.metric

    def _penalised(self, point: Array) -> tuple[float, Derivatives]:
        here = self._plain.refined(point, self._plain.derivatives(point))
        return here.value - float(np.log(np.abs(np.diag(here.root))).sum()), here

    def value(self, point: Array) -> float:
        return self._penalised(point)[0]

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        here = self.derivatives(point)
        return here.value, here.gradient

    def derivatives(self, point: Array) -> Derivatives:
        """The root is that of the unpenalised information."""
        value, here = self._penalised(point)
        coefficient_map = self._plain.coefficient_map
        whitening = coefficient_map.change(inverse_root(here.root))
        work = partial(_adjustment, coefficient_map.coefficients(point), whitening)
        return Derivatives(
            value,
            here.gradient - coefficient_map.chain_rule(self._plain.rows.map_reduce(work)),
            here.root,
        )


def _adjustment(coefficients: Array, whitening: Array, block: Block) -> Array:
    """The penalty's gradient, Σ ½ w m Sₖ (hₖ − Σⱼ Sⱼ hⱼ) φ, with hₖ the variance of log Sₖ."""
    total = np.zeros_like(coefficients)
    for part in map(block.take, slices(len(block), len(whitening) * whitening.shape[2])):
        probabilities = fit_block(coefficients, part).probabilities
        whitened = part.changes(whitening)
        whitened -= np.einsum("kn,knp->np", probabilities, whitened)
        shares = probabilities * np.einsum("knp,knp->kn", whitened, whitened)
        shares -= probabilities * shares.sum(axis=0)
        total += part.gradient(shares if part.mass is None else shares * part.mass) / 2
    return total
