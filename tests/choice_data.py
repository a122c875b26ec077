"""Simulated choices in long form. `choice_peers.py` stores survival::clogit's fits of them."""

import numpy as np
import pandas as pd

MODES = ["air", "bus", "car", "rail"]


def travel(n=400, seed=0, absent=0.2):
    """Each of n people chooses among the modes that are left after some are removed at random."""
    rng = np.random.RandomState(seed)
    long = pd.DataFrame({"person": np.repeat(np.arange(n), 4), "mode": MODES * n})
    long["price"] = rng.uniform(10, 60, 4 * n) + np.tile([30, 0, 10, 5], n)
    long["time"] = rng.gamma(4, 0.5, 4 * n)
    long["seat"] = rng.choice(["hard", "soft", "wide"], 4 * n)
    long["income"] = np.repeat(rng.normal(40, 10, n), 4)
    long["w"] = np.repeat(rng.randint(1, 4, n), 4)
    long["town"] = long["person"] % 60
    utility = -0.04 * long["price"] - 0.5 * long["time"] + 0.4 * (long["seat"] == "wide")
    utility += np.tile([0.02, -0.01, 0, 0], n) * long["income"] + rng.gumbel(size=4 * n)
    kept = (rng.uniform(size=4 * n) >= absent) | (long["mode"] == "car")
    long, utility = long[kept], utility[kept]
    return long.assign(choice=utility == utility.groupby(long["person"]).transform("max"))
