"""How often the 95% intervals hold the truth, in seeded simulations.

Three classes, `y ~ poly(x, 2) + g`. The rows' variables are drawn once and the outcomes anew each
time, since the errors of average effects take the variables as fixed.
"""

import argparse

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import softmax

import polymnlogit  # noqa: F401

# By class, for 1, x, x² and g = b.
TRUTH = np.array([[0, 0, 0, 0], [0.5, 0.8, -0.4, 0.5], [-0.5, -0.5, 0.3, -0.6]])
TERMS = ["Intercept", "x", "x^2", "g[T.b]"]
NEW = pd.DataFrame({"x": [-1.5, 0, 1.5] * 2, "g": list("aaabbb")})
CLUSTER_SIZE = 10


def probabilities(x, b):
    return softmax(np.column_stack([np.ones_like(x), x, x**2, b * np.ones_like(x)]) @ TRUTH.T, 1)


def true_margins(x, b, weights):
    slopes = (probabilities(x + 1e-6, b) - probabilities(x - 1e-6, b)) / 2e-6
    changes = probabilities(x, 1) - probabilities(x, 0)
    return {"x": np.average(slopes, 0, weights), "g[T.b]": np.average(changes, 0, weights)}


def inside(truth, lower, upper):
    return np.ravel((lower <= truth) & (truth <= upper))


def hits(res, margins):
    """Whether each interval holds its true value."""
    bounds = res.conf_int().loc[[(label, term) for label in (1, 2) for term in TERMS]].to_numpy()
    predicted = res.get_prediction(NEW).summary_frame()
    expected = probabilities(NEW.x.to_numpy(), (NEW.g == "b").to_numpy()).ravel()
    effects = res.get_margeff()
    true_effects = np.array([margins[name] for name in effects.variables])
    return {
        "coefficients": inside(TRUTH[1:].ravel(), *bounds.T),
        "probabilities": inside(expected, predicted.ci_lower, predicted.ci_upper),
        "margins": inside(true_effects, *effects.conf_int().swapaxes(0, 1)),
    }


def simulate(n_rows, repeats, *, clustered=False, weighted=False, cov_type=None):
    rng = np.random.default_rng(0)
    groups = np.arange(n_rows) // (CLUSTER_SIZE if clustered else 1)
    x = 0.8 * rng.normal(size=n_rows)[groups] + 0.6 * rng.normal(size=n_rows)
    b = (rng.random(n_rows) < 0.4)[groups]
    weights = rng.lognormal(0, 0.5, n_rows) if weighted else None
    data = pd.DataFrame({"x": x, "g": np.where(b, "b", "a")})
    margins, edges = true_margins(x, b, weights), probabilities(x, b).cumsum(axis=1)[:, :-1]
    options = {"cov_kwds": {"groups": groups}} if cov_type == "cluster" else {}
    found = []
    for _ in range(repeats):
        # Half the rows use their cluster's draw, which leaves each row's probabilities as they are.
        draws = np.where(rng.random(n_rows) < 0.5, rng.random(n_rows)[groups], rng.random(n_rows))
        data["y"] = (draws[:, None] > edges).sum(axis=1)
        model = smf.polymnlogit("y ~ poly(x, 2) + g", data, weights=weights)
        found.append(hits(model.fit(cov_type=cov_type, **options), margins))
    return [100 * np.mean([one[kind] for one in found], axis=0) for kind in found[0]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--repeats", type=int, default=2000)
    arguments = parser.parse_args()
    clusters = f"{arguments.rows // CLUSTER_SIZE} clusters of {CLUSTER_SIZE}"
    print("| rows | covariance | coefficients | probabilities | margins |\n|---|---|---|---|---|")
    for rows, options in [
        ("independent", {"cov_type": "nonrobust"}),
        ("sampling weights", {"cov_type": "HC0", "weighted": True}),
        (clusters, {"cov_type": "cluster", "clustered": True}),
        (f"{clusters}, ignored", {"cov_type": "nonrobust", "clustered": True}),
    ]:
        shares = simulate(arguments.rows, arguments.repeats, **options)
        cells = [f"{s.mean():.1f} ({s.min():.1f} to {s.max():.1f})" for s in shares]
        print(f"| {rows} | {options['cov_type']} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
