"""The true models of `coverage.py`, and the ways in which it samples them.

A table has these columns.

| column | is |
|---|---|
| x | a number that varies within and between clusters, and has an effect |
| t | a treatment of whole clusters, which has an effect |
| z | a number that is constant within clusters, and has none |
| f | a factor of five levels that varies within clusters, and has none |
| u0, u1, u2 | the cluster's random intercepts, which are zero unless the fit shrinks a factor |
| rarity | a constant, which leaves the last of three classes about a tenth of the rows |
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import polymnlogit

NULL_TERMS = ["z", "f[T.b]", "f[T.c]", "f[T.d]", "f[T.e]"]
SLOPES = {"x": 0.7, "x^2": -0.2, "t": 0.5}
OTHER_SLOPES = {"x": -0.5, "x^2": 0.2, "t": -0.4}
# The subclasses of the GSP and JNDDE are unit normals in x. The middle one is class 0.
CENTRES, SHARES = np.array([0.0, -2.0, 2.0]), np.array([0.45, 0.2, 0.35])
# The share of a cluster's rows whose outcome comes from one random number.
SHARED_DRAWS = 0.35


def exponent(rows, slopes):
    return slopes["x"] * rows["x"] + slopes["x^2"] * rows["x"] ** 2 + slopes["t"] * rows["t"]


# Each gives the probabilities (rows, classes).
def logit(rows):
    first, second = (
        exponent(rows, SLOPES) - 0.2,
        exponent(rows, OTHER_SLOPES) - 0.3 - rows["rarity"],
    )
    return softmax(np.c_[rows["u0"], first + rows["u1"], second + rows["u2"]], axis=1)


def ordinal_exponent(rows):
    return exponent(rows, SLOPES) + rows["u1"] - rows["u0"]


def cumulative(rows):
    below = expit(np.outer(0.9 + rows["rarity"], [0, 1]) - ordinal_exponent(rows)[:, None])
    return np.diff(below, prepend=0, append=1)


def adjacent(rows):
    thresholds = [0, 0.3, 0.7] + np.outer(rows["rarity"], [0, 0, 1])
    return softmax(np.outer(ordinal_exponent(rows), [0, 1, 2]) - thresholds, axis=1)


def stages(first, second):
    """For the chances of passing the first stage, and then the second."""
    return np.c_[1 - first, first * (1 - second), first * second]


def sequential(rows):
    return stages(
        expit(ordinal_exponent(rows)), expit(ordinal_exponent(rows) - 0.2 - rows["rarity"])
    )


def logical(rows):
    return stages(
        expit(exponent(rows, SLOPES)), expit(exponent(rows, OTHER_SLOPES) + 0.3 - rows["rarity"])
    )


def subclasses(rows):
    parts = softmax(np.log(SHARES) + np.outer(rows["x"], CENTRES) - CENTRES**2 / 2, axis=1)
    return np.c_[parts[:, 0], 1 - parts[:, 0]]


@dataclass(frozen=True)
class Family:
    model: type
    probabilities: Callable
    slopes: dict  # by the first level of the index of `params`
    penalties: list
    options: dict = field(default_factory=dict)

    @property
    def is_convex(self):
        return self.model in (polymnlogit.PolyMNLogit, polymnlogit.PolyOrdinal)

    @property
    def has_subclasses(self):
        return "subclasses" in self.options


def ordinal(probabilities):
    options = {"kind": probabilities.__name__}
    penalties = ["none", "ridge", "smooth", "shrunk"]
    return Family(polymnlogit.PolyOrdinal, probabilities, {"all": SLOPES}, penalties, options)


FAMILIES = {
    "logit": Family(
        polymnlogit.PolyMNLogit,
        logit,
        {1: SLOPES, 2: OTHER_SLOPES},
        ["none", "firth", "ridge", "smooth", "shrunk"],
    ),
    "cumulative": ordinal(cumulative),
    "adjacent": ordinal(adjacent),
    "sequential": ordinal(sequential),
    "logical": Family(
        polymnlogit.LogicalLogit,
        logical,
        {"u": SLOPES, "v": OTHER_SLOPES},
        ["none", "ridge"],
        {"rules": {0: "~u", 1: "u & ~v", 2: "u & v"}},
    ),
    "GSP": Family(polymnlogit.GSP, subclasses, {}, ["none", "ridge"], {"subclasses": {1: 2}}),
    "JNDDE": Family(polymnlogit.JNDDE, subclasses, {}, ["none"], {"subclasses": {1: 2}}),
}


@dataclass(frozen=True)
class Sample:
    sizes: list  # of the clusters
    weighted: bool = False
    strata: int = 0
    domain: bool = False
    replicates: bool = False
    imputed: bool = False
    rare_class: bool = True

    @property
    def clustered(self):
        return max(self.sizes) > 1

    @property
    def covariances(self):
        """Those that suit it. With weights the default is HC0, and with a design "survey"."""
        if self.replicates:
            return ["survey"]
        if self.strata:
            return ["survey", "jackknife"]
        if self.clustered:
            return ["cluster", "jackknife", "bootstrap", "survey"]
        robust = ["HC0", "jackknife", "bootstrap", "survey"]
        return robust if self.weighted else ["default", *robust]


Survey = partial(Sample, weighted=True)
SAMPLES = {
    "independent": Sample([1] * 600),
    "weighted": Sample([1] * 600, weighted=True),
    "few": Sample([50] * 12),
    "uneven": Sample([150, 90, 60, 40] + [10] * 26),
    "ordinary": Sample([10, 14] * 25, rare_class=False),
    "stratified": Survey([15] * 40, strata=20),
    "domain": Survey([25] * 40, strata=20, domain=True),
    "replicates": Survey([20] * 30, strata=15, replicates=True),
    "imputed": Sample([1] * 600, imputed=True),
    "panel": Sample([4] * 150),
}


def draw_rows(sample, family, rng, *, random_intercepts):
    """The columns of a new sample, without its outcome."""
    count = len(sample.sizes)
    cluster = np.repeat(np.arange(count), sample.sizes)
    n = len(cluster)
    rows = {
        "cluster": cluster,
        "x": 0.6 * rng.normal(size=count)[cluster] + 0.8 * rng.normal(size=n),
        "t": (rng.random(count) < 0.4)[cluster].astype(int),
        "z": rng.normal(size=count)[cluster],
        "f": rng.choice(list("abcde"), n),
        "rarity": np.full(n, 1.5 if sample.rare_class else 0.0),
        "w": np.ones(n),
        "inside": np.ones(n, bool),
    }
    if family.has_subclasses:
        rows["x"] += rng.choice(CENTRES, n, p=SHARES)
    for name in "u0", "u1", "u2":
        # The log odds between two classes have a standard deviation of 0.8.
        rows[name] = rng.normal(0, 0.8 / np.sqrt(2) if random_intercepts else 0, count)[cluster]
    if sample.weighted:
        # Weights that vary with x would leave JNDDE a population whose subclasses are not normal.
        tilt = 0.0 if family.model is polymnlogit.JNDDE else 0.2
        rows["w"] = rng.lognormal(tilt * np.tanh(rows["x"]), 0.5)
    if sample.strata:
        rows["stratum"] = cluster % sample.strata
        if not family.has_subclasses:
            rows["x"] += np.linspace(-0.5, 0.5, sample.strata)[rows["stratum"]]
    if sample.domain:
        # Some PSUs have next to nobody in the domain.
        rows["inside"] = rng.random(n) < rng.beta(1.2, 0.8, count)[cluster]
    return rows


def draw_outcome(rows, family, rng, *, random_intercepts):
    """Sharing a draw makes a cluster's rows dependent, and leaves each row's probabilities."""
    n = len(rows["x"])
    draws = rng.random(n)
    if not random_intercepts:
        draws = np.where(rng.random(n) < SHARED_DRAWS, rng.random(n)[rows["cluster"]], draws)
    return (draws[:, None] > family.probabilities(rows).cumsum(axis=1)[:, :-1]).sum(axis=1)


def imputations(table, rng, m=5):
    """Lose t at random given y, and impute it from draws of its logit on all the other columns."""
    lost = rng.random(len(table)) < np.where(table.y == 0, 0.35, 0.15)
    x, dummies = table.x.to_numpy(), pd.get_dummies(table[["y", "f"]].astype(str), drop_first=True)
    columns = np.c_[np.ones(len(table)), x, x**2, table.z, dummies].astype(float)
    res = polymnlogit.PolyMNLogit(table.t.to_numpy()[~lost], columns[~lost]).fit()
    return [
        table.assign(t=np.where(lost, rng.random(len(table)) < expit(columns @ params), table.t))
        for params in rng.multivariate_normal(res.params, res.cov_params(), m)
    ]
