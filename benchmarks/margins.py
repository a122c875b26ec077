"""The time of margins and effects as a multiple of the fit's, and their extra memory.

Times are the least CPU time of three runs on one thread. A fit includes making the model.
"""

import time
import tracemalloc

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from polymnlogit import PolyMNLogit

GRID = {"x": np.linspace(-2, 2, 20)}


def simulated(n_rows, n_classes, n_levels=3, n_columns=1):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(n_rows, n_columns))
    frame = pd.DataFrame(z).add_prefix("z")
    codes, x = rng.integers(n_levels, size=n_rows), rng.normal(size=n_rows)
    exponents = (
        np.column_stack([x, x**2 / 3]) @ rng.normal(0, 0.5, (2, n_classes))
        + z @ rng.normal(0, 0.5 / n_columns**0.5, (n_columns, n_classes))
        + rng.normal(0, 0.3, (n_levels, n_classes))[codes]
    )
    y = (exponents + rng.gumbel(size=exponents.shape)).argmax(axis=1)
    return frame.assign(x=x, g=pd.Categorical(codes), y=y)


def margins(res):
    return res.margins(at=GRID).summary_frame()


def get_margeff(res):
    return res.get_margeff().summary_frame()


WIDE = " + ".join(f"z{at}" for at in range(300))
# What is computed, its right-hand side and the formula's name, and the arguments of `simulated`.
CASES = [
    (margins, "poly(x, 3) + z0 + g", None, (1_000_000, 3)),
    (margins, "poly(x, 3) * g + z0", None, (1_000_000, 3)),
    (margins, "poly(x, z0, 4)", None, (250_000, 3)),
    (margins, "poly(x, z0, 4)", None, (1_000_000, 3)),
    (get_margeff, "x + g", "400 levels", (60_000, 2, 400)),
    (get_margeff, "poly(x, 3) + g", "400 levels", (40_000, 4, 400)),
    (get_margeff, "x + g", "400 levels, separated", (6_000, 3, 400)),
    (get_margeff, WIDE, "300 numeric columns", (20_000, 3, 3, 300)),
]


def timed(function, *arguments):
    """The least CPU seconds of three calls, and the result."""
    times = []
    for _ in range(3):
        start = time.process_time()
        result = function(*arguments)
        times.append(time.process_time() - start)
    return min(times), result


def fit(right, frame):
    return PolyMNLogit.from_formula(f"y ~ {right}", frame).fit(n_jobs=1, on_separation="ignore")


def peak_megabytes(function, res):
    tracemalloc.start()
    function(res)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    print("| command | model | rows | classes | fit, s | command, s | fits | peak MB |")
    print("|---|---|---|---|---|---|---|---|")
    for function, right, name, sizes in CASES:
        fitting, res = timed(fit, right, simulated(*sizes))
        seconds, _ = timed(function, res)
        model = name if right is WIDE else f"`{right}`" + (f", {name}" if name else "")
        print(
            f"| `{function.__name__}` | {model} | {sizes[0]:,} | {sizes[1]} | {fitting:.2f} | "
            f"{seconds:.2f} | {seconds / fitting:.2g} | {peak_megabytes(function, res):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
