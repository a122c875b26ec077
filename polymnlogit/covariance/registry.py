"""The values of `cov_type=`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from polymnlogit.common.arguments import one_of
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing
from polymnlogit.covariance.base import (
    Covariance,
    CovarianceInfo,
    CovarianceResult,
    EstimatingEquations,
    Nonrobust,
    design_trace,
)
from polymnlogit.covariance.bootstrap import Bootstrap
from polymnlogit.covariance.jackknife import Jackknife
from polymnlogit.covariance.sandwich import HC0, HC1, Cluster, coarsest_clusters
from polymnlogit.covariance.survey import Survey
from polymnlogit.execution.rows import Rows
from polymnlogit.numerics.blocks import Block
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import TrainingData
from polymnlogit.training.survey_structure import Linearisation

COVARIANCES: dict[str, Any] = {
    option.kind: option for option in (Nonrobust, HC0, HC1, Cluster, Bootstrap, Jackknife, Survey)
}


def read_covariance(
    cov_type: Any,
    cov_kwds: Mapping[str, Any] | None,
    *,
    robust: bool,
    survey: bool = False,
    use_t: Any = None,
) -> Covariance:
    """The covariance that the arguments of `fit` ask for.

    The default is that of the model's `survey` if it has one, and else HC0 if it must be `robust`.
    """
    if use_t is not None and not isinstance(use_t, bool | np.bool_):
        raise TypeError(f"use_t is {use_t!r}; give True, False or None")
    if cov_type is None:
        cov_type = Survey.kind if survey else HC0.kind if robust else Nonrobust.kind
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
    return Requested.of(chosen(**options), use_t)


@stored_as("RequestedCovariance")
@dataclass(frozen=True, eq=False)
class Requested(Covariance):
    """Any covariance, with what all share: the user's `use_t`, and the trace for AIC."""

    cov_type: str
    cov_kwds: dict[str, Any]
    use_t: bool | None
    # For pooled fits, that of each imputation, whose rows and clusters may differ.
    imputations: tuple[Covariance, ...] = ()

    @staticmethod
    def of(chosen: Covariance, use_t: Any) -> Requested:
        options = {key: getattr(chosen, key) for key in _keywords(chosen)}
        return Requested(chosen.kind, options, None if use_t is None else bool(use_t))

    @property
    def chosen(self) -> Covariance:
        return COVARIANCES[self.cov_type](**self.cov_kwds)

    def settled(self, data: TrainingData) -> Covariance:
        return Requested.of(self.chosen.settled(data), self.use_t)

    def clusters(self, data: TrainingData) -> Array | None:
        groups = self.cov_kwds.get("groups")
        return None if groups is None else coarsest_clusters(groups, data)

    def of_imputation(self, position: int) -> Covariance:
        return self.imputations[position] if self.imputations else self

    @property
    def info(self) -> CovarianceInfo:
        return replace(self.chosen.info, use_t=bool(self.use_t))

    def needs_refits(self, data: TrainingData) -> bool:
        return self.chosen.needs_refits(data)

    def pieces(self, data: TrainingData) -> list[Rows[Block]]:
        return self.chosen.pieces(data)

    def compute(self, equations: EstimatingEquations) -> CovarianceResult:
        found, sample = self.chosen.compute(equations), equations.data.info
        info = found.info if self.use_t is None else replace(found.info, use_t=bool(self.use_t))
        knows_pieces = not info.from_design or isinstance(sample.survey, Linearisation)
        info = replace(info, offers_jackknife=equations.can_refit and knows_pieces)
        if sample.survey is not None and not info.from_design:
            note = (
                "This covariance takes no account of the survey's design, apart from its weights."
            )
            info = replace(info, notes=(*info.notes, note))
        if sample.has_sampling_weights or info.from_design:
            robust = HC0().compute(equations) if info.trusts_the_model else found
            info = replace(
                info, design_trace=design_trace(equations.inverse_hessian_root, robust.root)
            )
        return found._replace(info=info)


def _keywords(covariance: Any) -> list[str]:
    return [field.name for field in fields(covariance)]
