"""Time a cross-validated lasso path against glmnet and saga: python benchmarks/lasso.py [TABLE ...]

All three get the same strengths and five folds, and one thread. Times are CPU seconds. Ours runs
from the array to the fit at the best strength, with the part that makes the model in brackets.
glmnet needs Rscript. saga is stopped once it has used six times our time, and is then
shown with a ">".
"""

import multiprocessing
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from polymnlogit import PolyMNLogit

FOLDS, SAGA_CAP = 5, 6

GLMNET = """
suppressMessages(library(glmnet))
given <- commandArgs(TRUE)
numbers <- function(name) readBin(file.path(given[1], name), "double", 1e8)
y <- numbers("y"); x <- matrix(numbers("x"), length(y), byrow = TRUE)
family <- if (length(unique(y)) == 2) "binomial" else "multinomial"
set.seed(0)
used <- system.time(fit <- cv.glmnet(x, factor(y), family = family, nfolds = 5,
    lambda = numbers("alphas") / length(y), type.multinomial = given[2]))
cat(used[["user.self"]] + used[["sys.self"]], min(fit$cvm) / 2)
"""


def simulated(rows, columns, classes):
    """Neighbouring columns have correlation 0.5, and ten of them matter."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(rows, columns + 1))
    x = (noise[:, 1:] + noise[:, :-1]) / np.sqrt(2)
    exponents = x[:, rng.choice(columns, 10, replace=False)] @ rng.normal(size=(10, classes))
    return x, (0.7 * exponents + rng.gumbel(size=(rows, classes))).argmax(axis=1)


def digits():
    from sklearn.datasets import load_digits

    return load_digits(return_X_y=True)


# The data, and whether the penalty is grouped.
TABLES = {
    "tall": (lambda: simulated(20_000, 50, 4), False),
    "wide": (lambda: simulated(200, 2_000, 4), False),
    "tall-binary": (lambda: simulated(50_000, 50, 2), False),
    "wide-binary": (lambda: simulated(200, 4_000, 2), False),
    "wide-grouped": (lambda: simulated(200, 2_000, 4), True),
    "digits": (digits, False),
}


def ours(x, y, grouped):
    start = time.process_time()
    model = PolyMNLogit(y, np.c_[np.ones(len(x)), x])
    reading = time.process_time() - start
    path = model.fit_path(grouped=grouped, folds=FOLDS)
    assert path.best.converged
    return time.process_time() - start, reading, path.table


def glmnet(x, y, alphas, grouped):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"x": x, "y": y, "alphas": alphas}.items():
            np.asarray(values, dtype=float).tofile(Path(folder, name))
        Path(folder, "run.R").write_text(GLMNET)
        command = ["Rscript", f"{folder}/run.R", folder, "grouped" if grouped else "ungrouped"]
        return map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())


def saga(x, y, alphas, cap, seconds):
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.preprocessing import scale

    warnings.simplefilter("ignore")
    start = time.process_time()
    limit = int(start + cap) + 1
    resource.setrlimit(resource.RLIMIT_CPU, (limit, limit))
    lasso = {"penalty": "elasticnet"} if LogisticRegressionCV().penalty != "deprecated" else {}
    LogisticRegressionCV(
        Cs=1 / alphas, cv=FOLDS, l1_ratios=[1], solver="saga", scoring="neg_log_loss", **lasso
    ).fit(scale(x), y)
    seconds.value = time.process_time() - start


def capped_saga(x, y, alphas, cap):
    seconds = multiprocessing.Value("d", np.nan)
    process = multiprocessing.Process(target=saga, args=(x, y, alphas, cap, seconds))
    process.start()
    process.join()
    if process.exitcode > 0:
        raise RuntimeError("saga failed")
    return f"> {cap:.0f}" if np.isnan(seconds.value) else f"{seconds.value:.1f}"


def main(names):
    print("| table | shape | classes | ours (model) | cv.glmnet | saga | our loss | glmnet's |")
    print("|---" * 8 + "|")
    for name in names:
        make, grouped = TABLES[name]
        x, y = make()
        seconds, reading, table = ours(x, y, grouped)
        alphas, least = table.index.to_numpy(), table["cv_error"].min()
        theirs, loss = glmnet(x, y, alphas, grouped) if shutil.which("Rscript") else [np.nan] * 2
        slow = "" if grouped else capped_saga(x, y, alphas, SAGA_CAP * seconds)
        print(
            f"| {name} | {len(x):,} × {x.shape[1]:,} | {len(set(y))} | {seconds:.1f} "
            f"({reading:.1f}) | {theirs:.1f} | {slow} | {least:.3f} | {loss:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1:] or TABLES)
