"""How time and memory grow with the rows: python benchmarks/scaling.py

Memory is the peak that tracemalloc sees beyond the input, as a multiple of the design matrix
(rows × columns × 8 bytes). The model stays alive while each later step is measured.
"""

import resource
import timeit
import tracemalloc
from functools import partial

from speed import MEMORY_CAP, ours
from workloads import WORKLOADS

from polymnlogit import PolyMNLogit


def seconds(workload, rows):
    return min(timeit.repeat(partial(ours, workload, workload.data(rows=rows)), number=1, repeat=3))


def peaks(workload):
    data = workload.data().assign(cluster=lambda frame: frame.index // 10)
    tracemalloc.start()
    model = PolyMNLogit.from_formula(workload.formula, data)
    results = model.fit()
    steps = [
        lambda: None,
        lambda: model.fit(cov_type="HC0"),
        lambda: model.fit(cov_type="cluster", cov_kwds={"groups": "cluster"}),
        lambda: results.predict(data),
    ]
    for step in steps:
        step()
        yield tracemalloc.get_traced_memory()[1] / (8 * len(data) * len(model.exog_names))
        tracemalloc.reset_peak()
    tracemalloc.stop()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    print("| workload | time at 10 times the rows | memory: fit | HC0 | cluster | `predict` |")
    print("|---" * 6 + "|")
    for name in ("curve", "surface", "table", "binary"):
        workload = WORKLOADS[name]
        growth = seconds(workload, 10 * workload.rows) / seconds(workload, workload.rows)
        memory = " | ".join(f"{peak:.2f}" for peak in peaks(workload))
        print(f"| {name} | {growth:.1f} times | {memory} |", flush=True)
