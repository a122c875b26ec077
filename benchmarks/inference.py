"""The level of the goodness-of-fit test, and the cost of the bootstrap."""

import time

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import softmax

import polymnlogit

# By class, for 1, x, x² and g = b.
TRUTH = np.array([[0, 0, 0, 0], [0.5, 0.8, -0.4, 0.5], [-0.5, -0.5, 0.3, -0.6]])


def probabilities(x, b):
    return softmax(np.column_stack([np.ones_like(x), x, x**2, b]) @ TRUTH.T, 1)


def rejections(n_rows, repeats):
    """How often, in percent, the goodness-of-fit test rejects the true model at 5%."""
    rng, p_values = np.random.default_rng(0), []
    for _ in range(repeats):
        x, b = rng.normal(size=n_rows), rng.random(n_rows) < 0.4
        y = (rng.random((n_rows, 1)) > probabilities(x, b).cumsum(axis=1)[:, :-1]).sum(axis=1)
        res = smf.polymnlogit("y ~ poly(x, 2) + g", pd.DataFrame({"x": x, "g": b, "y": y})).fit()
        p_values.append(res.goodness_of_fit().pvalue)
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


if __name__ == "__main__":
    print(f"goodness of fit rejects a true model in {rejections(1000, 2000):.1f}%")
    print(f"500 bootstrap replicates cost {bootstrap_cost():.2f} of 500 fits")
