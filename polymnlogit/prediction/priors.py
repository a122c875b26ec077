"""Probabilities in a population with other class shares.

If only the shares change, from π to π′, and not how the variables are spread within each class,
then by Bayes' rule each probability is multiplied by π′ / π and each row is normalised again. That
holds in every family, and among the available classes of a choice.
"""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, rows_phrase
from polymnlogit.inference.fitted import Fitted
from polymnlogit.numerics.families.softmax import log_softmax

# Shares that were rounded to two digits may miss 1 by this much each.
_ROUNDING = 0.005


def prior_shift(fitted: Fitted, priors: Any) -> Array | None:
    """log(π′ / π) for the user's `priors`, or None without any."""
    if priors is None:
        return None
    outcome, old = fitted.info.outcome, fitted.class_shares
    if not isinstance(priors, Mapping | pd.Series):
        raise TypeError(
            f"priors is a {type(priors).__name__}; give a dict or a Series with the share of each "
            f"of {listing(outcome.classes)}"
        )
    new = np.full(len(old), np.nan)
    for label, share in priors.items():
        if not (isinstance(share, Real) and 0 <= float(share) <= 1):
            raise ValueError(f"priors gives {label!r} {share!r}; give a share between 0 and 1")
        new[outcome.position(label, "priors")] = share
    if len(priors) != len(new) or np.isnan(new).any():
        raise ValueError(f"priors must give one share for each of {listing(outcome.classes)}")
    if abs(new.sum() - 1) > min(_ROUNDING * len(new), 0.05) + 1e-12:
        raise ValueError(f"priors sum to {new.sum():.4g}; divide them by their sum")
    if unknown := outcome.index[(old == 0) & (new > 0)].tolist():
        raise ValueError(
            f"priors gives a share to {listing(unknown)}, which no training row has; give it 0"
        )
    with np.errstate(divide="ignore"):
        return np.log(new / np.where(old > 0, old, 1))


def under_priors(logs: Array, shift: Array) -> Array:
    """Log probabilities (rows, classes) in the new population."""
    shifted = logs + shift
    if count := int(np.isneginf(shifted).all(axis=1).sum()):
        raise ValueError(
            f"priors gives the share 0 to all the available classes of {rows_phrase(count)}; "
            "leave those rows out"
        )
    return log_softmax(shifted.T).T


def require_errors_under_priors(fitted: Fitted, shift: Array, unseen: str) -> None:
    """Refuse a fit for which `variance_of_shares` is not what known shares take from a variance."""
    design, validity = fitted.info.design, fitted.validity
    intercepts = sum(design.is_constant(slot.column) for slot in fitted.parameters.slots)
    needs = {
        "a multinomial or adjacent-category logit": fitted.family.is_softmax,
        "an intercept for each class": intercepts >= len(shift) - 1,
        "no ties or constraints": not fitted.structure.equalities,
        "the nonrobust covariance, without sampling weights": (
            validity.covariance.trusts_the_model and not validity.sampling_weights
        ),
        "one table, not imputations": not validity.pooled,
        "a fit without ridge or elastic net": not validity.shrunk_by or validity.approximate_tests,
        "shares above 0": np.isfinite(shift).all(),
        "unseen='raise' or 'nan'": unseen != "average",
    }
    if lacking := [need for need, is_met in needs.items() if not is_met]:
        raise NotImplementedError(
            f"standard errors under priors need {', and '.join(lacking)}; "
            "predict(priors=...) gives the probabilities alone"
        )


def variance_of_shares(fitted: Fitted, contrasts: Array) -> Array:
    """Σₖ cₖ² / nₖ: what the sample's class counts add to the variance of Σₖ cₖ log Pₖ.

    A logit's intercepts follow the logarithms of those counts one for one. Dividing by the
    sample's shares therefore takes this part of the variance away, whether the rows were drawn at
    random or by class, as in a case-control study.
    """
    return (1 / fitted.totals.class_totals) @ contrasts**2
