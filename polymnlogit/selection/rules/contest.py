"""The full fits that `select_rules` ranks, each with its troubles kept quiet until it has won."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.common.messages import warn
from polymnlogit.design.axes import Variable
from polymnlogit.inference.fitted import Fitted
from polymnlogit.models.logical.fitting import from_random_starts
from polymnlogit.models.logical.model import LogicalLogit
from polymnlogit.models.logical.results import LogicalLogitResults
from polymnlogit.models.logical.rules import parse_rules
from polymnlogit.models.logit.model import PolyMNLogit
from polymnlogit.models.results import ClassResults, fitted_of, with_note
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.numerics.optimize.controls import Controls
from polymnlogit.numerics.solvers.local import local_minimum
from polymnlogit.parameters.identification import identified_map
from polymnlogit.parameters.map import ParameterMap
from polymnlogit.parameters.specification import free_structure
from polymnlogit.postestimation.separation.warning import SeparationWarning
from polymnlogit.selection.comparison import compare
from polymnlogit.selection.criteria import COLUMNS, FoldSearch, held_out_error
from polymnlogit.selection.rules.results import RuleSelection
from polymnlogit.selection.rules.search import StructureSearch
from polymnlogit.training.folds import checked_folds

# The softmax's degree rises until it has failed this often in a row to do better: a symmetric shape
# gains nothing from an odd degree. It stops sooner at the last degree, or at so many parameters.
_PATIENCE, _LAST_DEGREE, _MOST_PARAMETERS = 2, 8, 500
# A fit from the search's start that needs more iterations is creeping along a ridge.
_MAXITER = 100
_FOLD_CONTROLS = Controls(tol=1e-6, maxiter=50)
# Criteria that agree to these decimals are tied, as are those of fits that separate the classes.
_DECIMALS = 3
# The search's rules must lead every softmax by this in AIC or BIC, or by half of it in error. Where
# the classes overlap much, one of the many trees usually leads a true softmax by a little.
_MARGIN = 6.0
_CHOSEN = (
    "this model is one of many that select_rules compared on the same rows. The p values and "
    "intervals take no account of that; for valid ones, fit it to other rows"
)


class _Entry(NamedTuple):
    results: ClassResults
    value: float  # of the criterion
    warned: list[warnings.WarningMessage]

    @property
    def n_gates(self) -> int:
        return len(self.results.model.gates) if isinstance(self.results, LogicalLogitResults) else 0


class Contest:
    """It opens with the softmax of the formula as it stands."""

    def __init__(
        self,
        formula: str,
        data: Any,
        options: Mapping[str, Any],
        criterion: str,
        folds: int,
        rng: np.random.Generator,
        advance: Callable[[str], None],
    ) -> None:
        self._formula, self._criterion, self._rng, self._advance = formula, criterion, rng, advance
        self._softmax = lambda text: PolyMNLogit.from_formula(text, data, **options)
        self._logical = partial(LogicalLogit.from_formula, formula, data, **options)
        self._entries: dict[Any, _Entry] = {}
        self._notes: list[str] = []
        self._margin = 0.0
        first, warned = _quietly(self._softmax(formula).fit)
        self._first = fitted_of(first)
        self._shares: Array = np.empty(0)
        self._first.data.require_memory("select_rules")
        if criterion == "cv":
            shares = checked_folds(self._first.data, folds, rng)
            self._shares = shares[[share.any() for share in shares]]
        self._enter("softmax", first, warned)

    def add_rules(self, name: Any, rules: Mapping[Any, str]) -> None:
        """A structure of the user's, which has only the model's usual starts."""

        def in_fold(training: Likelihood, _: ParameterMap) -> Array:
            return from_random_starts(training, self._rng, _FOLD_CONTROLS)

        model = _without_warnings(self._logical, rules=rules)
        self._enter(name, *_quietly(model.fit, normalize=True, rng=self._rng), in_fold)

    def add_structures(self, max_gates: int) -> None:
        """The shortlist of the search."""
        first, classes = self._first, self._first.info.outcome.classes
        gate = identified_map(first.data, 2, free_structure(first.info.design, [0]))
        basis = gate.working.change(np.eye(gate.size))[1]
        self._margin = _MARGIN / 2 if self._criterion == "cv" else _MARGIN
        charge = gate.size * self._charge_of_a_parameter()
        search, *of_folds = (
            StructureSearch(loss, basis, charge, max_gates, self._rng, self._advance)
            for loss in [first.loss(), *(first.loss().reweighted(1.0 - s) for s in self._shares)]
        )
        for structure in search.shortlist():
            name, rules = structure.name(classes), structure.rules(classes)
            try:
                gates = parse_rules(rules).gates
            except ValueError:
                self._notes.append(f"The rules of {name} are too long for a logical model.")
                continue
            order = [structure.gates.index(own) for own in gates]
            start = (gate.jacobian @ search.coefficients(structure)[order].T).T.ravel()
            starts = [own.coefficients(structure)[order] @ basis.T for own in of_folds]
            model = _without_warnings(self._logical, rules=rules)
            fit = _quietly(model.fit, start_params=start, normalize=True, maxiter=_MAXITER)
            self._enter(name, *fit, partial(_from_next_start, iter(starts)))
        if len(classes) > max_gates:
            self._notes.append(
                f"No regions were tried: with {len(classes)} classes they need a max_gates of "
                f"{len(classes)} or more."
            )

    def add_polynomials(self) -> None:
        """The softmax again, with a polynomial of rising degree in the formula's numbers."""
        numbers, last = _numbers(self._first), self._entries["softmax"]
        least, failures = last.value, 0
        n_exponents = len(self._first.info.outcome.classes) - 1
        lowest = max(self._first.info.design.total_degrees) if len(numbers) == 1 else 1
        for degree in range(lowest + 1, _LAST_DEGREE + 1 if numbers else 0):
            if failures == _PATIENCE or fitted_of(last.results).separation_kind == "complete":
                return
            if n_exponents * math.comb(len(numbers) + degree, degree) > _MOST_PARAMETERS:
                if not failures:
                    self._notes.append(f"A softmax of degree {degree} was too large to try.")
                return
            formula = f"{self._formula} + poly({', '.join(numbers)}, degree={degree})"
            model = _without_warnings(self._softmax, formula)
            if len(model.exog_names) > len(last.results.model.exog_names):
                last = self._enter(f"softmax of degree {degree}", *_quietly(model.fit))
                least, failures = min(least, last.value), 0 if last.value < least else failures + 1

    def outcome(self, on_separation: str) -> RuleSelection:
        """Rank the fits, and pass on the warnings of the best alone."""
        entries = dict(sorted(self._entries.items(), key=lambda item: _rank(item[1])))
        fits = {name: entry.results for name, entry in entries.items()}
        # One at a time, as a likelihood ratio would test a hypothesis that the rows suggested.
        table = pd.concat([compare({name: fit}) for name, fit in fits.items()])
        table = table[["parameters", "error", "accuracy", "llf"]].rename_axis("structure")
        table.insert(0, "gates", [entry.n_gates for entry in entries.values()])
        table[["aic", "bic"]] = [(fit.aic, fit.bic) for fit in fits.values()]
        table[COLUMNS[self._criterion]] = [entry.value for entry in entries.values()]
        table["trouble"] = [_trouble(fitted_of(fit)) for fit in fits.values()]
        name, leader = next(iter(entries.items()))
        rival = next(own for own, entry in entries.items() if not entry.n_gates)
        if entries[rival].value < leader.value + self._margin:
            name = rival
        for each in entries[name].warned:
            if on_separation == "warn" or each.category is not SeparationWarning:
                warn(f"in the best fit, {name!r}: {each.message}", each.category)
        fits = {own: with_note(fit, _CHOSEN) for own, fit in fits.items()}
        return RuleSelection(table, fits, name, self._criterion, tuple(self._notes))

    def _enter(
        self,
        name: Any,
        results: ClassResults,
        warned: list[warnings.WarningMessage],
        in_fold: FoldSearch | None = None,
    ) -> _Entry:
        if self._criterion == "cv":
            value = held_out_error(results, self._shares, in_fold)
        else:
            value = results.aic if self._criterion == "aic" else results.bic
        self._entries[name] = _Entry(results, value, warned)
        self._advance(f"{name}: {value:.6g}")
        return self._entries[name]

    def _charge_of_a_parameter(self) -> float:
        """In log-likelihood, with any design effect. BIC's guides the search for "cv" too."""
        first = self._first
        each = 1.0 if self._criterion == "aic" else math.log(first.sample_size) / 2
        return each * first.criterion_df / first.n_parameters


