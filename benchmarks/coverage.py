"""Whether p values and intervals hold their level or warn, on a grid of seeded simulations.

A cell is named sample/family/penalty/covariance. With no names, all of `CELLS` run. Any other
combination can be named too:

    python benchmarks/coverage.py few/logit/none/jackknife --details

Only *silent* results are judged: those that came without a warning, and were not withheld.
"""

import argparse
import gc
import time
import zlib
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import coverage_commands as commands
import numpy as np
import pandas as pd
from coverage_truths import FAMILIES, SAMPLES, draw_outcome, draw_rows, imputations
from scipy import stats
from scipy.linalg import hadamard

import polymnlogit

# Every valid pair of a sample, a family, a penalty and a covariance is in some cell.
CELLS = """
domain/adjacent/ridge/jackknife
domain/cumulative/shrunk/survey
domain/logical/none/survey
domain/logit/firth/survey
domain/sequential/smooth/survey
few/GSP/none/cluster
few/JNDDE/none/cluster
few/adjacent/smooth/survey
few/cumulative/shrunk/default
few/logical/ridge/cluster
few/logit/firth/bootstrap
few/logit/none/jackknife
few/sequential/shrunk/jackknife
imputed/adjacent/smooth/HC0
imputed/cumulative/none/jackknife
imputed/logical/none/default
imputed/logit/firth/survey
imputed/sequential/ridge/bootstrap
independent/GSP/ridge/default
independent/JNDDE/none/default
independent/adjacent/smooth/default
independent/cumulative/none/survey
independent/logical/none/jackknife
independent/logit/firth/default
independent/logit/none/bootstrap
independent/sequential/none/HC0
ordinary/GSP/none/cluster
ordinary/JNDDE/none/cluster
ordinary/adjacent/ridge/jackknife
ordinary/cumulative/shrunk/default
ordinary/logical/none/bootstrap
ordinary/logit/firth/cluster
ordinary/logit/none/cluster
ordinary/sequential/smooth/survey
panel/GSP/none/cluster
panel/JNDDE/none/cluster
panel/adjacent/none/cluster
panel/cumulative/smooth/cluster
panel/logical/none/survey
panel/logit/firth/survey
panel/logit/ridge/jackknife
panel/logit/shrunk/bootstrap
panel/sequential/shrunk/default
replicates/adjacent/shrunk/survey
replicates/cumulative/ridge/survey
replicates/logical/none/survey
replicates/logit/firth/survey
replicates/sequential/smooth/survey
stratified/adjacent/shrunk/survey
stratified/cumulative/smooth/survey
stratified/logical/none/survey
stratified/logit/firth/survey
stratified/sequential/ridge/jackknife
uneven/GSP/none/cluster
uneven/JNDDE/none/cluster
uneven/adjacent/shrunk/default
uneven/cumulative/smooth/bootstrap
uneven/logical/ridge/survey
uneven/logit/firth/jackknife
uneven/sequential/shrunk/cluster
weighted/GSP/none/HC0
weighted/JNDDE/none/HC0
weighted/adjacent/none/bootstrap
weighted/cumulative/ridge/HC0
weighted/logical/none/HC0
weighted/logit/firth/HC0
weighted/logit/smooth/jackknife
weighted/sequential/none/survey
""".split()  # noqa: SIM905

# The most that a 5% test may reject, and a 95% interval miss.
LIMITS = {"test": 0.08, "interval": 0.09}
# A count of errors is beyond simulation error if it has less chance than this at the limit.
CHANCE = 0.01
# The few silent results among many warned ones are a selection. So errors are counted against at
# least this share of the samples.
LEAST_SHARE = 0.25
BOOTSTRAP_REPLICATES = 50
# Independent rows leave the jackknife in this many groups, as a refit for each row takes hours.
JACKKNIFE_GROUPS = 20
REFITTED_AGAIN = ["independent", "few", "replicates"]
COVARIANCES = ["default", "HC0", "cluster", "jackknife", "bootstrap", "survey"]
PENALTIES = {
    "none": {},
    "firth": {"penalty": "firth"},
    "ridge": {"penalty": "ridge", "alpha": "auto"},
    "smooth": {"penalty": "smooth"},
    "shrunk": {"penalty": "smooth", "shrink": ["C(cluster)"]},
}


