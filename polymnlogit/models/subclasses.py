"""What the GSP and JNDDE share: classes made of subclasses, and a fit from several starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.design.notices import listing
from polymnlogit.design.parameters import ParameterMap, Slot
from polymnlogit.design.sample import Facts
from polymnlogit.execution.progress import progress
from polymnlogit.execution.threads import threads
from polymnlogit.inference.estimate import Estimate, wald_table
from polymnlogit.inference.prediction import Output
from polymnlogit.models.describing import data_notes
from polymnlogit.models.results import ClassResults
from polymnlogit.models.saving import stored_as
from polymnlogit.numerics.blocks import Array, Block
from polymnlogit.numerics.mixture_newton import Descent
from polymnlogit.numerics.mixture_subclasses import Subclasses, normalize

stored_as("Subclasses")(Subclasses)
stored_as("Descent")(Descent)

NOT_REGULAR = (
    "the information matrix is singular, so there are no standard errors. Some subclasses or "
    "components coincide or hold no rows: use fewer"
)


def whole_number(value: Any, argument: str, *, otherwise: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{argument} is {value!r}; give a whole number of at least 1{otherwise}")
    return int(value)


def one_of(value: Any, argument: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{argument} is {value!r}; choose among {listing(choices)}")
    return value


def read_subclasses(subclasses: Any, facts: Facts) -> Subclasses:
    """From one number for all classes, or {class: number}, where the others have one."""
    outcome = facts.outcome
    if isinstance(subclasses, Mapping):
        counts = [1] * len(outcome.classes)
        for label, count in subclasses.items():
            position = outcome.position(label, "subclasses")
            counts[position] = whole_number(count, f"subclasses[{label!r}]")
    else:
        count = whole_number(subclasses, "subclasses", otherwise=", or {class: number}")
        counts = [count] * len(outcome.classes)
    if max(counts) > facts.n_rows:
        raise ValueError(
            f"subclasses asks for {max(counts):,} in a class, but there are only "
            f"{facts.n_rows:,} rows; use fewer"
        )
    return Subclasses(tuple(counts))


def slots_of(facts: Facts, subclasses: Subclasses) -> list[Slot]:
    """Every column for every subclass but the first, whose exponent is zero."""
    columns = facts.design.side_columns(0)
    return [(subclass, at) for subclass in range(1, len(subclasses)) for at in columns]


def subclass_index(facts: Facts, subclasses: Subclasses) -> pd.MultiIndex:
    """(class, subclass), with subclasses numbered from 1 within their class."""
    numbers = np.concatenate([np.arange(count) for count in subclasses.counts])
    levels = [facts.outcome.index, pd.RangeIndex(1, max(subclasses.counts) + 1)]
    return pd.MultiIndex(levels, [subclasses.owner, numbers], names=["class", "subclass"])


@dataclass(frozen=True)
class Search:
    """The options of a fit from several starts, checked."""

    n_starts: int
    maxiter: int
    tol: float
    disp: bool | None
    n_jobs: int | None

    def __post_init__(self) -> None:
        whole_number(self.n_starts, "n_starts")
        whole_number(self.maxiter, "maxiter")
        if not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ValueError(f"tol is {self.tol!r}; give a small number such as 1e-10")

    @contextmanager
    def running(self) -> Iterator[Callable[[float], None]]:
        """Yield the function that shows each iteration's objective."""
        with (
            threads(self.n_jobs),
            np.errstate(all="ignore"),
            progress("Fitting", self.disp) as show,
        ):
            yield lambda value: show(f"objective {value:.6f} a row")


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"rng is {rng!r}; give a whole number of at least 0, a numpy Generator, or None"
        ) from error


def sentences(cautions: Sequence[str]) -> list[str]:
    """The texts of warnings, as notes for a summary."""
    return [f"{text[0].upper()}{text[1:]}." for text in cautions]


