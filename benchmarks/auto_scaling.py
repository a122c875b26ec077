"""CPU time and peak memory of `fit_auto` as the table grows, and of a large smooth surface."""

import time
import tracemalloc

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import polymnlogit


def table(n_rows, n_numbers, n_classes):
    """Curves, a product and a factor, with a tenth of the first column missing."""
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=(n_rows, n_numbers)), rng.integers(0, 8, n_rows)
    effects = np.column_stack([np.sin(2 * x[:, 0]), x[:, 1] * x[:, 2], x[:, 3], g % 3])
    exponents = effects @ rng.normal(size=(4, n_classes)) / 2
    rows = pd.DataFrame(x).add_prefix("x")
    y = (exponents + rng.gumbel(size=exponents.shape)).argmax(axis=1)
    return rows.assign(x0=rows.x0.mask(rng.random(n_rows) < 0.1), g=g.astype(str), y=y)


def auto(rows):
    polymnlogit.fit_auto("y ~ .", rows, disp=False)


def surface(rows):
    numbers = rows.drop(columns="g").fillna(0)
    polymnlogit.PolyMNLogit.from_formula("y ~ poly(., 2)", numbers).fit(penalty="smooth")


def main():
    print("| fit | rows | numbers | classes | CPU seconds | MB |")
    for fit, *shape in [
        (auto, 20_000, 10, 3),
        (auto, 200_000, 10, 3),
        (auto, 1_000, 3_000, 3),
        (surface, 1_000, 30, 6),
    ]:
        rows, start = table(*shape), time.process_time()
        fit(rows)
        seconds = time.process_time() - start
        tracemalloc.start()
        fit(rows)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"| {fit.__name__} | {' | '.join(map(str, shape))} | {seconds:.1f} | {peak:.0f} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