class Cell(NamedTuple):
    sample: str
    family: str
    penalty: str
    covariance: str

    @property
    def formula(self):
        if FAMILIES[self.family].has_subclasses:
            return "y ~ x + z"
        if self.penalty == "smooth":
            return "y ~ poly(x, 4) + t + poly(z, 4) + f"
        return "y ~ poly(x, 2) + t + z + f" + (" + C(cluster)" if self.penalty == "shrunk" else "")

    @property
    def is_valid(self):
        """Whether the package offers it, and the covariance suits the sample."""
        sample, family = SAMPLES[self.sample], FAMILIES[self.family]
        if self.penalty not in family.penalties:
            return False
        if self.penalty == "shrunk" and not sample.clustered:
            return False
        if self.penalty == "shrunk" and self.covariance == "default":
            return not sample.weighted
        if self.covariance not in sample.covariances:
            return False
        if family.has_subclasses:
            return self.covariance in ("default", "HC0", "cluster") and not sample.imputed
        return True


def pairs_of(cells):
    return {pair for cell in cells for pair in combinations(cell, 2)}


def missing_pairs():
    """The pairs that some valid cell has, and none of `CELLS`."""
    cells = (Cell(*parts) for parts in product(SAMPLES, FAMILIES, PENALTIES, COVARIANCES))
    valid = pairs_of(cell for cell in cells if cell.is_valid)
    return sorted(valid - pairs_of(name.split("/") for name in CELLS))


def design_of(sample, table):
    if not sample.replicates:
        strata = "stratum" if sample.strata else None
        return polymnlogit.SurveyDesign(weights="w", strata=strata, psu="cluster")
    # Fay's method: a Hadamard matrix says which PSU of each stratum a replicate favours.
    signs = hadamard(sample.strata + 1)[1:][table.stratum]
    signs *= np.where(table.cluster < sample.strata, 1, -1)[:, None]
    weights = table[["w"]].to_numpy() * (1 + signs / 2)
    return polymnlogit.SurveyDesign(weights="w", replicates=weights, method="fay", rho=0.5)


def fit(cell, table, rng):
    sample, family = SAMPLES[cell.sample], FAMILIES[cell.family]
    model_options, options = dict(family.options), dict(PENALTIES[cell.penalty])
    if sample.strata or cell.covariance == "survey":
        model_options["survey"] = design_of(sample, table)
    elif sample.weighted:
        model_options["weights"] = "w"
    if sample.domain:
        model_options["subset"] = table.inside
    if family.has_subclasses:
        options["n_starts"] = 2
    if cell.covariance != "default":
        options |= {"cov_type": cell.covariance, "cov_kwds": {}}
    if cell.covariance in ("cluster", "jackknife", "bootstrap") and sample.clustered:
        options["cov_kwds"]["groups"] = "cluster"
    elif cell.covariance == "jackknife":
        table = table.assign(group=table.cluster % JACKKNIFE_GROUPS)
        options["cov_kwds"]["groups"] = "group"
    if cell.covariance == "bootstrap":
        options["cov_kwds"] |= {"n": BOOTSTRAP_REPLICATES, "rng": rng.integers(2**31)}
    options["n_jobs"] = 1
    if sample.imputed:
        frames = imputations(table, rng)
        return polymnlogit.fit_imputed(
            cell.formula, frames, options, model=family.model, **model_options
        )
    return family.model.from_formula(cell.formula, table, **model_options).fit(**options)


