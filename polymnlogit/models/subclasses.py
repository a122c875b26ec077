"""What the GSP and JNDDE share: classes made of subclasses, and a fit from several starts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arguments import whole_number
from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import sentences
from polymnlogit.covariance.base import CovarianceInfo
from polymnlogit.inference.estimate import Estimate
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.outputs import Output, subclass_index
from polymnlogit.inference.record import Fit
from polymnlogit.models.coefficient_tables import exponent_tables
from polymnlogit.models.results import ClassResults
from polymnlogit.models.summary import Fact
from polymnlogit.numerics.covariance_root import DenseRoot, NoRoot
from polymnlogit.numerics.families.softmax import softmax
from polymnlogit.numerics.mixtures.perceptron import Perceptron
from polymnlogit.numerics.mixtures.sizes import MOST_SUBCLASSES
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.numerics.optimize.nonconvex import Descent
from polymnlogit.numerics.separation.conclusion import SolverResult
from polymnlogit.parameters.constraints import Names
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.parameters.specification import Structure, coefficient_names, free_structure
from polymnlogit.penalties.base import Unpenalised
from polymnlogit.storage.schema import stored_as
from polymnlogit.training.data import DataInfo
from polymnlogit.training.outcome import Outcome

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


def not_converged(reason: str, iterations: int) -> str:
    """The warning, for the `reason` why the best start stopped."""
    remedy = "Raise maxiter" if reason == "maxiter" else "Simplify the model"
    return (
        f"the best start did not converge in {iterations} iterations, so the estimates "
        f"are not reliable and have no standard errors. {remedy}"
    )


def subclass_structure(info: DataInfo, subclasses: Subclasses) -> Structure:
    """Every column for every subclass but the first, whose exponent is zero."""
    return free_structure(info.design, [0] * (len(subclasses) - 1))


def result_of_search(
    point: Array, cov_root: Array | None, descent: Descent, penalty: float, starts: Array
) -> SolverResult:
    """`cov_root` is None if there are no errors. `penalty` is its value at the point."""
    value = float(descent.history[-1, 0])
    return SolverResult(
        point=point,
        loss=value - penalty,
        value=value,
        cov_root=NoRoot(len(point)) if cov_root is None else DenseRoot(cov_root),
        converged=descent.converged,
        stop=descent.reason,
        history=descent.history,
        existence=None,
        at_supremum=descent.reason in ("converged", "diverged"),
        starts=starts,
    )


@stored_as("SubclassFit")
def _from_format_2(
    parameters: ParameterMap,
    estimate: Estimate,
    descent: Descent,
    starts: Array,
    agreeing: int,
    covariance: CovarianceInfo,
    cautions: tuple[str, ...],
    subclasses: Subclasses | None = None,
    shrunk_by: str | None = None,
    penalty: float = 0.0,
) -> Fit:
    """The part that both models shared. Each adds its own details, and its penalty."""
    result = result_of_search(estimate.point, None, descent, penalty, starts)
    details = {"subclasses": subclasses, "agreeing": agreeing}
    return Fit(
        parameters,
        result,
        estimate,
        None,
        "",
        Unpenalised(),
        covariance,
        cautions,
        None,
        (),
        details,
    )


class FittedSubclasses(Fitted):
    """A fitted GSP or JNDDE. Its exponents are the subclasses'."""

    family: Perceptron

    @property
    def structure(self) -> Structure:
        return subclass_structure(self.info, self.family.subclasses)

    @property
    def exponent_labels(self) -> pd.MultiIndex:
        return subclass_index(self.info, self.family.subclasses)

    @property
    def versus(self) -> str:
        return f"{super().versus}, 1"

    @property
    def names(self) -> Names:
        labels = Outcome("subclass", tuple(f"{cls}:{nth}" for cls, nth in self.exponent_labels))
        return coefficient_names(self.info.design, labels, self.parameters.slots, "subclass")

    @property
    def outputs_at(self) -> Callable[[Array], dict[str, Output]]:
        return partial(_with_subclass_shares, super().outputs_at)

    @property
    def history(self) -> pd.DataFrame:
        history = self.record.result.history
        index = pd.RangeIndex(1, len(history) + 1, name="iteration")
        return pd.DataFrame(history, index, ["error", "decrement", "step"], copy=True)


def _with_subclass_shares(
    outputs_at: Callable[[Array], dict[str, Output]], coefficients: Array
) -> dict[str, Output]:
    outputs = outputs_at(coefficients)
    linear = outputs["linear"]
    return outputs | {"subclass": Output(lambda b: softmax(linear.function(b)), linear.columns)}


class SubclassResults(ClassResults):
    """What the results of the GSP and JNDDE share."""

    @property
    def _fitted(self) -> FittedSubclasses:
        raise NotImplementedError

    @property
    def subclasses(self) -> dict[Any, int]:
        """Each class's number of subclasses, as given or as BIC chose it."""
        return dict(zip(self.classes, self._fitted.family.subclasses.counts, strict=True))

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """`converged`, `iterations`, and the `reason` why the best start stopped."""
        result = self._fit.result
        iterations = len(result.history)
        return {"converged": self.converged, "iterations": iterations, "reason": result.stop}

    @property
    def starts(self) -> pd.Series:
        """The `objective` at which each start ended; on large data, estimated from a sample."""
        values = np.asarray(self._fit.result.starts)
        return pd.Series(
            values, pd.RangeIndex(1, len(values) + 1, name="start"), name="objective", copy=True
        )

    def _search_facts(self) -> list[Fact]:
        fit = self._fit
        return [
            ("Covariance Type", fit.covariance.label if self.bse.notna().any() else "none"),
            ("Converged", str(self.converged)),
            ("Starts at this optimum", f"{fit.details.agreeing} of {len(self.starts)}"),
        ]

    def _coefficient_tables(
        self, yname: str | None, xname: Sequence[str] | None, alpha: float
    ) -> list[tuple[str, pd.DataFrame]]:
        table = self._coefficient_table(alpha, False, "wald")
        return exponent_tables(self._fitted, table, yname, xname, alpha, False)

    def _notes(self, *, chosen: bool) -> list[str]:
        """`chosen` says whether BIC chose the subclasses."""
        notes = [*sentences(self._fit.cautions), *self._fit.penalty.notes]
        if chosen:
            notes.append(
                f"BIC searched up to {MOST_SUBCLASSES} subclasses a class. Standard errors take "
                "the numbers chosen as known."
            )
        if self._fit.details.agreeing == 1 < len(self.starts):
            notes.append("Only one start found this optimum, so more may find a better one.")
        notes.append(
            f"Coefficients are log odds against subclass 1 of class {self.classes[0]!r}. "
            "Subclasses are numbered by size within their class."
        )
        if self.bse.notna().any():
            if max(self._fitted.family.subclasses.counts) > 1 and not self._fit.penalty.shrinks:
                notes[-1] += " The tests cannot tell whether a subclass is needed; compare BIC."
            if self._fitted.totals.fractional and self.cov_type == "nonrobust":
                notes.append(
                    "With fractional targets a robust covariance is the appropriate one: use "
                    "cov_type='HC0', unless var_weights holds their numbers of trials."
                )
        return [*notes, *self._fit.covariance.notes]
