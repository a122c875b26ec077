"""Held-out log loss of untuned fits on real tables: python benchmarks/smoothing.py

Every method gets the same four stratified folds. Times are CPU seconds on one thread, from the
table to the predictions. mgcv runs if Rscript is on the path.
"""

import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer
from smoothing_tables import TABLES
from threadpoolctl import threadpool_limits

from polymnlogit import PolyMNLogit, select_degree

FOLDS, DEGREE = 4, 8
LEAST_PROBABILITY = 1e-15  # as scikit-learn's log_loss, so that no one row makes a loss infinite


def starting_with(letter, data):
    return [name for name in data if name[0] == letter]


def formula(table, data, degree):
    numbers = starting_with("x", data)
    curves = [", ".join(numbers)] if table.joint else numbers
    return "y ~ " + " + ".join([f"poly({x}, {degree})" for x in curves] + starting_with("g", data))


def smooth(table, train, test, outside="extrapolate"):
    model = PolyMNLogit.from_formula(formula(table, train, DEGREE), train)
    return model.fit(penalty="smooth", shrink=True, n_jobs=1).predict(test, outside=outside)


def by_bic(table, train, test):
    return select_degree(formula(table, train, "{degree}"), train, n_jobs=1).best.predict(test)


def pipeline(numbers, classifier, train, test):
    columns = make_column_transformer(
        (numbers, starting_with("x", train)),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), starting_with("g", train)),
    )
    return make_pipeline(columns, classifier).fit(train, train.y).predict_proba(test)


def splines(table, train, test):
    classifier = LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    return pipeline(SplineTransformer(), classifier, train, test)


def boosting(table, train, test):
    classifier = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    return pipeline("passthrough", classifier, train, test)


METHODS = {
    "smooth": smooth,
    "clipped": partial(smooth, outside="clip"),
    "select_degree": by_bic,
    "splines_cv": splines,
    "boosting": boosting,
}


def log_loss(data, probabilities):
    own = probabilities[np.arange(len(data)), np.unique(data.y, return_inverse=True)[1]]
    return -np.log(np.maximum(own, LEAST_PROBABILITY)).mean()


def held_out(method, table, data, folds):
    probabilities, start = np.empty((len(data), data.y.nunique())), time.process_time()
    for fold in range(FOLDS):
        probabilities[folds == fold] = method(table, data[folds != fold], data[folds == fold])
    return log_loss(data, probabilities), time.process_time() - start


def mgcv(table, data, folds):
    """NaN if it fails or takes over 30 CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        rows, answer = Path(folder, "rows.csv"), Path(folder, "answer.csv")
        data.assign(y=np.unique(data.y, return_inverse=True)[1], fold=folds).to_csv(rows)
        script = Path(__file__).with_name("smoothing_mgcv.R")
        command = ["Rscript", script, rows, answer, str(table.joint)]
        try:
            seconds = subprocess.run(command, capture_output=True, check=True).stdout
        except subprocess.SubprocessError:
            return np.nan, np.nan
        return log_loss(data, pd.read_csv(answer).to_numpy()), float(seconds)


def folds_of(data):
    folds, splitter = np.empty(len(data), int), StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    for fold, (_, rows) in enumerate(splitter.split(data, data.y)):
        folds[rows] = fold
    return folds


def main(with_mgcv):
    found = {}
    for table in TABLES:
        data = table.load()
        folds = folds_of(data)
        row = {name: held_out(method, table, data, folds) for name, method in METHODS.items()}
        found[table.source] = row | ({"mgcv": mgcv(table, data, folds)} if with_mgcv else {})
        print(table.source, file=sys.stderr, flush=True)
    both = pd.DataFrame(found).T
    losses, seconds = both.map(lambda pair: pair[0]), both.map(lambda pair: pair[1])
    print(f"Held-out log loss\n{losses.round(4).to_string()}\n")
    print(f"CPU seconds\n{seconds.round(2).to_string()}\n")
    for name in losses.columns[2:]:
        ran = losses[name].notna()
        ratios = (seconds.smooth / seconds[name])[ran]
        print(
            f"against {name}: lower loss on {(losses.smooth < losses[name]).sum()} of {ran.sum()} "
            f"({(losses.clipped < losses[name]).sum()} if clipped), "
            f"in {seconds.smooth[ran].sum() / seconds[name].sum():.2f} of its total time "
            f"(median {ratios.median():.2f}, at most {ratios.max():.2f})"
        )


if __name__ == "__main__":
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")
        main(shutil.which("Rscript") is not None and "--no-mgcv" not in sys.argv)
