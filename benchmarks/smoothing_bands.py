"""The coverage of a smooth fit's bands, and the size of its tests.

python benchmarks/smoothing_bands.py [samples]
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import softmax

from polymnlogit import PolyMNLogit

ROWS, GRID = 500, np.linspace(0.01, 0.99, 50)
TRUTHS = {
    "sine": lambda x: [0 * x, 1.5 * np.sin(6 * x)],
    "bump, 3 classes": lambda x: [0 * x, 2 * np.exp(-20 * (x - 0.4) ** 2) - 1, 4 * x**2 - 1.5],
    "line, 3 classes": lambda x: [0 * x, 2 * x - 1, 1 - 3 * x],
}


def one_sample(truth, rng):
    """`noise` and `group` have no effect."""
    data = pd.DataFrame(rng.random((ROWS, 2)), columns=["x", "noise"])
    data["group"] = rng.integers(15, size=ROWS)
    exponents = np.array(truth(data.x))
    data["y"] = (exponents + rng.gumbel(size=exponents.shape)).argmax(axis=0)
    curve = PolyMNLogit.from_formula("y ~ poly(x, 8)", data).fit(penalty="smooth")
    bands = curve.get_prediction({"x": GRID}).summary_frame()
    true = softmax(truth(GRID), axis=0).T.ravel()
    model = PolyMNLogit.from_formula("y ~ poly(x, 8) + poly(noise, 8) + C(group)", data)
    pvalues = model.fit(penalty="smooth", shrink="C(group)").anova().pvalue
    return {
        "coverage": np.mean((bands.ci_lower < true) & (true < bands.ci_upper)),
        "edf a class": curve.edf["poly(x, 8)"] / (len(exponents) - 1),
        "size, smooth": float(pvalues["poly(noise, 8)"] < 0.05),
        "size, random": float(pvalues["C(group)"] < 0.05),
    }


if __name__ == "__main__":
    rng, count = np.random.default_rng(0), int(sys.argv[1]) if sys.argv[1:] else 200
    for name, truth in TRUTHS.items():
        found = pd.DataFrame([one_sample(truth, rng) for _ in range(count)])
        print(f"{name}\n{found.agg(['mean', 'sem', 'median']).round(3)}\n", flush=True)
