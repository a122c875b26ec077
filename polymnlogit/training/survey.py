"""A survey's design, as the user states it and as it is read from their table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import one_of, positive_number
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import listing, rows_phrase
from polymnlogit.execution.cluster import DaskRows, is_dask_frame
from polymnlogit.frames.columns import as_frame, as_numbers
from polymnlogit.frames.sources import aligned
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.survey_structure import (
    UNIT,
    Linearisation,
    ReplicateWeights,
    replicate_key,
)

_METHODS = ("brr", "fay", "jackknife", "sdr", "bootstrap")
_LONELY = ("raise", "certainty", "adjust", "average")


@stored_as("SurveyDesign")
@dataclass(frozen=True, eq=False, kw_only=True)
class SurveyDesign:
    """How a sample was drawn. Pass it to a model as `survey=`.

    Give the model the whole sample. `subset` and missing values then make a subpopulation, and
    leave the design as it was. Each column is a name, or values for every row.

    Parameters
    ----------
    weights : column, optional
        Sampling weights.
    strata, psu : column, optional
        PSUs are nested in strata, so their labels may repeat. By default each row is a PSU.
    fpc : column, optional
        The number of PSUs in the population of the row's stratum, or, if none is above 1, the share
        of them that was sampled.
    lonely : {"raise", "certainty", "adjust", "average"}
        A stratum with one PSU is an error, adds no variance, adds its squared distance from the
        grand mean, or adds the average of the other strata.
    replicates : list of columns or a table, optional
        Whole replicate weights, in place of strata and PSUs.
    method : {"brr", "fay", "jackknife", "sdr", "bootstrap"}
        With R replicates, `scale` is then 1/R, 1/(R (1 − rho)²), (R − 1)/R, 4/R or 1/(R − 1).
    scale, rscales : float and array_like, optional
        The variance is scale × Σ rscales × squared deviation. With `rscales`, the jackknife's
        scale is 1.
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

    table: Any  # the user's, with a column of units if it is a Dask frame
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
        return SurveyRows(table, per_row, [], _replicate_weights(design))

    stated = {name: getattr(design, name) for name in _given(design, "strata", "psu", "fpc")}
    names = [column for column in stated.values() if isinstance(column, str)]
    if not is_dask_frame(table):
        labels = _labels(as_frame(table), stated)
        units = _count_units(labels)
        per_row[UNIT[1:-1]] = _unit_numbers(units.index, labels)
        return SurveyRows(table, per_row, names, _linearisation(design, units))
    if len(names) < len(stated):
        raise NotImplementedError("with a Dask frame, strata, psu and fpc must be columns' names")
    _labels(table._meta, stated)  # names a missing column at once
    parts = DaskRows[pd.DataFrame](
        table[list(dict.fromkeys(names)) or table.columns[:1].tolist()].to_delayed()
    )
    units = parts.map(partial(_labels, stated=stated)).map_reduce(_count_units, _merge_units)
    table = table.map_partitions(
        _with_units, units.index, stated, meta=table._meta.assign(**{UNIT: 0})
    )
    return SurveyRows(table, {**per_row, UNIT[1:-1]: UNIT}, names, _linearisation(design, units))


def require_one_design(samples: Sequence[SurveyRows]) -> None:
    """Refuse imputations of a table that put a row in different strata or PSUs."""
    first, *others = (sample.per_row.get(UNIT[1:-1]) for sample in samples)
    for at, units in enumerate(others, 1):
        if first is not None and not np.array_equal(first, np.asarray(units)):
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


def _labels(frame: pd.DataFrame, stated: Mapping[str, Any]) -> pd.DataFrame:
    """Each row's stratum, PSU and correction, with 0 for those that the design lacks."""
    labels = pd.DataFrame(0, pd.RangeIndex(len(frame)), ["strata", "psu", "fpc"])
    for name, values in stated.items():
        column = aligned(values, frame, name).reset_index(drop=True)
        if count := int(column.isna().sum()):
            raise ValueError(
                f"{name} is missing in {rows_phrase(count)}; fill it in, or drop those rows if "
                "they are no part of the sample"
            )
        labels[name] = as_numbers(column, name) if name == "fpc" else column
    return labels


def _count_units(labels: pd.DataFrame) -> pd.Series:
    """The rows of each unit."""
    return labels.groupby(list(labels), observed=True, sort=False).size()


def _merge_units(left: pd.Series, right: pd.Series) -> pd.Series:
    if not (len(left) and len(right)):
        return left if len(left) else right
    return pd.concat([left, right]).groupby(level=[0, 1, 2], observed=True, sort=False).sum()


def _unit_numbers(units: pd.MultiIndex, labels: pd.DataFrame) -> Array:
    return units.get_indexer(pd.MultiIndex.from_frame(labels))


def _with_units(
    part: pd.DataFrame, units: pd.MultiIndex, stated: Mapping[str, str]
) -> pd.DataFrame:
    return part.assign(**{UNIT: _unit_numbers(units, _labels(part, stated))})


def _linearisation(design: SurveyDesign, units: pd.Series) -> Linearisation:
    stratum, labels = pd.factorize(units.index.get_level_values("strata"))
    strata, rows_are_psus = tuple(labels.tolist()), design.psu is None
    sizes = np.bincount(stratum, units if rows_are_psus else None) * 1.0
    stated, fpc = units.index.get_level_values("fpc").to_numpy(dtype=float), np.zeros(len(strata))
    fpc[stratum] = stated
    if varying := [strata[at] for at in np.unique(stratum[fpc[stratum] != stated])]:
        raise ValueError(f"fpc varies within stratum {listing(varying)}; give one value a stratum")
    are_counts = (fpc > 1).any()
    if wrong := [strata[at] for at in np.flatnonzero(fpc < (sizes if are_counts else 0))]:
        raise ValueError(
            f"fpc is less than the PSUs sampled in stratum {listing(wrong)}; give the number of "
            "PSUs in each stratum's population, or in every row the share that was sampled"
        )
    fractions = sizes / fpc if are_counts else fpc
    return Linearisation(strata, sizes, fractions, stratum, rows_are_psus, design.lonely)
