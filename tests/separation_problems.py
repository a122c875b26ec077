"""Small seeded problems whose verdict a plain linear program can be trusted to give.

`python tests/separation_problems.py` counts the right verdicts on more of them than the tests do.
"""

import warnings
from collections import Counter

import numpy as np
import pandas as pd
from oracles import by_class, draw, verdict_by_linear_program

from polymnlogit import PolyMNLogit


def small_problem(seed):
    """A model, and its design (rows, classes, parameters) and targets on a well-scaled grid."""
    rng = np.random.default_rng(seed)
    n, n_classes, degree = rng.integers(8, 45), rng.integers(2, 5), rng.integers(1, 4)
    # Coarse grids put rows of different classes exactly on the boundary.
    half_width = rng.choice([3, 6, 40])
    x, z = rng.integers(-half_width, half_width + 1, (2, n))
    g = rng.integers(0, 3, n)
    u, v = x / half_width, z / half_width
    powers = [u**p for p in range(degree + 1)]
    side, columns = [
        (f"poly(x, {degree})", powers),
        (f"poly(x, {degree}) + C(g)", [*powers, g == 1, g == 2]),
        ("poly(x, z, degree=2)", [u**0, u, v, u * u, u * v, v * v]),
        ("x + z", [u**0, u, v]),
        ("C(g)", [u**0, g == 1, g == 2]),
    ][seed % 5]
    columns = np.column_stack(columns).astype(float)
    slopes = rng.normal(size=(columns.shape[1], n_classes)) * rng.choice([0.5, 3, 30])
    targets = np.eye(n_classes)[draw(rng, columns @ slopes)]
    if soft := rng.random() < 0.3:
        targets += (rng.random(targets.shape) < 0.05) * rng.random(targets.shape)
    weights = rng.choice([0, 0.01, 1, 1, 1, 30], n) if rng.random() < 0.3 else np.ones(n)
    shift, scale = [(0, 1), (2000, 1), (0, 2.0**-27), (2.0**40, 2.0**20)][rng.integers(4)]
    data = pd.DataFrame({"x": shift + scale * x, "z": z * 1000, "g": g, "y": targets.argmax(1)})
    data[[f"t{k}" for k in range(n_classes)]] = targets
    labels = [f"t{k}" if soft else k for k in range(n_classes)]

    design, options = by_class(columns, n_classes), {}
    if rng.random() < 0.2:
        options["offset"] = {labels[1]: rng.normal(size=n) * 3}
    if side == "x + z" and n_classes > 2:
        structure = rng.integers(3)
        if structure == 0:
            options["tie"] = ["z"]
            design[:, :, 2] = design[:, :, 2::3].sum(axis=2)
            design = np.delete(design, np.arange(5, design.shape[2], 3), axis=2)
        else:
            options |= [
                {"class_formulas": {labels[1]: "x"}},
                {"constraints": f"{labels[1]}:z = 0.001"},
            ][structure - 1]
            design = np.delete(design, 2, axis=2)
    design, targets = design[weights > 0], targets[weights > 0]
    contrasts = (design[:, 1:] - design[:, :1]).reshape(-1, design.shape[2])
    if not targets.any(axis=0).all() or np.linalg.matrix_rank(contrasts) < design.shape[2]:
        return None
    outcome = " + ".join(labels) if soft else "y"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*looks continuous")
        model = PolyMNLogit.from_formula(
            f"{outcome} ~ {side}", data, var_weights=weights, **options
        )
    return model, design, targets


def wrong_verdicts(seeds):
    """The seeds on which the package and the program differ, and a count of right verdicts."""
    wrong, right = [], {"none": 0, "quasi-complete": 0, "complete": 0}
    for seed in seeds:
        if (problem := small_problem(seed)) is None:
            continue
        report = problem[0].check_separation()
        kind, dead = verdict_by_linear_program(*problem[1:])
        if report.kind == kind and np.array_equal(report.observations, dead.any(axis=1)):
            right[kind] += 1
        else:
            wrong.append((seed, report.kind, kind))
    return wrong, right


def long_tailed(seed, degree, separated):
    """2,000 log-normal rows. Classes that alternate more often than the degree overlap."""
    rng = np.random.default_rng(seed)
    x = np.sort(rng.lognormal(size=2000))
    changes = rng.integers(1, degree + 1) if separated else degree + 1
    y = (
        np.searchsorted(
            np.sort(rng.choice(np.arange(1, 2000), changes, replace=False)),
            np.arange(2000),
            "right",
        )
        % 2
    )
    if not separated and seed % 2:
        y = draw(rng, np.column_stack([0 * x, rng.normal() * 2 * np.log(x)]))
    assert (np.count_nonzero(np.diff(y)) <= degree) == separated
    return pd.DataFrame({"x": x, "y": y}).sample(frac=1, random_state=seed)


if __name__ == "__main__":
    wrong, right = wrong_verdicts(range(3200))
    print(f"Small problems: {len(wrong)} wrong {wrong}; right: {right}")
    for degree in (6, 8):
        for truth in ("none", "complete"):
            problems = (long_tailed(seed, degree, truth == "complete") for seed in range(100))
            models = (PolyMNLogit.from_formula(f"y ~ poly(x, {degree})", data) for data in problems)
            kinds = Counter(model.check_separation().kind for model in models)
            print(f"Log-normal rows, degree {degree}, truth {truth}: {dict(kinds)}")
