"""How often the 95% intervals hold the truth, in seeded simulations.

Three classes, `y ~ poly(x, 2) + g`. The rows' variables are drawn once and the outcomes anew each
time, since the errors of averages take the variables as fixed.
"""

import argparse
import time

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit, softmax

import polymnlogit

FORMULA = "y ~ poly(x, 2) + g"
# By class, for 1, x, x² and g = b.
TRUTH = np.array([[0, 0, 0, 0], [0.5, 0.8, -0.4, 0.5], [-0.5, -0.5, 0.3, -0.6]])
TERMS = ["Intercept", "x", "x^2", "g[T.b]"]
NEW = pd.DataFrame({"x": [-1.5, 0, 1.5] * 2, "g": list("aaabbb")})
GRID = [-1.0, 1.0]
STRATA = 16


def probabilities(x, b):
    x, b = np.broadcast_arrays(x, b)
    return softmax(np.column_stack([np.ones_like(x), x, x**2, b]) @ TRUTH.T, 1)


def truths(x, b, weights):
    """Each kind of estimate, in the order of its table."""

    def average(values):
        return np.average(values, 0, weights)

    slopes = (probabilities(x + 1e-6, b) - probabilities(x - 1e-6, b)) / 2e-6
    changes = probabilities(x, 1) - probabilities(x, 0)
    low, high = (average(probabilities(value, b)) for value in GRID)
    return {
        "coefficients": TRUTH[1:].ravel(),
        "probabilities": probabilities(NEW.x.to_numpy(), (NEW.g == "b").to_numpy()).ravel(),
        "effects": np.c_[average(slopes), average(changes)].ravel(),
        "margins": np.c_[low, high].ravel(),
        "contrasts": high - low,
        "risk ratios": high / low,
        "odds ratios": np.exp(TRUTH[1:, 1] + TRUTH[1:, 2]),
    }


def intervals(res, method):
    """The bounds (estimates, 2) of each kind."""
    margins = res.margins(at={"x": GRID})
    effects = res.get_margeff().summary_frame()
    tables = {
        "effects": effects.loc[[(label, name) for label in range(3) for name in ("x", "g[T.b]")]],
        "margins": margins.summary_frame(),
        "contrasts": margins.contrast("x").summary_frame(),
        "risk ratios": margins.contrast("x", scale="ratio").summary_frame(),
        "odds ratios": res.odds_ratios("x", values=[1], versus=0).summary_frame(),
    }
    return {
        "coefficients": res.conf_int(method=method).loc[
            [(k, term) for k in (1, 2) for term in TERMS]
        ],
        "probabilities": res.get_prediction(NEW).summary_frame()[["ci_lower", "ci_upper"]],
        **{kind: table.iloc[:, 4:6] for kind, table in tables.items()},
    }


def imputations(data, rng, m=10):
    """Lose g at random, given y. Then impute it from draws of its own logit."""
    lost = rng.random(len(data)) < np.where(data.y == 0, 0.4, 0.2)
    # The true odds of b given x and y hold a smooth function of x, and a shift for each class.
    model = smf.polymnlogit("g ~ poly(x, 3) + C(y)", data[~lost])
    res, frames = model.fit(), []
    for params in rng.multivariate_normal(res.params, res.cov_params(), m):
        chance = expit(model.predict(params, data, which="linear")["b"])
        frames.append(
            data.assign(g=data.g.mask(lost, np.where(rng.random(len(data)) < chance, "b", "a")))
        )
    return frames


# Each takes the table and a generator, and fits.
def plain(data, rng):
    return smf.polymnlogit(FORMULA, data).fit()


def weighted(data, rng):
    return smf.polymnlogit(FORMULA, data, weights="w").fit()


def clustered(data, rng):
    return smf.polymnlogit(FORMULA, data).fit(cov_type="cluster", cov_kwds={"groups": "cluster"})


