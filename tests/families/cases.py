"""The families that the common tests run on. A new one is a line in `CASES`."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
from families.probit import Probit
from scipy.special import softmax

from polymnlogit import GSP, JNDDE, LogicalLogit, PolyMNLogit, PolyOrdinal


@dataclass(frozen=True)
class Case:
    model: type
    exponent: str  # what a hypothesis calls one of the exponents
    outcome: str = "y"
    model_options: dict = field(default_factory=dict)
    fit_options: dict = field(default_factory=dict)

    def fit(self, data, outcome=None, **options):
        formula = f"{outcome or self.outcome} ~ x + z"
        model = self.model.from_formula(formula, data, **self.model_options, **options)
        return model.fit(**self.fit_options)


TREE = {"rules": {"A": "~u", "B": "u & v", "C": "u & ~v"}}
OVERLAPPING = {"rules": {"A": "~u", "B": "v", "C": "u & ~v"}}
WITH_OR = {"rules": {"B": "u | v", "other": "else"}}
SPLIT_B = {"subclasses": {"B": 2}}
IN_ORDER = {"order": ["B", "A", "C"]}

CASES = {
    "logit": Case(PolyMNLogit, "B"),
    "probit": Case(Probit, "other", "is_a"),
    "gsp": Case(GSP, "B:2", "y", SPLIT_B, {"n_starts": 3}),
    "jndde": Case(JNDDE, "B:2", "y", SPLIT_B, {"n_starts": 3, "tol": 1e-13}),
    "logical": Case(LogicalLogit, "u", "y", TREE),
    "logical, normalised": Case(LogicalLogit, "u", "y", OVERLAPPING, {"normalize": True}),
    "logical, with or": Case(LogicalLogit, "u", "is_b", WITH_OR, {"n_starts": 4}),
    "cumulative": Case(PolyOrdinal, "all", "y", IN_ORDER),
    "cumulative probit": Case(PolyOrdinal, "all", "y", IN_ORDER | {"link": "probit"}),
    "cumulative cloglog": Case(PolyOrdinal, "all", "y", IN_ORDER | {"link": "cloglog"}),
    "partly parallel": Case(PolyOrdinal, "all", "y", IN_ORDER | {"nonparallel": ["z"]}),
    "adjacent": Case(PolyOrdinal, "B|A", "y", IN_ORDER | {"kind": "adjacent", "nonparallel": True}),
    "sequential": Case(PolyOrdinal, "all", "y", IN_ORDER | {"kind": "sequential"}),
}


def simulated(n=400, seed=0):
    """Three classes, of which B lies on both sides of x. z is positive, for elasticities."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(0, 1.5, n), rng.uniform(1, 4, n)
    exponents = [0 * x + 0.3 * x, 2 * x - 1.5, -2 * x - 2.5, 0.8 * z - 2]
    chosen = (softmax(exponents, axis=0).cumsum(axis=0) < rng.random(n)).sum(axis=0)
    y, rows = np.array(list("ABBC"))[chosen], np.arange(n)
    return pd.DataFrame(
        {
            "y": y,
            "is_a": np.where(y == "A", "A", "other"),
            "is_b": np.where(y == "B", "B", "other"),
            "x": x,
            "z": z,
            "w": rng.uniform(0.5, 2, n),
            "times": rng.integers(1, 4, n),
            "stratum": rows % 4,
            "psu": rows % 40,
        }
    )


DATA = simulated()


@cache
def fitted(name):
    return CASES[name].fit(DATA)


def differences(function, point, step=1e-5):
    """Central differences, with a last axis for the entries of the point."""
    steps = step * np.eye(len(point))
    slopes = [(function(point + h) - function(point - h)) / (2 * step) for h in steps]
    return np.stack(slopes, axis=-1)
