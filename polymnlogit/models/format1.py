"""How the records of format 1 become today's. Fields go by their stored names."""

from __future__ import annotations

from typing import Any

from polymnlogit.covariance.base import CovarianceInfo
from polymnlogit.covariance.sandwich import cluster_info
from polymnlogit.models.penalties import read_penalty
from polymnlogit.storage.codec import Upgrades

Fields = dict[str, Any]


def _with_covariance(fields: Fields) -> Fields:
    kind, n_groups = fields.pop("cov_type"), fields.pop("n_groups", None)
    covariance = CovarianceInfo(kind, kind) if n_groups is None else cluster_info(n_groups)
    return fields | {"covariance": covariance}


def _logit_fit(fields: Fields) -> Fields:
    options = {name: fields.pop(name) for name in ("alpha", "standardize")}
    penalty = read_penalty(fields["penalty"], "newton", **options)
    return _with_covariance(fields) | {"penalty": penalty}


UPGRADES: Upgrades = {
    "LogitFit": _logit_fit,
    "LogicalFit": _with_covariance,
    "SubclassFit": _with_covariance,
}
