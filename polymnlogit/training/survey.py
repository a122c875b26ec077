"""A survey's design, as the user states it and as it is read from their table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import one_of, positive_number
from polymnlogit.common.arrays import Array
from polymnlogit.execution.cluster import is_dask_frame
from polymnlogit.frames.columns import as_frame, as_numbers
from polymnlogit.frames.sources import aligned
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.survey_stages import read_stages
from polymnlogit.training.survey_structure import (
    UNIT,
    Linearisation,
    ReplicateWeights,
    replicate_key,
)

_METHODS = ("brr", "fay", "jackknife", "sdr", "bootstrap")
_LONELY = ("raise", "certainty", "adjust", "average")
# Calibrating the replicates adds a little to the variance of a row's weight. More is a wrong scale.
_MOST_INFLATION = 1.1


@stored_as("SurveyDesign")
@dataclass(frozen=True, eq=False, kw_only=True)
class SurveyDesign:
    """How a sample was drawn. Pass it to a model as `survey=`.

    Give the model the whole sample. `subset` and missing values then make a subpopulation, and
    leave the design as it was. Each column is a name, or values for every row.

    Parameters
    ----------
    weights : column, optional
        Sampling weights. By default they follow from `fpc`, or are equal.
    strata, psu : column, optional
        PSUs are nested in strata, so their labels may repeat. By default each row is a PSU.
    fpc : column, optional
        The number of PSUs in the population of the row's stratum, or, if none is above 1, the share
        of them that was sampled. For several stages, `psu`, `fpc` and `strata` take lists, with
        the first stage first. A stage that `psu` leaves out samples the rows.
    lonely : {"raise", "certainty", "adjust", "average"}
        A stratum with one PSU is an error, adds no variance, adds its squared distance from the
        grand mean, or adds the average of the other strata.
    replicates : list of columns or a table, optional
        Whole replicate weights, in place of strata and PSUs.
    method : {"brr", "fay", "jackknife", "sdr", "bootstrap"}
        With R replicates, `scale` is then 1/R, 1/(R (1 − rho)²), (R − 1)/R, 4/R or 1/(R − 1).
    scale, rscales : float and array_like, optional
        The variance is scale × Σ rscales × squared deviation. With `rscales`, the jackknife's
        scale is 1. A stratified jackknife needs them: (n − 1)/n for a stratum of n PSUs.
    rho : float, optional
        Fay's coefficient.
    mse : bool
        Take the deviations from the full sample's estimate, not from the replicates' mean.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> df["stratum"], df["psu"] = df.index % 10, df.index % 30
    >>> design = polymnlogit.SurveyDesign(strata="stratum", psu="psu")
    >>> polymnlogit.PolyMNLogit.from_formula("vote ~ selfLR", df, survey=design).fit().df_resid
    20
    """

    weights: Any = None
    strata: Any = None
    psu: Any = None
    fpc: Any = None
    lonely: str = "raise"
    replicates: Any = None
    method: str | None = None
    scale: float | None = None
    rscales: Any = None
    rho: float | None = None
    mse: bool = False

    def __post_init__(self) -> None:
        one_of(self.lonely, "lonely", _LONELY)
        if self.replicates is None:
            if given := _given(self, "method", "scale", "rscales", "rho"):
                raise ValueError(f"{given[0]} is for replicate weights; give replicates= too")
        elif given := _given(self, "strata", "psu", "fpc"):
            raise ValueError(f"replicate weights already carry the design; leave {given[0]} out")
        else:
            _replicate_weights(self)


class SurveyRows(NamedTuple):
    """A design on a table."""

    table: Any  # the user's, with columns of units if it is a Dask frame
    per_row: dict[str, Any]  # the weights, and the units or replicates
    columns: list[str]  # those of the table that the design names
    structure: Linearisation | ReplicateWeights | None


def read_survey(design: Any, table: Any, weights: Mapping[str, Any]) -> SurveyRows:
    """`weights` are the model's own, by kind. `design` may be None."""
    if design is None:
        return SurveyRows(table, dict(weights), [], None)
    if not isinstance(design, SurveyDesign):
        raise TypeError(f"survey is a {type(design).__name__}; give a polymnlogit.SurveyDesign")
    for kind in ("weights", "freq_weights"):
        if weights[kind] is not None:
            raise ValueError(
                f"{kind} cannot be combined with survey; give a row for each respondent, and "
                "their weights as SurveyDesign(weights=...)"
            )
    per_row = {**weights, "weights": design.weights}
    if design.replicates is not None:
        for at, column in enumerate(_replicate_columns(design.replicates)):
            per_row[replicate_key(at)[1:-1]] = column
        if design.method == "jackknife" and not _given(design, "scale", "rscales"):
            _require_unstratified(design, table)
        return SurveyRows(table, per_row, [], _replicate_weights(design))

    stated = {name: getattr(design, name) for name in _given(design, "strata", "psu", "fpc")}
    sample = read_stages(table, stated, design.lonely, needs_weights=design.weights is None)
    per_row |= {key[1:-1]: values for key, values in sample.per_row.items()}
    return SurveyRows(sample.table, per_row, sample.columns, sample.structure)


