"""Fit Parquet files that exceed the workers' memory: python benchmarks/cluster.py [MILLIONS]"""

import logging
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import dask.dataframe as dd
import numpy as np
from distributed import Client, LocalCluster
from workloads import WORKLOADS

from polymnlogit import PolyMNLogit
from polymnlogit.execution.cluster import DaskRows


def main(millions):
    workload = WORKLOADS["curve"]
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB"}
    quiet = {"dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    counting = mock.patch.object(DaskRows, "map_reduce", autospec=True)
    with tempfile.TemporaryDirectory() as folder:
        for part in range(millions):
            workload.data(seed=part).to_parquet(Path(folder) / f"{part:03}.parquet")
        one_pass = DaskRows.map_reduce
        with LocalCluster(**workers, **quiet) as cluster, Client(cluster), counting as passes:
            passes.side_effect = one_pass
            start = time.perf_counter()
            results = PolyMNLogit.from_formula(workload.formula, dd.read_parquet(folder)).fit()
            seconds = time.perf_counter() - start
    assert results.converged and np.isfinite(results.bse).all()
    print(f"{results.nobs:,} rows, {workload.formula}: {seconds:.1f} s, {passes.call_count} passes")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