def survey(data, rng):
    design = polymnlogit.SurveyDesign(weights="w", strata=data.cluster // 2, psu="cluster")
    return smf.polymnlogit(FORMULA, data, survey=design).fit()


def bootstrap(data, rng):
    return smf.polymnlogit(FORMULA, data).fit(cov_type="bootstrap", cov_kwds={"n": 99, "rng": rng})


def pooled(data, rng):
    return polymnlogit.fit_imputed(FORMULA, imputations(data, rng))


def simulate(fit, n_rows, repeats, *, cluster_size=1, shared=0.5):
    """Percentages of hits by kind. A share `shared` of the rows use their cluster's draw."""
    rng = np.random.default_rng(0)
    groups = np.arange(n_rows) // cluster_size
    # In a survey's few large PSUs the variables vary within each, as age and sex do.
    owners = np.arange(n_rows) if fit is survey else groups
    x = 0.8 * rng.normal(size=n_rows)[owners] + 0.6 * rng.normal(size=n_rows)
    b = (rng.random(n_rows) < 0.4)[owners]
    data = pd.DataFrame({"x": x, "g": np.where(b, "b", "a"), "cluster": groups})
    data["w"] = rng.lognormal(0, 0.5, n_rows) if fit in (weighted, survey) else 1.0
    truth, edges = truths(x, b, data.w), probabilities(x, b).cumsum(axis=1)[:, :-1]
    hits = {kind: [] for kind in truth}
    for _ in range(repeats):
        # Sharing a draw leaves each row's probabilities as they are.
        draws = np.where(
            rng.random(n_rows) < shared, rng.random(n_rows)[groups], rng.random(n_rows)
        )
        res = fit(data.assign(y=(draws[:, None] > edges).sum(axis=1)), rng)
        for kind, bounds in intervals(res, "percentile" if fit is bootstrap else "wald").items():
            lower, upper = bounds.to_numpy().T
            hits[kind].append((lower <= truth[kind]) & (truth[kind] <= upper))
    return {kind: 100 * np.mean(found, axis=0) for kind, found in hits.items()}


def rejections(n_rows, repeats):
    """How often, in percent, the goodness-of-fit test rejects the true model at 5%."""
    rng, p_values = np.random.default_rng(0), []
    for _ in range(repeats):
        x, b = rng.normal(size=n_rows), rng.random(n_rows) < 0.4
        y = (rng.random((n_rows, 1)) > probabilities(x, b).cumsum(axis=1)[:, :-1]).sum(axis=1)
        p_values.append(plain(pd.DataFrame({"x": x, "g": b, "y": y}), rng).goodness_of_fit().pvalue)
    return 100 * np.mean(np.array(p_values) < 0.05)


def bootstrap_cost():
    """The CPU time of 500 replicates of anes96, over that of 500 fits from the formula."""
    data, formula = (
        polymnlogit.datasets.load("anes96"),
        "PID ~ logpopul + selfLR + age + educ + income",
    )
    start = time.process_time()
    for _ in range(500):
        smf.polymnlogit(formula, data).fit(n_jobs=1)
    middle = time.process_time()
    smf.polymnlogit(formula, data).fit(cov_type="bootstrap", n_jobs=1)
    return (time.process_time() - middle) / (middle - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--only", nargs="*", help="the first words of the rows to run")
    arguments = parser.parse_args()
    repeats, kinds = arguments.repeats, truths(np.zeros(1), np.zeros(1), None)
    print(f"| sample | {' | '.join(kinds)} |\n{'|---' * (len(kinds) + 1)}|")
    for name, fit, n_rows, share, options in [
        ("independent rows", plain, 3000, 1, {}),
        ("sampling weights", weighted, 3000, 1, {}),
        ("300 clusters of 10", clustered, 3000, 1, {"cluster_size": 10}),
        ("ignoring those clusters", plain, 3000, 0.2, {"cluster_size": 10}),
        ("survey, 16 df", survey, 200 * STRATA, 1, {"cluster_size": 100, "shared": 0.15}),
        ("bootstrap", bootstrap, 1000, 0.5, {}),
        ("10 imputations", pooled, 1000, 0.5, {}),
    ]:
        if not arguments.only or name.split()[0].strip(",") in arguments.only:
            shares = simulate(fit, n_rows, int(share * repeats), **options).values()
            cells = [f"{s.mean():.1f} ({s.min():.1f} to {s.max():.1f})" for s in shares]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    if not arguments.only or "other" in arguments.only:
        print(f"goodness of fit rejects a true model in {rejections(1000, 2 * repeats):.1f}%")
        print(f"500 bootstrap replicates cost {bootstrap_cost():.2f} of 500 fits")


if __name__ == "__main__":
    main()
