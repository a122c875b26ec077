"""The fits to several imputations of one table, pooled by Rubin's rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from polymnlogit.common.messages import Cautions
from polymnlogit.execution.progress import progress
from polymnlogit.inference.cache import Cache
from polymnlogit.inference.estimate import Estimate
from polymnlogit.inference.logit import FittedLogit, LogitFit
from polymnlogit.inference.pooling import between_root, within_root
from polymnlogit.models import fitting
from polymnlogit.numerics.linear import as_dense
from polymnlogit.parameters.specification import Structure
from polymnlogit.training.data import ModelState, TrainingData


def fit_and_pool(model: ModelState[Structure], request: fitting.Request) -> LogitFit:
    """Fit each imputation, and pool the fits."""
    tables, members = [model.data, *model.data.other_imputations], list[LogitFit]()
    quiet = replace(request, options=replace(request.options, disp=False, on_separation="ignore"))
    with progress("Imputations", request.options.disp, total=len(tables), unit="fit") as advance:
        for at, data in enumerate(tables):
            members.append(fitting.fit(replace(model, info=data.info, rows=data), quiet))
            _check(members[-1], members[0], at)
            advance("")
    first, m, cautions = members[0], len(members), _compare_sizes(tables)
    points = np.array([member.estimate.point for member in members])
    views = (
        FittedLogit(None, replace(model, rows=data), member, Cache())
        for member, data in zip(members, tables, strict=True)
    )
    roots = [np.asarray(as_dense(view.estimate.cov_root)) for view in views]
    point, root = points.mean(axis=0), np.hstack([within_root(roots), between_root(points)])
    # There is no one likelihood, and so no likelihood ratio and no AIC.
    result = replace(first.result, point=point, loss=np.nan, value=np.nan, at_supremum=False)
    own = first.covariance
    covariance = replace(
        own,
        kind="pooled",
        label=f"pooled, {own.label}",
        df=None if own.df is None else min(member.covariance.df or 0 for member in members),
        notes=tuple(dict.fromkeys(note for member in members for note in member.covariance.notes)),
        use_t=True,
        draws=None,
        facts=(("Imputations", m), *own.facts),
    )
    return replace(
        first,
        result=result,
        estimate=Estimate(point, root),
        covariance=covariance,
        cautions=(*dict.fromkeys(t for member in members for t in member.cautions), *cautions),
        members=tuple(members),
    )


def _compare_sizes(tables: Sequence[TrainingData]) -> tuple[str, ...]:
    """Cautions, if the imputations leave different numbers of rows to fit."""
    sizes, cautions = [data.info.n_rows for data in tables], Cautions()
    if min(sizes) < max(sizes):
        finding = f"the imputations have {min(sizes):,} to {max(sizes):,} rows to fit"
        cautions.note(f"{finding}; the counts that are shown are those of the first")
        if tables[0].info.dropped.missing:
            cautions.warn(
                f"frames[{np.argmin(sizes)}] has fewer complete rows than the others. If it is the "
                "table from before imputing, such as mice's number 0, leave it out"
            )
    return cautions.texts


def _check(member: LogitFit, first: LogitFit, position: int) -> None:
    if member.parameters.omitted != first.parameters.omitted:
        raise ValueError(
            f"frames[{position}] and frames[0] determine different columns, as when one lacks a "
            "level, so their fits cannot be pooled. Merge sparse levels"
        )
    if not member.result.converged:
        existence = member.result.existence
        cause = "did not converge" if existence is None or existence.exists else "is separated"
        raise ValueError(
            f"the fit to frames[{position}] {cause}, so it has no estimate to pool. Pass "
            "fit_options={'penalty': 'firth'}, or merge sparse levels or classes"
        )
