"""The values of `cov_type=`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from polymnlogit.common.arguments import one_of
from polymnlogit.common.messages import listing
from polymnlogit.covariance.base import Covariance, Nonrobust
from polymnlogit.covariance.sandwich import HC0, HC1, Cluster

COVARIANCES: dict[str, Any] = {option.kind: option for option in (Nonrobust, HC0, HC1, Cluster)}


def read_covariance(
    cov_type: Any, cov_kwds: Mapping[str, Any] | None, *, robust: bool
) -> Covariance:
    """The covariance that the arguments of `fit` ask for. With `robust`, the default is HC0."""
    if cov_type is None:
        cov_type = HC0.kind if robust else Nonrobust.kind
    spelled = {kind.lower(): kind for kind in COVARIANCES}.get(str(cov_type).lower(), cov_type)
    chosen = COVARIANCES[one_of(spelled, "cov_type", COVARIANCES)]
    options = dict(cov_kwds or {})
    for key in sorted(options):
        if key not in _keywords(chosen):
            taken = [
                f"cov_type={kind!r} takes {listing(keys)}"
                for kind, c in COVARIANCES.items()
                if (keys := _keywords(c))
            ]
            raise ValueError(
                f"cov_kwds has {key!r}, which cov_type={spelled!r} does not take; "
                + "; ".join(taken)
            )
    return chosen(**options)


def _keywords(covariance: Any) -> list[str]:
    return [field.name for field in fields(covariance)]
