"""What goes wrong when each of a large factor's levels has a coefficient, and only a few rows.

Each level then adds an error of the order of one over its rows. Those errors do not average out as
the levels grow in number, while the standard errors fall. This is the incidental-parameter problem
of Neyman and Scott (1948). The approximations here serve only to decide on warnings.
"""

from __future__ import annotations

import math

from polymnlogit.common.arrays import Array

# A χ² statistic whose mean is too large by this many standard deviations rejects 8% of the time.
_NOTICEABLE_EXCESS = 0.25


def many_levels_doubt(restrictions: int, individuals: float, class_shares: Array) -> str | None:
    """Why a test of so many restrictions does not follow χ².

    By Williams's correction for a table of levels by K classes with the shares p, the mean of the
    likelihood ratio exceeds its q degrees of freedom by q² (Σ 1/p − 1) / (6 n (K − 1)²).
    """
    shares = class_shares[class_shares > 0]
    excess = restrictions**2 * ((1 / shares).sum() - 1) / (6 * individuals * (len(shares) - 1) ** 2)
    if excess <= _NOTICEABLE_EXCESS * math.sqrt(2 * restrictions):
        return None
    return (
        f"the levels have too few rows for a test of {restrictions:,} restrictions, so its p value "
        "may be far too small or too large. Test the factor in a fit with penalty='smooth' that "
        "has it in shrink"
    )
