"""Time polymnlogit and its peers on the same data: python benchmarks/speed.py [WORKLOAD ...]

Our time runs from the DataFrame and formula to standard errors and the separation verdict. A
peer's time includes building its design. Each contender runs in a process of its own, under a
memory and a time cap, and counts only if it reaches the best log-likelihood.
"""

import json
import resource
import subprocess
import sys
import time
import warnings

import numpy as np
from workloads import WORKLOADS

MEMORY_CAP, TIME_CAP = 12 * 2**30, 60
SAME_LIKELIHOOD = 1e-7  # relative


def design(workload, data):
    from sklearn.preprocessing import PolynomialFeatures

    x = data[workload.columns].to_numpy(dtype=float)
    expand = PolynomialFeatures(workload.degree, include_bias=False)
    return x if workload.degree == 1 else expand.fit_transform(x)


def likelihood(probabilities, data):
    return float(np.log(probabilities[np.arange(len(data)), data.y]).sum())


# Each contender fits, and returns a function that gives its log-likelihood outside the timing.
def ours(workload, data):
    from polymnlogit import PolyMNLogit

    results = PolyMNLogit.from_formula(workload.formula, data).fit()
    assert results.bse.notna().all() and results.separation.exists
    return lambda: results.llf


def scikit_learn(solver):
    def contender(workload, data):
        from sklearn.linear_model import LogisticRegression

        x = design(workload, data)
        model = LogisticRegression(C=np.inf, solver=solver, tol=1e-8, max_iter=10_000).fit(
            x, data.y
        )
        return lambda: likelihood(model.predict_proba(x), data)

    return contender


def statsmodels(workload, data):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    if workload.rows < 10_000:
        model = smf.mnlogit(workload.formula, data)
    else:
        kind = sm.Logit if workload.classes == 2 else sm.MNLogit
        model = kind(data.y.to_numpy(), np.c_[np.ones(len(data)), design(workload, data)])
    results = model.fit(disp=False)
    return lambda: results.llf


def glum(workload, data):
    from glum import GeneralizedLinearRegressor

    x = design(workload, data)
    model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-8).fit(x, data.y)
    return lambda: likelihood(np.c_[1 - model.predict(x), model.predict(x)], data)


CONTENDERS = {
    "polymnlogit": ours,
    "newton-cholesky": scikit_learn("newton-cholesky"),
    "lbfgs": scikit_learn("lbfgs"),
    "statsmodels": statsmodels,
    "glum": glum,
}


def measure(name, contender):
    """Print the best time so far after each run, so that a time cap loses only later runs."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    warnings.simplefilter("ignore")
    workload, times = WORKLOADS[name], []
    data = workload.data()
    while len(times) < 2 or sum(times) < 10 and len(times) < (50 if len(data) < 10_000 else 7):
        start = time.perf_counter()
        llf = CONTENDERS[contender](workload, data)
        times.append(time.perf_counter() - start)
        print(json.dumps([min(times), llf()]), flush=True)


def run(name, contender):
    """(seconds, log-likelihood), or None if it does not apply or breaks a cap."""
    if (
        contender == "glum"
        and WORKLOADS[name].classes > 2
        or (name, contender) == ("table", "statsmodels")
    ):
        return None
    command = [sys.executable, __file__, "--measure", name, contender]
    try:
        output = subprocess.run(command, capture_output=True, timeout=TIME_CAP).stdout
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout
    return json.loads(output.splitlines()[-1]) if output else (np.inf, -np.inf)


def main(names):
    print(f"| workload | {' | '.join(CONTENDERS)} | against the fastest peer |")
    print("|---" * (len(CONTENDERS) + 2) + "|")
    for name in names:
        runs = [run(name, contender) for contender in CONTENDERS]
        best = max(llf for _, llf in filter(None, runs))
        cells, valid = [], []
        for seconds, llf in (found or (None, None) for found in runs):
            if seconds is None or seconds == np.inf:
                cells.append("" if seconds is None else "failed or over a cap")
            elif best - llf > SAME_LIKELIHOOD * abs(best):
                cells.append(f"{seconds:.3g} s, {best - llf:.2g} short")
            else:
                cells.append(f"{seconds:.3g} s")
                valid.append(seconds)
        assert cells[0].endswith(" s"), f"polymnlogit did not reach the maximum: {cells[0]}"
        print(
            f"| {name} | {' | '.join(cells)} | {min(valid[1:]) / valid[0]:.1f} times |", flush=True
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(*sys.argv[2:])
    else:
        main(sys.argv[1:] or WORKLOADS)