def require_one_design(samples: Sequence[SurveyRows]) -> None:
    """Refuse imputations of a table that put a row in different strata or PSUs."""
    first, *others = (
        [units for name, units in sample.per_row.items() if name.startswith(UNIT[1:-1])]
        for sample in samples
    )
    for at, units in enumerate(others, 1):
        if not np.array_equal(first, units):
            raise ValueError(
                f"frames[{at}] has other strata or PSUs than frames[0]; keep the design's columns "
                "and the order of the rows the same in every imputation"
            )


def _given(design: SurveyDesign, *options: str) -> list[str]:
    return [option for option in options if getattr(design, option) is not None]


def _replicate_columns(replicates: Any) -> list[Any]:
    if isinstance(replicates, pd.DataFrame):
        return [column for _, column in replicates.items()]
    if isinstance(replicates, np.ndarray) and replicates.ndim == 2:
        return list(replicates.T)
    if not pd.api.types.is_list_like(replicates) or len(replicates) < 2:
        raise ValueError(f"replicates is {replicates!r}; list at least two columns of weights")
    return list(replicates)


def _replicate_weights(design: SurveyDesign) -> ReplicateWeights:
    count = len(_replicate_columns(design.replicates))
    method, rho = one_of(design.method, "method", _METHODS), design.rho
    if (method == "fay") != (rho is not None) or not 0 <= (rho or 0) < 1:
        raise ValueError(f"rho is {rho!r}; method='fay', and no other, needs one from 0 to below 1")
    rscales = np.ones(count) if design.rscales is None else np.asarray(design.rscales, dtype=float)
    if rscales.shape not in ((), (count,)) or not (np.isfinite(rscales) & (rscales >= 0)).all():
        raise ValueError(f"rscales must be {count} numbers of at least 0, one for each replicate")
    usual = {
        "brr": 1 / count,
        "fay": 1 / (count * (1 - (rho or 0)) ** 2),
        "jackknife": (count - 1) / count if design.rscales is None else 1.0,
        "sdr": 4 / count,
        "bootstrap": 1 / (count - 1),
    }
    scale = usual[method] if design.scale is None else positive_number(design.scale, "scale")
    return ReplicateWeights(method, scale * np.broadcast_to(rscales, count), bool(design.mse))


def _require_unstratified(design: SurveyDesign, table: Any) -> None:
    """Refuse the scale (R − 1)/R for replicates that it does not suit.

    Let a replicate multiply a row's weight by f. Under the right scale, scale × Σ (f − 1)² is 1 for
    every row. In a stratum of n PSUs the unstratified scale makes it about n/(n − 1).
    """
    if is_dask_frame(table):  # the fit refuses it
        return
    frame = as_frame(table)

    def numbers(column: Any, name: str) -> Array:
        return as_numbers(aligned(column, frame, name), name)

    full = np.ones(len(frame)) if design.weights is None else numbers(design.weights, "weights")
    replicates = np.array([numbers(c, "replicate") for c in _replicate_columns(design.replicates)])
    left_out = (replicates == 0).any(axis=0) & np.isfinite(replicates).all(axis=0) & (full > 0)
    if not left_out.any():
        return
    factors, count = replicates[:, left_out] / full[left_out], len(replicates)
    if not np.isclose(factors.mean(), 1, atol=0.5):  # they are multipliers, as the fit will say
        return
    by_row = (count - 1) / count * ((factors - 1) ** 2).sum(axis=0)
    inflation = np.minimum(by_row, 2).mean()  # no stratum gives more than 2
    if inflation > _MOST_INFLATION:
        raise ValueError(
            "the replicates look like those of a stratified jackknife, whose errors the default "
            f"scale would make about {inflation**0.5 - 1:.0%} too large. Give rscales, which is "
            "(n - 1)/n for a replicate from a stratum of n PSUs, or the survey's own scale"
        )