def _without_warnings(make: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Make a model. The first has told the user what there is to say of the data."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return make(*args, **options)


def _quietly(
    fit: Callable[..., ClassResults], **options: Any
) -> tuple[ClassResults, list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        return fit(disp=False, **options), warned


def _from_next_start(
    starts: Iterator[Array], training: Likelihood, parameters: ParameterMap
) -> Array:
    gates = next(starts)
    start = parameters.point_of(np.vstack([np.zeros(gates.shape[1]), gates]))
    return local_minimum(training, start, _FOLD_CONTROLS).point


def _rank(entry: _Entry) -> tuple[float, int]:
    return math.inf if math.isnan(entry.value) else round(entry.value, _DECIMALS), entry.n_gates


def _numbers(fitted: Fitted) -> list[str]:
    """The formula's numbers that can be squared to some effect, as a formula spells them."""
    (evaluated,) = fitted.data.whole.collect()
    numbers = [
        axis.expression
        for axis in fitted.info.design.axes
        if isinstance(axis, Variable)
        and axis.part is None
        and len(np.unique(axis.values(evaluated))) > 2
    ]
    return [each.name if each.column is None else each.code for each in numbers]


def _trouble(fitted: Fitted) -> str:
    kind, result = fitted.separation_kind, fitted.record.result
    found = {
        "separation": kind in ("complete", "quasi-complete"),
        "possible separation": kind == "undetermined",
        "flat gate": kind is None and result.flat is not None,
        "not converged": not result.at_supremum,
        "omitted columns": bool(fitted.parameters.omitted),
    }
    return ", ".join(words for words, holds in found.items() if holds)
