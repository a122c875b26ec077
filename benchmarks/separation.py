"""What the verdict on separation costs: python benchmarks/separation.py"""

import cProfile
import time
import timeit
import warnings
from functools import partial

import numpy as np
from sklearn.datasets import load_digits
from workloads import WORKLOADS, Workload

from polymnlogit import PolyMNLogit, poly
from polymnlogit.numerics.separation.existence import judge


def fit(formula, data):
    return PolyMNLogit.from_formula(formula, data).fit(on_separation="ignore", disp=False)


def best_time(function):
    return min(timeit.repeat(function, number=1, repeat=3, timer=time.process_time))


def share_of_the_verdict(workload):
    """The time in `judge` over that of the rest of a fit, as the profiler sees them."""
    data, verdicts, totals = workload.data(), [], []
    for _ in range(3):
        with cProfile.Profile(time.process_time) as profile:
            fit(workload.formula, data)
        seconds = {entry.code: entry.totaltime for entry in profile.getstats()}
        verdicts.append(seconds[judge.__code__])
        totals.append(seconds[fit.__code__])
    return min(verdicts) / (min(totals) - min(verdicts))


def separated_fits():
    """100,000 rows, 3 classes and 15 terms."""
    workload = Workload(100_000, 3, 2, 4)
    data = workload.data()
    columns, radius = poly(data.x1, data.x2, 4), np.hypot(data.x1, data.x2)
    slopes = (np.random.default_rng(seed).normal(size=(14, 3)) for seed in range(5))
    quartics = [(columns @ matrix).argmax(axis=1) for matrix in slopes]
    one_class_apart = [np.where(region, 2, data.y % 2) for region in (radius < 0.5, data.x1 < -0.3)]
    ordinary = best_time(partial(fit, workload.formula, data))
    yield "none", ordinary, 1
    for labels in (*quartics, np.digitize(radius, [0.5, 0.9]), *one_class_apart):
        work = partial(fit, workload.formula, data.assign(y=labels))
        seconds = best_time(work)
        yield work().separation.kind, seconds, seconds / ordinary


def empty_cells():
    """A factor of 12 levels, of which three lack a class, beside the same rows with none empty."""
    data = Workload(100_000, 3, 2, 2).data()
    data["g"] = np.arange(len(data)) % 12
    emptied = data.assign(y=np.where(data.y == data.g, (data.y + 1) % 3, data.y))
    ordinary, separated = (
        best_time(partial(fit, "y ~ poly(x1, x2, 2) + C(g)", table)) for table in (data, emptied)
    )
    return separated / ordinary


def summary_of_digits():
    """The seconds of the fit, and of its first summary."""
    data = load_digits(as_frame=True).frame
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some pixels are always blank
        start = time.process_time()
        results = fit("target ~ .", data)
        fitted = time.process_time()
        str(results.summary())
    return fitted - start, time.process_time() - fitted


if __name__ == "__main__":
    for name, workload in WORKLOADS.items():
        print(f"The verdict adds {share_of_the_verdict(workload):.1%} to {name}")
    for kind, seconds, ratio in separated_fits():
        print(f"Separation {kind}: {seconds:.3f} s, {ratio:.1f} times the ordinary fit")
    print(f"Empty cells: {empty_cells():.1f} times the ordinary fit")
    print("Digits: the fit takes {:.2f} s, and its summary {:.2f} s".format(*summary_of_digits()))
