"""How the records of older formats become today's. Fields go by their stored names.

In formats 1 and 2, three families had a record of their own. Each turns that into a `Fit`, in a
function that is stored under the old record's name.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.covariance.base import CovarianceInfo
from polymnlogit.covariance.sandwich import cluster_info
from polymnlogit.inference.estimate import Estimate
from polymnlogit.models.penalties import read_penalty
from polymnlogit.numerics.covariance_root import DeferredRoot, NoRoot, root_from
from polymnlogit.numerics.linear import has_dense_route
from polymnlogit.numerics.separation.conclusion import SolverResult
from polymnlogit.penalties.base import Penalty, Unpenalised
from polymnlogit.penalties.ridge.penalty import Ridge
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


def _with_typed_root(fields: Fields) -> Fields:
    """An empty root was one that had been put off, and a column of NaN stood for none."""
    matrix, size = fields["factor"], len(fields["point"])
    root = root_from(matrix)
    if matrix.shape[0] != size:
        root = DeferredRoot() if has_dense_route(size) else NoRoot(size)
    elif matrix.shape[1] == 1 and not root.is_sparse and np.isnan(matrix).all():
        root = NoRoot(size)
    return fields | {"factor": root}


# By format, what turns its records into those of the next.
UPGRADES: Upgrades = {
    1: {"LogitFit": _logit_fit, "LogicalFit": _with_covariance, "SubclassFit": _with_covariance},
    2: dict.fromkeys(["Estimate", "Maximum", "Verdict"], _with_typed_root),
}


def old_result(estimate: Estimate, value: float, history: Array, stop: str) -> SolverResult:
    """Where the solver of a logical fit ended. Its own covariance was not kept."""
    converged, root = stop == "converged", NoRoot(len(estimate.point))
    at_supremum = converged or estimate.cone is not None
    return SolverResult(
        estimate.point,
        value,
        value,
        root,
        converged,
        stop,
        history,
        None,
        at_supremum,
        estimate.cone,
    )


def old_ridge(alpha: float | None, cautions: tuple[str, ...]) -> tuple[Penalty, tuple[str, ...]]:
    """The penalty of a logical or GSP fit, and its cautions without the note that told of it."""
    notes = [text for text in cautions if text.startswith("ridge penalty on")]
    chosen_by = "auto" if any("chosen" in text for text in notes) else None
    penalty = Unpenalised() if alpha is None else Ridge(alpha, chosen_by=chosen_by)
    return penalty, tuple(text for text in cautions if text not in notes)