def simulate(cell, repeats):
    sample, family = SAMPLES[cell.sample], FAMILIES[cell.family]
    rng = np.random.default_rng(zlib.crc32("/".join(cell).encode()))
    shrunk = cell.penalty == "shrunk"
    draws = [draw_rows(sample, family, rng, random_intercepts=shrunk) for _ in range(1000)]
    everyone = {name: np.concatenate([rows[name] for rows in draws]) for name in draws[0]}
    population = commands.Averages.over(everyone, family)
    # Sampled rows repeat a covariance's refits, so few cells take both. Effects are taken once.
    refits = sample.replicates or cell.covariance in ("jackknife", "bootstrap")
    sampled_margins = not refits or (cell.family == "logit" and cell.sample in REFITTED_AGAIN)
    sampled_effects = (sample.imputed or sample.clustered) and not refits
    record = commands.Record()
    for number in range(repeats):
        rows = draw_rows(sample, family, rng, random_intercepts=shrunk)
        while rows["t"].min() == rows["t"].max():
            rows = draw_rows(sample, family, rng, random_intercepts=shrunk)
        table = pd.DataFrame(
            rows | {"y": draw_outcome(rows, family, rng, random_intercepts=shrunk)}
        )
        res, warned = record.attempt(partial(fit, cell, table, rng))
        if res is None:
            continue
        trial = commands.Trial(record, number, res, warned)
        truth = commands.true_coefficients(res, family, cell.penalty)
        commands.coefficients(trial, truth)
        commands.joint_tests(trial, truth, family, cell.penalty)
        groups = table.t if family.has_subclasses else "t"
        if not sample.imputed:  # whose groups differ from one imputation to the next
            these = commands.Averages.over(rows, family)
            commands.averages(trial, groups, these, "fixed", effects=not sampled_effects)
        if sampled_margins:
            commands.averages(trial, groups, population, "sampled", effects=sampled_effects)
        if family.model is polymnlogit.PolyOrdinal and cell.penalty == "none" and not refits:
            commands.parallel_slopes(trial)
        commands.predictions(trial, family, rows)
        if family.is_convex:
            commands.odds_ratios(trial, family)
    return record


def judge(record, repeats):
    """A row for each command's intervals or tests, in percent of its silent results."""
    lines = []
    for (command, kind), results in record.errors.items():
        wrong = pd.DataFrame(results)  # (samples, results)
        errors, silent = wrong.sum(), wrong.count()
        counted = np.maximum(silent, round(LEAST_SHARE * repeats))
        rates = 100 * errors / counted
        lines.append(
            {
                "command": command,
                "kind": kind,
                "warned": 100 - 100 * silent.mean() / repeats,
                "wrong": 100 * errors.sum() / counted.sum(),
                "worst": rates.max(),
                "which": rates.idxmax(),
                "fails": (stats.binom.sf(errors - 1, counted, LIMITS[kind]) < CHANCE).any(),
            }
        )
    return pd.DataFrame(lines)


def table_row(cell, verdicts):
    """The share warned, and the figures of the cell's worst command."""
    intervals, tests = (verdicts.wrong[verdicts.kind == kind] for kind in ("interval", "test"))
    figures = [verdicts.warned.mean(), 100 - intervals.max(), tests.max()]
    failures = "; ".join(verdicts.command[verdicts.fails].unique())
    return f"| {' | '.join([*cell, *(f'{value:.1f}' for value in figures), failures])} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", default=CELLS)
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--details", action="store_true", help="print each command and warning")
    parser.add_argument("--missing", action="store_true", help="only list the pairs not covered")
    arguments = parser.parse_args()
    if arguments.missing:
        print("\n".join(" with ".join(pair) for pair in missing_pairs()))
        return
    gc.freeze()  # spares the collector the imported modules
    print("| sample | family | penalty | covariance | warned | covers | rejects | fails |")
    print("|---" * 8 + "|")
    for name in arguments.cells:
        cell, start = Cell(*name.split("/")), time.process_time()
        record = simulate(cell, arguments.repeats)
        verdicts = judge(record, arguments.repeats)
        print(table_row(cell, verdicts), flush=True)
        if arguments.details:
            print(verdicts.round(1).to_string(index=False))
            for text, count in sorted(record.reasons.items(), key=lambda pair: -pair[1])[:6]:
                print(f"{count:6} {text}")
            print(f"{time.process_time() - start:.1f} CPU seconds\n", flush=True)


if __name__ == "__main__":
    main()
