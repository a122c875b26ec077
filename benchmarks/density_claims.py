"""The claims of Arribas and others for JNDDE, tested by held-out log loss over many seeds.

Usage: python benchmarks/density_claims.py [seeds]

The default 100 seeds take about 15 minutes on one core, and give the same table every time.

On simulated data the loss is the excess over the true posterior's. Probabilities are floored at
1e-15 for every method, so that one overconfident row costs at most 34.5 nats.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.mixture import GaussianMixture

from polymnlogit import GSP, JNDDE, PolyMNLogit, datasets

SEEDS = 100
TEST_ROWS = 5000
UNLABELLED = 1000
FLOOR = 1e-15


@dataclass(frozen=True)
class Split:
    """Labelled, unlabelled and test rows, and the true posterior of the last if it is known."""

    x: np.ndarray
    y: np.ndarray
    unlabelled: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    truth: np.ndarray | None = None

    def frame(self, x: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(x).add_prefix("x")

    def loss(self, probabilities: np.ndarray) -> float:
        logs = np.log(np.maximum(np.asarray(probabilities), FLOOR))
        if self.truth is None:
            return -logs[np.arange(len(logs)), self.test_y].mean()
        return (self.truth * (np.log(np.maximum(self.truth, FLOOR)) - logs)).sum(axis=1).mean()


def circle(
    rng: np.random.Generator, labels: int, clusters: int, radius: float, df: float = np.inf
) -> Split:
    """Unit Gaussians on a circle, or Student's t if `df` is finite. Cluster i is of class i % 3."""
    angles = 2 * np.pi * np.arange(clusters) / clusters
    centres = radius * np.column_stack([np.cos(angles), np.sin(angles)])

    def draw(y: np.ndarray) -> np.ndarray:
        noise = rng.normal(size=(len(y), 2))
        if np.isfinite(df):
            noise /= np.sqrt(rng.chisquare(df, (len(y), 1)) / df)
        return centres[y + 3 * rng.integers(clusters // 3, size=len(y))] + noise

    y, test_y = np.arange(3).repeat(labels), rng.integers(3, size=TEST_ROWS)
    x, unlabelled, test_x = draw(y), draw(rng.integers(3, size=UNLABELLED)), draw(test_y)
    squares = ((test_x[:, None] - centres) ** 2).sum(axis=2)
    logs = -(df + 2) / 2 * np.log1p(squares / df) if np.isfinite(df) else -squares / 2
    truth = softmax(logs, axis=1).reshape(TEST_ROWS, -1, 3).sum(axis=1)
    return Split(x, y, unlabelled, test_x, test_y, truth)


def real(rng: np.random.Generator, labels: int, x: np.ndarray, y: np.ndarray) -> Split:
    """Some labels a class. Half of the other rows are unlabelled, and half are the test."""
    x, y = np.asarray(x, dtype=float), pd.factorize(np.asarray(y), sort=True)[0]
    chosen = np.concatenate([rng.permutation(np.flatnonzero(y == k))[:labels] for k in set(y)])
    unlabelled, test = np.array_split(rng.permutation(np.setdiff1d(range(len(y)), chosen)), 2)
    return Split(x[chosen], y[chosen], x[unlabelled], x[test], y[test])


def problems() -> dict[str, tuple[Callable[[np.random.Generator], Split], int]]:
    """Each problem's source, and the subclasses a class that the mixture methods are given."""
    iris, anes = datasets.load("iris"), datasets.load("anes96")
    wine, cancer = load_wine(), load_breast_cancer()
    simulated = {
        "3 Gaussians, 5 labels": (5, 3, 1.5),
        "3 Gaussians, 200 labels": (200, 3, 1.5),
        "3 Gaussians far apart, 30 labels": (30, 3, 3.5),
        "6 Gaussians, 10 labels": (10, 6, 3.0),
        "6 Gaussians, 200 labels": (200, 6, 3.0),
        "6 Gaussians far apart, 30 labels": (30, 6, 6.0),
        "3 heavy-tailed (t, 3 df), 10 labels": (10, 3, 1.5, 3.0),
        "3 heavy-tailed (t, 3 df), 200 labels": (200, 3, 1.5, 3.0),
    }
    tables = {
        "iris": (iris.drop(columns="species"), iris["species"]),
        "wine (4 variables)": (wine.data[:, :4], wine.target),
        "breast cancer (4 variables)": (cancer.data[:, [0, 1, 4, 8]], cancer.target),
        "anes96 vote": (anes[["selfLR", "age", "educ", "income"]], anes["vote"]),
    }
    return {
        name: (lambda rng, sizes=sizes: circle(rng, *sizes), sizes[1] // 3)
        for name, sizes in simulated.items()
    } | {
        f"{name}, 10 labels": (partial(real, labels=10, x=x, y=y), 1)
        for name, (x, y) in tables.items()
    }


def train(split: Split, unlabelled: bool = False) -> tuple[str, pd.DataFrame]:
    data = split.frame(split.x)
    formula, data = "y ~ " + " + ".join(data), data.assign(y=split.y)
    return formula, pd.concat([data, split.frame(split.unlabelled)]) if unlabelled else data


def jndde(
    split: Split, subclasses: int, unlabelled: bool = False, components: int = 1
) -> np.ndarray:
    sizes = {"subclasses": subclasses, "n_components": components}
    results = JNDDE.from_formula(*train(split, unlabelled), **sizes).fit(rng=0)
    return results.predict(split.frame(split.test_x))


def gsp(split: Split, subclasses: int) -> np.ndarray:
    results = GSP.from_formula(*train(split), subclasses=subclasses).fit(rng=0)
    return results.predict(split.frame(split.test_x))


def logit(split: Split, subclasses: int, penalty: str | None = None) -> np.ndarray:
    """Of degree 1 for one cluster a class, and of degree 2 for two."""
    data = train(split)[1]
    formula = f"y ~ poly({', '.join(data.columns[:-1])}, degree={subclasses})"
    results = PolyMNLogit.from_formula(formula, data).fit(penalty=penalty)
    return results.predict(split.frame(split.test_x))


def discriminant(split: Split, subclasses: int, kind: type) -> np.ndarray:
    centre, scale = split.x.mean(axis=0), split.x.std(axis=0)
    fitted = kind().fit((split.x - centre) / scale, split.y)
    return fitted.predict_proba((split.test_x - centre) / scale)


def mixtures(split: Split, subclasses: int) -> np.ndarray:
    """A GaussianMixture for each class. All classes have the same number of labels."""
    mixture = GaussianMixture(subclasses, n_init=3, random_state=0)
    logs = [mixture.fit(split.x[split.y == k]).score_samples(split.test_x) for k in set(split.y)]
    return softmax(logs, axis=0).T


METHODS = {
    "JNDDE": jndde,
    "JNDDE + unlabelled": partial(jndde, unlabelled=True),
    "same, 2 components": partial(jndde, unlabelled=True, components=2),
    "GSP": gsp,
    "PolyMNLogit": logit,
    "PolyMNLogit, Firth": partial(logit, penalty="firth"),
    "LDA": partial(discriminant, kind=LinearDiscriminantAnalysis),
    "QDA": partial(discriminant, kind=QuadraticDiscriminantAnalysis),
    "mixture per class": mixtures,
}


def losses(split: Split, subclasses: int) -> dict[str, float]:
    found = {}
    for name, method in METHODS.items():
        try:
            found[name] = split.loss(method(split, subclasses))
        except np.linalg.LinAlgError:  # QDA refuses a class whose covariance is singular
            found[name] = np.inf
    return found


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print()


def main(seeds: int = SEEDS) -> None:
    warnings.simplefilter("ignore")  # separation and divergence are among the things measured
    medians, effects = [], []
    for name, (source, subclasses) in problems().items():
        print(name, file=sys.stderr)
        splits = (source(np.random.default_rng(seed)) for seed in range(seeds))
        table = pd.DataFrame([losses(split, subclasses) for split in splits])
        cells = table.median().map(
            "{:.4f}".format if table.median().min() < 0.01 else "{:.3f}".format
        )
        medians.append([name, *(f"**{c}**" if c == min(cells, key=float) else c for c in cells)])
        without, using = table["JNDDE"], table["JNDDE + unlabelled"]
        pairs = [f"{f(without):.4f} → {f(using):.4f}" for f in (np.median, np.mean)]
        effects.append([name, *pairs, f"{(using > without).mean():.0%}"])
    print(f"Median held-out log loss over {seeds} seeds\n")
    print_table(["problem", *METHODS], medians)
    print("JNDDE without and with the unlabelled rows\n")
    print_table(["problem", "median", "mean", "seeds harmed"], effects)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
