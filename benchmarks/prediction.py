"""Held-out log loss of `AutoClassifier` and of untuned boosting: python benchmarks/prediction.py

Every method gets the same stratified 70% of a table, and is scored on the rest. Times are CPU
seconds on one thread, from the table to the predictions. mlbench's tables need R.

CatBoost and EBM take hours together, so their figures are read from prediction_peers.csv.
`--peer catboost` or `--peer ebm` prints that peer's rows anew; it needs catboost or interpret-core.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from prediction_tables import TABLES
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

STORED = Path(__file__).with_name("prediction_peers.csv")
LEAST_PROBABILITY = 1e-15  # as scikit-learn's log_loss, so that no one row makes a loss infinite
MOST_LEVELS = 255  # that HistGradientBoosting takes


def text_columns(table):
    return [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]


def auto(train, labels, test):
    from polymnlogit.sklearn import AutoClassifier

    return AutoClassifier().fit(train, labels).predict_proba(test)


def boosting(train, labels, test):
    types = {
        name: pd.CategoricalDtype(train[name].value_counts().index[:MOST_LEVELS])
        for name in text_columns(train)
    }
    classifier = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    return classifier.fit(train.astype(types), labels).predict_proba(test.astype(types))


def catboost(train, labels, test):
    from catboost import CatBoostClassifier

    text = text_columns(train)
    train, test = (rows.fillna(dict.fromkeys(text, "missing")) for rows in (train, test))
    classifier = CatBoostClassifier(
        cat_features=text, thread_count=1, verbose=False, allow_writing_files=False
    )
    return classifier.fit(train, labels).predict_proba(test, thread_count=1)


def ebm(train, labels, test):
    from interpret.glassbox import ExplainableBoostingClassifier

    return ExplainableBoostingClassifier(n_jobs=1).fit(train, labels).predict_proba(test)


def held_out(method, predictors, labels):
    """The log loss, and the seconds."""
    train, test, known, unknown = train_test_split(
        predictors, labels, test_size=0.3, stratify=labels, random_state=0
    )
    start = time.process_time()
    probabilities = method(train, known, test)
    seconds = time.process_time() - start
    own = probabilities[np.arange(len(test)), np.searchsorted(np.unique(known), unknown)]
    return -np.log(np.maximum(own, LEAST_PROBABILITY)).mean(), seconds


def report(title, losses, seconds):
    print(title)
    for peer in losses.columns.drop("auto"):
        ratios = (losses.auto / losses[peer]).dropna()
        print(
            f"  against {peer}: lower loss on {(ratios < 1).sum()} of {len(ratios)}, "
            f"{np.exp(np.log(ratios).mean()):.3f} of its loss in the geometric mean, in "
            f"{seconds.auto[ratios.index].sum() / seconds[peer].sum():.3f} of its time"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=[table.source for table in TABLES])
    parser.add_argument("--peer", choices=["catboost", "ebm"])
    arguments = parser.parse_args()
    tables = [table for table in TABLES if table.source in arguments.tables]
    methods = [globals()[arguments.peer]] if arguments.peer else [auto, boosting]
    rows = []
    for table in tables:
        predictors, labels = table.load()
        for method in methods:
            rows.append((table.source, method.__name__, *held_out(method, predictors, labels)))
            print("{},{},{:.5f},{:.2f}".format(*rows[-1]), flush=True)
    if arguments.peer:
        return
    stored = pd.read_csv(STORED)
    found = pd.concat([pd.DataFrame(rows, columns=stored.columns), stored])
    found = found.pivot(index="table", columns="method").loc[[table.source for table in tables]]
    print(found.round(3).to_string())
    report("All tables", found.loss, found.seconds)
    blind = [table.source for table in tables if not table.is_for_design]
    report("Tables not used for the design", found.loss.loc[blind], found.seconds.loc[blind])


if __name__ == "__main__":
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")
        main()
