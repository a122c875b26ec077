"""PolyOrdinal beside R's ordinal, VGAM and survey. Run it to rewrite ordinal_peers.json."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import polymnlogit

STORED = Path(__file__).with_suffix(".json")
MODELS = {
    "logit": {},
    "probit": {"link": "probit"},
    "cloglog": {"link": "cloglog"},
    "partial": {"nonparallel": ["x1"]},
    "adjacent": {"kind": "adjacent"},
    "sequential": {"kind": "sequential"},
}


def as_numbers(classes, predictors, counts=1):
    """The table that both sides read, with a made-up survey design."""
    x = pd.get_dummies(predictors, drop_first=True, dtype=float)
    x.columns = [f"x{at + 1}" for at in range(x.shape[1])]
    rows = np.arange(len(x))
    design = {"w": 1 + rows % 7 / 3, "h": rows % 3, "psu": rows % 33}
    return x.assign(y=np.asarray(classes), n=counts, **design)


def election():
    df = polymnlogit.datasets.load("anes96")
    return as_numbers(df.PID // 2, df[["selfLR", "age", "educ"]], 1 + df.index % 2)


def from_r(table):
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(csv := Path(folder, "table.csv"), index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), csv, out := Path(folder, "out")]
        subprocess.run(command, check=True, capture_output=True, timeout=300)
        found = json.loads(out.read_text())
    # nominal_test has no figure where clm fails to fit the larger model.
    return {
        model: {key: value for key, value in figures.items() if None not in np.ravel(value)}
        for model, figures in found.items()
    }


def ours(table, name, wanted):
    """The `wanted` figures of the model of this name."""
    formula = f"y ~ {' + '.join(table.filter(regex='^x'))}"
    if name == "survey":
        design = polymnlogit.SurveyDesign(psu="psu", strata="h", weights="w")
        people = table.loc[table.index.repeat(table.n)].reset_index(drop=True)
        model = polymnlogit.PolyOrdinal.from_formula(formula, people, survey=design)
    else:
        model = polymnlogit.PolyOrdinal.from_formula(
            formula, table, freq_weights="n", **MODELS[name]
        )
    results = model.fit()
    figures = {
        "params": lambda: results.params,
        "bse": lambda: results.bse,
        "llf": lambda: results.llf,
        "anova": lambda: results.anova().statistic,
        "parallel": lambda: results.test_parallel().statistic.drop("all"),
    }
    return {key: np.asarray(figures[key]()) for key in wanted}


if __name__ == "__main__":
    STORED.write_text(json.dumps(from_r(election()), indent=1) + "\n")
