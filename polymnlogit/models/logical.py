"""Classes as logical combinations of binary gates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from polymnlogit.design import recipe
from polymnlogit.design.notices import listing
from polymnlogit.design.rules import Rules, parse_rules
from polymnlogit.execution.threads import threads
from polymnlogit.models import logical_fitting
from polymnlogit.models.base import ClassModel
from polymnlogit.models.fitting import Options
from polymnlogit.models.logical_gates import gate_model
from polymnlogit.models.logical_results import LogicalLogitResults
from polymnlogit.models.saving import stored_as


@stored_as("Logic")
@dataclass(frozen=True)
class Logic:
    rules: dict[int, str]  # by the class's position, in the user's order, which orders the gates
    sides: tuple[int, ...]  # each gate's right-hand side in the design


@stored_as("LogicalLogit")
class LogicalLogit(ClassModel):
    """Each class is a rule over independent gates, and each gate a binary logit.

    A class's score is the probability that its rule is true. Probabilities are the scores divided
    by their sum.

    Parameters
    ----------
    endog : array_like
        Labels of any type, or a column of counts or probabilities for each class.
    exog : array_like
        The columns of every gate. No intercept is added: include a column of ones.
    rules : dict
        A rule for each class, from names of gates, ``~`` (not), ``&`` (and), ``|`` (or) and
        brackets. The names are yours to choose.
    weights, freq_weights, var_weights, missing
        As for `PolyMNLogit`.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("three_lines")
    >>> rules = {"A": "u & ~v", "B": "v & ~w", "C": "w & ~u"}
    >>> model = polymnlogit.LogicalLogit.from_formula("y ~ x1 + x2", df, rules=rules)
    >>> res = model.fit(on_separation="ignore")
    >>> len(res.params), bool((res.predict(which="class") == df.y).all())
    (9, True)
    """

    _specification: Logic

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        rules: Mapping[Any, str],
        weights: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        missing: str = "raise",
    ) -> None:
        gates = _gates(rules)
        kinds = {"weights": weights, "freq_weights": freq_weights, "var_weights": var_weights}
        self._read(recipe.from_arrays(endog, exog, missing=missing, **kinds))
        self._specify(rules, [0] * len(gates))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        drop_cols: Any = None,
        *,
        rules: Mapping[Any, str],
        gate_formulas: Mapping[str, str] | None = None,
        weights: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        missing: str = "drop",
        engine: str | None = None,
        eval_env: Any = None,
    ) -> LogicalLogit:
        """Make the model from a formula, whose right-hand side is that of every gate.

        `gate_formulas`, such as ``{"u": "poly(x, 2)"}``, replaces it for some gates. The other
        arguments are those of the class and of `PolyMNLogit.from_formula`.
        """
        gates = _gates(rules)
        if gate_formulas is not None and not isinstance(gate_formulas, Mapping):
            raise TypeError("gate_formulas must be a dict, as in {'u': 'poly(x, 2)'}")
        own = dict(gate_formulas or {})
        if unknown := [name for name in own if name not in gates]:
            raise ValueError(
                f"gate_formulas names {listing(unknown)}, but the rules' gates are {listing(gates)}"
            )
        model = cls._blank()
        model._read(
            recipe.from_formula(
                formula,
                data,
                subset,
                drop_cols,
                other_sides=list(own.values()),
                missing=missing,
                engine=engine,
                eval_env=eval_env,
                weights=weights,
                freq_weights=freq_weights,
                var_weights=var_weights,
            )
        )
        model._specify(rules, [1 + list(own).index(gate) if gate in own else 0 for gate in gates])
        return model

    def _specify(self, rules: Mapping[Any, str], sides: list[int]) -> None:
        texts = {self._facts.outcome.position(k, "rules"): text for k, text in rules.items()}
        if len(texts) < len(rules):
            raise ValueError("rules names a class twice; join its rules with '|'")
        if lacking := [label for at, label in enumerate(self.classes) if at not in texts]:
            raise ValueError(f"rules has no rule for class {listing(lacking)}; give each class one")
        self._specification = Logic(texts, tuple(sides))
        for gate, side in zip(self.gates, sides, strict=True):
            if not self._facts.design.side_columns(side):
                raise ValueError(f"gate {gate!r} has no terms; give it at least an intercept")

    @cached_property
    def _rules(self) -> Rules:
        """With the cases in the order of the classes."""
        texts = self._specification.rules
        parsed = parse_rules(texts)
        return Rules(parsed.gates, tuple(parsed.cases[at] for at in np.argsort(list(texts))))

    @property
    def gates(self) -> list[str]:
        """The gates' names, in order of first appearance in the rules."""
        return list(self._rules.gates)

    @property
    def rules(self) -> dict[Any, str]:
        """Each class's rule."""
        return {self.classes[at]: text for at, text in sorted(self._specification.rules.items())}

    def _gate_model(self, gate: int, n_rows: int = 0) -> ClassModel:
        return gate_model(self, self.gates[gate], np.vstack(self._rules.cases)[:, gate], n_rows)

    def fit(
        self,
        *,
        normalize: bool = False,
        maxiter: int | None = None,
        tol: float | None = None,
        n_starts: int | None = None,
        rng: Any = 0,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        on_separation: str = "warn",
        disp: bool | None = None,
        n_jobs: int | None = None,
    ) -> LogicalLogitResults:
        """Minimise -Σ w y log(score).

        Parameters
        ----------
        normalize : bool
            False takes the scores as they are. With rules that come down to ANDs the problem is
            then convex, and the fit proves whether its estimate exists. True divides the scores by
            their sum, which makes the fit maximum likelihood.
        n_starts : int, optional
            For a fit that is not convex. The first start is the convex fit, if there is one. By
            default that is the only start if its estimate is finite, and otherwise there are 8.
        rng : int or numpy.random.Generator
            Seeds the other starts.
        cov_type : {"nonrobust", "HC0", "HC1", "cluster"}, optional
            By default "nonrobust" for a maximum likelihood fit without `weights`, else "HC0".
        maxiter, tol, cov_kwds, on_separation, disp, n_jobs
            As for `PolyMNLogit.fit`.
        """
        if not isinstance(normalize, bool | np.bool_):
            raise TypeError(f"normalize is {normalize!r}; give True or False")
        options = Options(maxiter=maxiter, tol=tol, on_separation=on_separation, disp=disp)
        with threads(n_jobs), np.errstate(all="ignore"):
            fit = logical_fitting.fit(
                self, bool(normalize), options, n_starts, rng, cov_type, cov_kwds
            )
        return LogicalLogitResults(self, fit)


def _gates(rules: Any) -> tuple[str, ...]:
    """Parsed before the data are read, so that a slip in a rule shows at once."""
    if not isinstance(rules, Mapping) or not rules:
        raise TypeError("rules must map each class to its rule, as in {'A': 'u & v', 'B': '~u'}")
    return parse_rules(rules).gates
