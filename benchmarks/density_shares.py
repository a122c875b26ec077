"""JNDDE's class shares from labels collected by class: their bias, intervals and warning.

Usage: python benchmarks/density_shares.py [samples]

Two unit Gaussians in two variables give 30 labels each, and a pool of 1,000 unlabelled rows.
"""

from __future__ import annotations

import sys
import time
import warnings

import numpy as np
import pandas as pd

from polymnlogit import JNDDE

LABELS, POOL, SAMPLES = 30, 1000, 400
# The second class's share of the pool, the distance between the classes, and options of the fit.
CASES = [
    (0.055, 2.5, {}),
    (0.055, 2.5, {"cov_type": "HC0"}),
    (0.055, 2.5, {"unlabelled_weight": 0}),
    (0.01, 4.0, {}),
    (0.3, 1.5, {}),
]


def model(seed: int, share: float, distance: float, by_class: bool = True) -> JNDDE:
    rng = np.random.default_rng(seed)
    y = 1.0 * (rng.random(2 * LABELS + POOL) < share)
    if by_class:
        y[: 2 * LABELS] = np.arange(2 * LABELS) % 2
    else:
        y[:2] = 0, 1  # a fit needs both classes
    x = rng.normal(size=(len(y), 2)) + np.outer(y, [distance, 0])
    y[2 * LABELS :] = np.nan
    return JNDDE(y, x, subclasses=1)


def intervals(share: float, distance: float, options: dict, samples: int) -> dict[str, float]:
    models = (model(seed, share, distance) for seed in range(samples))
    fits = (m.fit(labelled="by_class", n_starts=1, disp=False, **options) for m in models)
    table = pd.DataFrame([results.class_shares().iloc[1] for results in fits])
    given = table.dropna()
    covers = (given["ci_lower"] < share) & (share < given["ci_upper"])
    return {
        "mean share": table["share"].mean(),
        "without interval": 1 - len(given) / len(table),
        "coverage": covers.mean(),
    }


def with_the_default(share: float, by_class: bool, samples: int) -> dict[str, float]:
    rows = []
    for seed in range(samples):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results = model(seed, share, 2.5, by_class).fit(n_starts=1, disp=False)
        warned = any("collected by class" in str(warning.message) for warning in caught)
        rows.append({"mean share": results.class_shares()["share"].iloc[1], "warned": warned})
    return pd.DataFrame(rows).mean().to_dict()


def main(samples: int = SAMPLES) -> None:
    warnings.simplefilter("ignore")
    print(pd.DataFrame({str(case): intervals(*case, samples) for case in CASES}).T.round(3))
    designs = {"by class": (0.055, True), "random": (0.055, False), "random, even": (0.5, False)}
    default = {name: with_the_default(*design, samples // 2) for name, design in designs.items()}
    print("\nWith labelled='random'", pd.DataFrame(default).T.round(3), sep="\n")
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
