"""A binary probit, written as a user would add a family: P(second class) = Φ(q₁ − q₀)."""

import numpy as np
from scipy.special import log_ndtr
from scipy.stats import norm

from polymnlogit.models.convex import ConvexModel
from polymnlogit.models.saving import saved_as
from polymnlogit.numerics.families.base import Family, with_first_exponent

SIGNS = np.array([[-1.0], [1.0]])


def signed_index(exponents):
    """z, such that each class has the probability Φ(z), as (classes, rows)."""
    return SIGNS * (exponents[1] - exponents[0])


def mills_ratio(z):
    """φ(z) / Φ(z), the slope of log Φ."""
    return np.exp(norm.logpdf(z) - log_ndtr(z))


class ProbitFamily(Family):
    def log_probabilities(self, exponents):
        return log_ndtr(signed_index(exponents))

    def jacobian(self, exponents):
        slopes = SIGNS * mills_ratio(signed_index(exponents))
        return with_first_exponent(slopes[:, None], axis=1)

    def jacobian_rate(self, exponents, rates):
        z = signed_index(exponents)
        ratio = mills_ratio(z)
        changes = -ratio * (z + ratio) * (rates[1] - rates[0])
        return with_first_exponent(changes[:, None], axis=1)

    def recession_constraints(self, block):
        """Φ rises from 0 to 1 as the logistic does, so the same directions separate."""
        return block


@saved_as("ToyProbit")
class Probit(ConvexModel):
    @property
    def _family(self):
        return ProbitFamily(n_classes=2, n_exponents=2)
