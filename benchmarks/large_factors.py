"""Commands after a fit with a large factor: python benchmarks/large_factors.py [levels ...]

The model is `y ~ x + C(g)`, with three classes and 30 rows to a level. Every level has every
class, so that the factor has a Wald test. Times are CPU seconds, and multiples of the fit's.
Memory is the peak that tracemalloc sees in a second run.
"""

import sys
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd

from polymnlogit import PolyMNLogit
from polymnlogit.common.limits import MAX_PARAMETERS

ROWS_IN_A_LEVEL = 30
FORMULA = "y ~ x + C(g)"


def table(levels):
    rng = np.random.default_rng(0)
    g = np.arange(levels * ROWS_IN_A_LEVEL) % levels
    x = rng.normal(size=len(g))
    exponents = np.outer(x, [0, 0.5, -0.5]) + rng.normal(0, 0.3, (levels, 3))[g]
    y = (exponents + rng.gumbel(size=exponents.shape)).argmax(axis=1)
    y[: 3 * levels] = np.repeat([0, 1, 2], levels)
    return pd.DataFrame({"y": y, "x": x, "g": g})


def commands(data):
    def fit(weights=None, **options):
        return PolyMNLogit.from_formula(FORMULA, data, weights=weights).fit(**options)

    results = fit()
    grid = {"x": np.linspace(-2, 2, 8_000)}
    small = PolyMNLogit.from_formula("y ~ x", data.tail(500)).fit()
    found = {
        "fit": fit,
        "anova()": results.anova,
        'anova(test="wald")': lambda: results.anova(test="wald"),
        "test_combine()": results.test_combine,
        "get_influence()": results.get_influence,
        'odds_ratios("g")': lambda: results.odds_ratios("g"),
        "cov_params() of 8,000 margins": small.margins(at=grid).cov_params,
    }
    if len(results.params) > MAX_PARAMETERS:  # below it, the whole sandwich takes cubic time
        found["fit with clusters"] = lambda: fit(cov_type="cluster", cov_kwds={"groups": "g"})
        found["fit with weights"] = lambda: fit(weights=1 + np.arange(len(data)) % 7)
    return found


def seconds(command):
    """And whether it was refused."""
    start = time.process_time()
    try:
        command()
    except ValueError:
        return time.process_time() - start, True
    return time.process_time() - start, False


def megabytes(command):
    tracemalloc.start()
    seconds(command)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| levels | command | seconds | fits | peak MB |\n" + "|---" * 5 + "|")
    for levels in map(int, sys.argv[1:] or [2_500, 8_000]):
        of_fit = None
        for name, command in commands(table(levels)).items():
            taken, refused = seconds(command)
            of_fit = of_fit or taken
            fits = "refused" if refused else f"{taken / of_fit:.1f}"
            print(f"| {levels:,} | `{name}` | {taken:.2f} | {fits} | {megabytes(command):.0f} |")
