"""Firth's penalised loss: the loss less ½ log det(information), which is Jeffreys' prior."""

from __future__ import annotations

from functools import partial

import numpy as np

from polymnlogit.numerics.blocks import Array, Block
from polymnlogit.numerics.linear import inverse_root, slices
from polymnlogit.numerics.softmax import Softmax, fit_block
from polymnlogit.numerics.steps import Derivatives

# The information stands in for the penalised Hessian, and this many secants make up the rest.
MEMORY = 30


class Firth:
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

    def slope(self, point: Array) -> tuple[float, Array]:
        here = self.derivatives(point)
        return here.value, here.gradient

    def derivatives(self, point: Array) -> Derivatives:
        """The root is that of the unpenalised information."""
        value, here = self._penalised(point)
        linear = self._plain.linear
        whitening = linear.change(inverse_root(here.root))
        work = partial(_adjustment, linear.coefficients(point), whitening)
        return Derivatives(
            value, here.gradient - linear.pull(self._plain.rows.map_reduce(work)), here.root
        )


def _adjustment(coefficients: Array, whitening: Array, block: Block) -> Array:
    """The penalty's gradient, Σ ½ w m Sₖ (hₖ − Σⱼ Sⱼ hⱼ) φ, with hₖ the variance of log Sₖ."""
    total = np.zeros_like(coefficients)
    for part in map(block.take, slices(len(block), len(whitening) * whitening.shape[2])):
        probabilities = fit_block(coefficients, part)[1]
        whitened = part.features.T @ whitening
        whitened -= np.einsum("kn,knp->np", probabilities, whitened)
        shares = probabilities * np.einsum("knp,knp->kn", whitened, whitened)
        shares -= probabilities * shares.sum(axis=0)
        total += (shares if part.mass is None else shares * part.mass) @ part.features.T / 2
    return total
