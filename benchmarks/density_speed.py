"""One batch start of JNDDE on 100,000 rows, against scikit-learn's GaussianMixture.

Both fit twelve full Gaussians in two variables, and stop when a pass gains less than the
tolerance in log-likelihood a row. JNDDE's time includes reading the formula.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture

from polymnlogit import JNDDE

ROWS = 100_000
SEEDS = range(3)
TOLERANCES = (1e-3, 1e-5)


def circle(rng: np.random.Generator, wide: float) -> pd.DataFrame:
    """Six clusters on a circle. A share `wide` of the rows has 1.5 times the spread."""
    cluster = rng.integers(6, size=ROWS)
    angle, spread = cluster * np.pi / 3, np.where(rng.random(ROWS) < wide, 1.5, 1.0)
    x1, x2 = 3 * np.array([np.cos(angle), np.sin(angle)]) + spread * rng.normal(size=(2, ROWS))
    return pd.DataFrame({"x1": x1, "x2": x2, "y": cluster % 3})


def ours(data: pd.DataFrame, tol: float, seed: int) -> Any:
    model = JNDDE.from_formula("y ~ x1 + x2", data, subclasses=2, n_components=2)
    return model.fit(n_starts=1, tol=tol, rng=seed, disp=False)


def theirs(data: pd.DataFrame, tol: float, seed: int) -> Any:
    return GaussianMixture(12, tol=tol, max_iter=1000, random_state=seed).fit(data[["x1", "x2"]])


def median_seconds(fit: Callable[..., Any], data: pd.DataFrame, tol: float) -> float:
    times = []
    for seed in SEEDS:
        start = time.perf_counter()
        fit(data, tol, seed)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def main() -> None:
    print("| clusters | tolerance | JNDDE (s) | GaussianMixture (s) | ratio |")
    print("|---|---|---|---|---|")
    for name, wide in [("Gaussian", 0.0), ("heavy-tailed", 0.3)]:
        data = circle(np.random.default_rng(0), wide)
        for tol in TOLERANCES:
            a, b = median_seconds(ours, data, tol), median_seconds(theirs, data, tol)
            print(f"| {name} | {tol:.0e} | {a:.2f} | {b:.2f} | {a / b:.2f} |", flush=True)


if __name__ == "__main__":
    main()
