"""What the GSP and JNDDE share: classes made of subclasses, and a fit from several starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import whole_number
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import sentences
from polymnlogit.covariance.base import CovarianceInfo
from polymnlogit.inference.columns import for_print
from polymnlogit.inference.estimate import Estimate
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.outputs import Output
from polymnlogit.inference.subclasses import subclass_index
from polymnlogit.inference.validity import Validity
from polymnlogit.models.results import ClassResults
from polymnlogit.models.summary import Fact, term_names
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures.sizes import MOST_SUBCLASSES
from polymnlogit.numerics.mixtures.subclasses import Subclasses, normalize
from polymnlogit.numerics.optimize.nonconvex import Descent
from polymnlogit.parameters.map import ParameterMap, Slot
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import DataInfo

SINGULAR_INFORMATION = (
    "the information matrix is singular, so there are no standard errors. Some subclasses or "
    "components coincide or hold no rows: use fewer"
)


def read_subclasses(subclasses: Any, info: DataInfo) -> Subclasses | None:
    """From one number for all classes, or {class: number}, where the others have one.

    "bic" gives None: the fit is to choose them.
    """
    outcome = info.outcome
    if isinstance(subclasses, str) and subclasses == "bic":
        return None
    if isinstance(subclasses, Mapping):
        counts = [1] * len(outcome.classes)
        for label, count in subclasses.items():
            position = outcome.position(label, "subclasses")
            counts[position] = whole_number(count, f"subclasses[{label!r}]")
    else:
        count = whole_number(subclasses, "subclasses", otherwise=", {class: number}, or 'bic'")
        counts = [count] * len(outcome.classes)
    if max(counts) > info.n_rows:
        raise ValueError(
            f"subclasses asks for {max(counts):,} in a class, but there are only "
            f"{info.n_rows:,} rows; use fewer"
        )
    return Subclasses(tuple(counts))


def slots_of(info: DataInfo, subclasses: Subclasses) -> list[Slot]:
    """Every column for every subclass but the first, whose exponent is zero."""
    columns = info.design.side_columns(0)
    return [Slot(subclass, at) for subclass in range(1, len(subclasses)) for at in columns]


def estimate_of(point: Array, cov_root: Array | None) -> Estimate:
    """Without a root, every standard error is NaN."""
    return Estimate(point, np.full((len(point), 1), np.nan) if cov_root is None else cov_root)


def not_converged(descent: Descent) -> str:
    remedy = "Raise maxiter" if descent.reason == "maxiter" else "Simplify the model"
    return (
        f"the best start did not converge in {len(descent.history)} iterations, so the estimates "
        f"are not reliable and have no standard errors. {remedy}"
    )


@stored_as("SubclassFit")
@dataclass(frozen=True)
class SubclassFit:
    """`descent.history` and `starts` hold totals over the rows."""

    parameters: ParameterMap
    estimate: Estimate  # its root is NaN if there are no standard errors
    descent: Descent
    starts: Array
    agreeing: int  # starts that ended where the best one did
    covariance: CovarianceInfo
    cautions: tuple[str, ...]
    subclasses: Subclasses | None = None  # release 1 kept them in the model alone
    shrunk_by: str | None = None  # the name of any penalty
    penalty: float = 0.0  # its value at the estimate


@dataclass(frozen=True, eq=False)
class FittedSubclasses(Fitted[Any, SubclassFit]):
    """A fitted GSP or JNDDE. `size` counts all its parameters, those of any densities too."""

    subclasses: Subclasses
    size: int

    @property
    def outputs(self) -> dict[str, Output]:
        coefficients = self.record.parameters.working.coefficients(self.estimate.point)
        subclasses, index = self.subclasses, subclass_index(self.info, self.subclasses)
        linear = partial(Block.exponents, coefficients=coefficients)
        return {
            "log": Output(
                lambda block: subclasses.log_probabilities(linear(block)), self.info.outcome.index
            ),
            "linear": Output(linear, index),
            "subclass": Output(lambda block: normalize(linear(block))[1], index),
        }

    @property
    def n_parameters(self) -> int:
        return self.size

    @property
    def validity(self) -> Validity:
        name = self.record.shrunk_by
        return replace(super().validity, penalised=name is not None, shrunk_by=name)

    @property
    def converged(self) -> bool:
        return self.record.descent.converged

    @property
    def history(self) -> pd.DataFrame:
        history = self.record.descent.history
        index = pd.RangeIndex(1, len(history) + 1, name="iteration")
        return pd.DataFrame(history, index, ["error", "decrement", "step"], copy=True)


class SubclassResults(ClassResults):
    """Results whose `_fit.core` is a `SubclassFit`."""

    @property
    def _fitted(self) -> FittedSubclasses:
        raise NotImplementedError

    @property
    def _core(self) -> SubclassFit:
        return self._fit.core

    @property
    def _subclass_index(self) -> pd.MultiIndex:
        return subclass_index(self._state.info, self._fitted.subclasses)

    @property
    def _covariance(self) -> Array:
        return self._core.estimate.covariance(self._core.parameters.jacobian)

    @property
    def subclasses(self) -> dict[Any, int]:
        """Each class's number of subclasses, as given or as BIC chose it."""
        return dict(zip(self.classes, self._fitted.subclasses.counts, strict=True))

    @property
    def params(self) -> pd.Series:
        """The coefficients by (class, subclass, term), against the first subclass of all."""
        parameters = self._core.parameters
        subclasses, columns = map(np.array, zip(*parameters.slots, strict=True))
        outer = self._subclass_index[subclasses]
        index = pd.MultiIndex(
            [*outer.levels, pd.Index(self.model.exog_names)],
            [*outer.codes, columns],
            names=[*outer.names, "term"],
        )
        return pd.Series(parameters.reported(self._core.estimate.point), index)

    @property
    def coef(self) -> pd.DataFrame:
        """`params` as a table of terms by (class, subclass)."""
        params, columns = self.params, self._subclass_index[1:]
        table = params.to_numpy().reshape(len(columns), -1).T
        return pd.DataFrame(table, params.index.get_level_values("term")[: len(table)], columns)

    @property
    def bse(self) -> pd.Series:
        """Standard errors. They are NaN if the information is not regular; `summary` says why."""
        errors = self._core.estimate.linear_errors(self._core.parameters.jacobian)
        errors[list(self._core.parameters.omitted)] = np.nan
        return pd.Series(errors, self.params.index)

    @property
    def converged(self) -> bool:
        """Whether the best start reached a local optimum."""
        return self._core.descent.converged

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """`converged`, `iterations`, and the `reason` why the best start stopped."""
        descent = self._core.descent
        iterations = len(descent.history)
        return {"converged": self.converged, "iterations": iterations, "reason": descent.reason}

    @property
    def history(self) -> pd.DataFrame:
        """The best start's error, predicted gain and step length, after each iteration."""
        return self._fitted.history

    @property
    def starts(self) -> pd.Series:
        """The `objective` at which each start ended; on large data, estimated from a sample."""
        index = pd.RangeIndex(1, len(self._core.starts) + 1, name="start")
        return pd.Series(self._core.starts, index, name="objective", copy=True)

    def _search_facts(self) -> list[Fact]:
        core = self._core
        return [
            ("Covariance Type", core.covariance.label if self.bse.notna().any() else "none"),
            ("Converged", str(self.converged)),
            ("Starts at this optimum", f"{core.agreeing} of {len(core.starts)}"),
        ]

    def _coefficient_tables(
        self, yname: str | None, xname: Sequence[str] | None, alpha: float
    ) -> list[tuple[str, pd.DataFrame]]:
        table = self._wald.table(self.params.index, alpha)
        terms = term_names(xname, list(self.coef.index))
        if table["std_err"].isna().all():
            table = table[["estimate"]]
        table = for_print(table, self._wald, alpha)
        outcome = yname or self._state.info.outcome.heading
        return [
            (
                f"{outcome} = {label}, {number}",
                table.iloc[at * len(terms) : (at + 1) * len(terms)].set_axis(terms),
            )
            for at, (label, number) in enumerate(self._subclass_index[1:])
        ]

    def _notes(self, *, chosen: bool) -> list[str]:
        """`chosen` says whether BIC chose the subclasses."""
        notes = sentences(self._core.cautions)
        if chosen:
            notes.append(
                f"BIC searched up to {MOST_SUBCLASSES} subclasses a class. Standard errors take "
                "the numbers chosen as known."
            )
        if self._core.agreeing == 1 < len(self._core.starts):
            notes.append("Only one start found this optimum, so more may find a better one.")
        notes.append(
            f"Coefficients are log odds against subclass 1 of class {self.classes[0]!r}. "
            "Subclasses are numbered by size within their class."
        )
        if self.bse.notna().any():
            if max(self._fitted.subclasses.counts) > 1 and not self._core.shrunk_by:
                notes[-1] += " The tests cannot tell whether a subclass is needed; compare BIC."
            if self._fitted.totals.fractional and self.cov_type == "nonrobust":
                notes.append(
                    "With fractional targets a robust covariance is the appropriate one: use "
                    "cov_type='HC0', unless var_weights holds their numbers of trials."
                )
        return [*notes, *self._core.covariance.notes]