def estimate_of(point: Array, factor: Array | None) -> Estimate:
    """Without a factor, every standard error is NaN."""
    return Estimate(point, np.full((len(point), 1), np.nan) if factor is None else factor)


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
    estimate: Estimate  # its factor is NaN if there are no standard errors
    descent: Descent
    starts: Array
    agreeing: int  # starts that ended where the best one did
    cov_type: str
    cautions: tuple[str, ...]


class SubclassResults(ClassResults):
    """Results whose `_fit.core` is a `SubclassFit`, and whose model has `_subclasses`."""

    model: Any

    @property
    def _core(self) -> SubclassFit:
        return self._fit.core

    @property
    def _subclass_index(self) -> pd.MultiIndex:
        return subclass_index(self.model._facts, self.model._subclasses)

    @property
    def _outputs(self) -> dict[str, Output]:
        coefficients = self._core.parameters.working.coefficients(self._core.estimate.point)
        subclasses, index = self.model._subclasses, self._subclass_index
        linear = partial(Block.exponents, coefficients=coefficients)
        return {
            "log": Output(
                lambda block: subclasses.log_probabilities(linear(block)),
                self.model._facts.outcome.index,
            ),
            "linear": Output(linear, index),
            "subclass": Output(lambda block: normalize(linear(block))[1], index),
        }

    @property
    def _covariance(self) -> Array:
        return self._core.estimate.covariance(self._core.parameters.jacobian)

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
    def cov_type(self) -> str:
        return self._core.cov_type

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
        history = self._core.descent.history
        index = pd.RangeIndex(1, len(history) + 1, name="iteration")
        return pd.DataFrame(history, index, ["error", "decrement", "step"], copy=True)

    @property
    def starts(self) -> pd.Series:
        """The `objective` at which each start ended; on large data, estimated from a sample."""
        index = pd.RangeIndex(1, len(self._core.starts) + 1, name="start")
        return pd.Series(self._core.starts, index, name="objective", copy=True)

    def _search_facts(self) -> list[tuple[str, object]]:
        core = self._core
        return [
            ("Covariance Type", core.cov_type if self.bse.notna().any() else "none"),
            ("Converged", str(self.converged)),
            ("Starts at this optimum", f"{core.agreeing} of {len(core.starts)}"),
        ]

    def _coefficient_tables(
        self, yname: str | None, xname: Sequence[str] | None, alpha: float
    ) -> list[tuple[str, pd.DataFrame]]:
        table, terms = wald_table(self.params, self.bse, alpha), list(self.coef.index)
        if xname is not None and len(xname) != len(terms):
            raise ValueError(f"xname has {len(xname)} names; give one for each of {terms}")
        if table["std err"].isna().all():
            table = table[["coef"]]
        labelled = self.model._facts.outcome.target_columns is None
        outcome = yname or (self.model.endog_names if labelled else "class")
        return [
            (
                f"{outcome} = {label}, {number}",
                table.iloc[at * len(terms) : (at + 1) * len(terms)].set_axis(
                    terms if xname is None else list(xname)
                ),
            )
            for at, (label, number) in enumerate(self._subclass_index[1:])
        ]

    def _notes(self) -> list[str]:
        notes = sentences(self._core.cautions)
        if self._core.agreeing == 1 < len(self._core.starts):
            notes.append("Only one start found this optimum, so more may find a better one.")
        notes.append(
            f"Coefficients are log odds against subclass 1 of class {self.classes[0]!r}. "
            "Subclasses are numbered by size within their class."
        )
        if self.bse.notna().any():
            if max(self.model._subclasses.counts) > 1:
                notes[-1] += " The z tests cannot tell whether a subclass is needed; compare BIC."
            if self._totals.fractional and self.cov_type == "nonrobust":
                notes.append(
                    "With fractional targets a robust covariance is the appropriate one: use "
                    "cov_type='HC0', unless var_weights holds their numbers of trials."
                )
        return notes + data_notes(self.model._facts)
