"""Effects on softmax probabilities in each row, and the gradients of their weighted sums.

With `log`, the effects are on log S. A gradient is (classes, classes, features): that of each
class's effect by the coefficients.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.softmax.loss import log_probabilities


@dataclass(frozen=True)
class EvaluationRows:
    """Rows at which effects are taken."""

    coefficients: Array  # (classes, features)
    features: Array  # (features, rows)
    offset: Array  # (classes, rows)
    weights: Array  # (rows,)
    log: bool

    def slope(self, moving: Array, rates: Array) -> tuple[Array, Array]:
        """The derivative when the features `moving` change at `rates`, and its gradient.

        With q' the exponents' rates, (log Sₖ)' = uₖ = q'ₖ − Σⱼ Sⱼ q'ⱼ and S'ₖ = Sₖ uₖ.
        """
        shares = np.exp(log_probabilities(self.coefficients @ self.features + self.offset))
        exponent_rates = self.coefficients[:, moving] @ rates
        relative = exponent_rates - (shares * exponent_rates).sum(axis=0)
        gradient = np.empty((len(shares), *self.coefficients.shape))
        for cls in range(len(shares)):
            weights = self.weights if self.log else self.weights * shares[cls]
            by_rates = _log_share_by_exponents(shares, cls) * weights
            by_exponents = -shares * relative * weights
            if not self.log:
                by_exponents += by_rates * relative[cls]
            gradient[cls] = by_exponents @ self.features.T
            gradient[cls][:, moving] += by_rates @ rates.T
        return relative if self.log else shares * relative, gradient

    def level(self, moving: Array, values: Array) -> tuple[Array, Array]:
        """The probabilities when the features `moving` have these values, and their gradient."""
        features = self.features.copy()
        features[moving] = values
        logs = log_probabilities(self.coefficients @ features + self.offset)
        shares = np.exp(logs)
        gradient = np.empty((len(shares), *self.coefficients.shape))
        for cls in range(len(shares)):
            weights = self.weights if self.log else self.weights * shares[cls]
            gradient[cls] = (_log_share_by_exponents(shares, cls) * weights) @ features.T
        return logs if self.log else shares, gradient


def _log_share_by_exponents(shares: Array, cls: int) -> Array:
    """∂ log Sₖ / ∂qⱼ = δⱼₖ − Sⱼ, with 1 − Sₖ summed from the others so that it keeps its digits."""
    derivatives = -shares
    derivatives[cls] = 0
    derivatives[cls] = -derivatives.sum(axis=0)
    return derivatives
