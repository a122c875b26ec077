"""Averages with their gradients, and the way from those to estimates with a covariance."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from statsmodels.tools.sm_exceptions import CollinearityWarning, ValueWarning

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import FINITE_PENALTIES, listing, warn
from polymnlogit.inference.derived import Derived, Linearised, delta_method
from polymnlogit.inference.fitted import Fitted
from polymnlogit.postestimation.limits import Reason
from polymnlogit.postestimation.row_sampling import RowSampling
from polymnlogit.postestimation.sampled_errors import Averaged, sampled_root
from polymnlogit.postestimation.samples import Sample

# The root of the joint covariance has a number for each estimate and parameter: 1 GB of them.
MOST_NUMBERS = 2**27
# Above this share of non-zero entries, a dense product is quicker than a sparse one.
_DENSE = 0.05


@dataclass(frozen=True)
class Averages:
    """Some quantities, for each group and class."""

    values: Array  # (groups, quantities, classes)
    gradients: sparse.csr_array  # of the flattened values, by the flattened coefficients
    reasons: Array  # like `values`: the sum of each `Reason` to withhold it

    @staticmethod
    def join(parts: Sequence[Averages], axis: int = 1) -> Averages:
        """More quantities for the same groups, or with `axis` 0 more groups."""
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(part.values.size for part in parts)])
        places = [
            start + np.arange(part.values.size).reshape(part.values.shape)
            for start, part in zip(starts, parts, strict=False)
        ]
        gradients = sparse.csr_array(sparse.vstack([part.gradients for part in parts]))
        return Averages(
            np.concatenate([part.values for part in parts], axis),
            gradients[np.concatenate(places, axis).ravel()],
            np.concatenate([part.reasons for part in parts], axis),
        )

    def take(self, quantities: Any) -> Averages:
        places = np.arange(self.values.size).reshape(self.values.shape)[:, quantities]
        gradients = self.gradients[places.ravel()]
        return Averages(self.values[:, quantities], gradients, self.reasons[:, quantities])

    def differences(self, after: Any, before: Any, unit: float = 1) -> Averages:
        """The quantities at the positions `after`, less those `before`, over `unit`."""
        high, low = self.take(after), self.take(before)
        gradients = (high.gradients - low.gradients) / unit
        return Averages((high.values - low.values) / unit, gradients, high.reasons | low.reasons)


def check_size(fitted: Fitted, count: int, remedy: str) -> None:
    """Refuse a table with too many rows for each class."""
    estimates = count * len(fitted.info.outcome.classes)
    most = MOST_NUMBERS // max(fitted.n_parameters, 128)
    if estimates > most:
        raise ValueError(
            f"that would be {estimates:,} estimates, and with {fitted.n_parameters:,} parameters "
            f"their joint covariance limits them to {most:,}. {remedy}"
        )


def derive(
    fitted: Fitted,
    sample: Sample,
    sample_of: Callable[[Fitted], Sample],
    averaged: Averaged,
    sampling: RowSampling,
) -> tuple[Derived, Array]:
    """The estimates class by class, and for each (group, quantity) the reasons to withhold some."""
    reasons = []

    def linearise(member: Fitted) -> Linearised:
        rows = sample if member is fitted else sample_of(member)
        if not rows.groups.equals(sample.groups):
            raise ValueError("over must make the same groups in every imputation; merge rare ones")
        averages = averaged.averages(member, rows)
        values = averages.values.reshape(-1, averages.values.shape[2])
        order = np.arange(values.size).reshape(values.shape).T.ravel()
        gradients = averages.gradients[order] @ member.parameters.working.matrix
        finite = np.isfinite(values.T.ravel() + gradients.sum(axis=1))
        why = averages.reasons.ravel()[order]
        why = np.where(finite | (why > 0), why, Reason.UNDEFINED)
        if not member.family.is_softmax:  # whose limits the averages have followed exactly
            why[member.estimate.unsettled(gradients)] |= Reason.SEPARATED
        reasons.append(why.reshape(values.T.shape))
        if gradients.nnz > _DENSE * np.prod(gradients.shape):
            gradients = gradients.toarray()
        linear = Linearised(values.T.ravel(), gradients, why > 0)
        if not sampling.sampled.any():
            return linear
        return linear._replace(root=sampled_root(member, rows, averaged, linear, sampling))

    derived = delta_method(fitted, linearise)
    derived = replace(derived, validity=sampling.validity(derived.validity))
    return derived, np.bitwise_or.reduce(np.concatenate(reasons))


_CAUSES = {
    Reason.UNDEFINED: (
        "the formula has no finite value or slope at some of the points, as log(x) and sqrt(x) "
        "have none at 0"
    ),
    Reason.OMITTED: (
        "the data do not identify it, as it would rest on an omitted column, such as that of a "
        "combination of levels without rows. Drop that term, or average within groups by over="
    ),
    Reason.UNAVAILABLE: "some class is available in none of the rows that have the variable",
    Reason.IMPOSSIBLE: (
        "it would rest on rows that cannot occur, such as two indicators of one variable that are "
        "both true. Make them one factor, or set the variable itself by margins(at=)"
    ),
}


def announce(names: Sequence[str], reasons: Array, noun: str) -> list[str]:
    """Warn of what is withheld, and give the notes on it. The fit has warned of separation."""
    notes = []
    for reason, cause in _CAUSES.items():
        if withheld := dict.fromkeys(itertools.compress(names, reasons & reason)):
            notes.append(f"No {noun} is given for {listing(withheld)}: {cause}.")
            warn(notes[-1], CollinearityWarning if reason is Reason.OMITTED else ValueWarning)
    if (reasons & Reason.SEPARATED).any():
        notes.append(
            f"Some {noun}s have no one limit, as they depend on how the coefficients diverge under "
            f"separation. Fit with {FINITE_PENALTIES} to estimate them."
        )
    return notes
