"""Plain, slow and independent computations for the tests to compare with."""

import mpmath
import numpy as np
import pandas as pd
from scipy.optimize import linprog
from scipy.special import log_softmax, softmax

from polymnlogit import PolyMNLogit


def fit(formula, data, *, fit_options=None, **options):
    return PolyMNLogit.from_formula(formula, data, **options).fit(**(fit_options or {}))


def draw(rng, exponents):
    """A label for each row of exponents."""
    return (exponents + rng.gumbel(size=exponents.shape)).argmax(axis=1)


def survey_like(n=600, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=n), rng.uniform(1, 5, n), rng.choice(list("abc"), n)
    exponents = np.column_stack([0 * x, x - 0.3 * x**2 + 0.5 * (g == "b"), 0.4 * z - 1 - 0.5 * x])
    labels = np.array(list("ABC"))[draw(rng, exponents)]
    return pd.DataFrame({"y": labels, "x": x, "z": z, "g": g, "f": rng.integers(1, 4, n)})


def one_hot(labels):
    return pd.get_dummies(labels).to_numpy(dtype=float)


def by_class(columns, n_classes):
    """The design (rows, classes, parameters) in which each class but the first has all columns."""
    blocks = np.einsum("kj,np->nkjp", np.eye(n_classes)[:, 1:], np.asarray(columns, dtype=float))
    return blocks.reshape(len(blocks), n_classes, -1)


def information(design, targets, params, offset=0.0):
    shares = softmax(design @ params + offset, axis=1)
    centred = design - np.einsum("nk,nkp->np", shares, design)[:, None]
    return np.einsum("nk,nkp,nkq->pq", shares * targets.sum(1, keepdims=True), centred, centred)


def row_scores(design, targets, params, offset=0.0):
    shares = softmax(design @ params + offset, axis=1)
    return np.einsum("nk,nkp->np", targets - shares * targets.sum(1, keepdims=True), design)


def loglike(design, targets, params, offset=0.0):
    return (targets * log_softmax(design @ params + offset, axis=1)).sum()


def textbook_fit(design, targets, offset=0.0):
    """The estimates and their covariance, by Newton steps of bounded length."""
    params = np.zeros(design.shape[2])
    for _ in range(30):
        score = row_scores(design, targets, params, offset).sum(axis=0)
        step = np.linalg.solve(information(design, targets, params, offset), score)
        params = params + step / max(1, np.abs(step).max())
    return params, np.linalg.inv(information(design, targets, params, offset))


def precise_binary_fit(x, y, degree, start):
    """Raw coefficients and standard errors of a binary polynomial logit, with 120 digits."""
    with mpmath.workdps(120):
        counts = pd.DataFrame({"x": x, "y": y}).groupby("x")["y"].agg(["sum", "size"])
        rows = [
            mpmath.matrix([mpmath.mpf(v) ** p for p in range(degree + 1)]) for v in counts.index
        ]
        scales = mpmath.diag([1 / max(abs(row[p]) for row in rows) for p in range(degree + 1)])
        rows, params = [scales * row for row in rows], mpmath.matrix([start] * (degree + 1))
        for _ in range(12):
            score, hessian = mpmath.zeros(degree + 1, 1), mpmath.zeros(degree + 1)
            for row, (ones, total) in zip(rows, counts.to_numpy().tolist(), strict=True):
                p = 1 / (1 + mpmath.exp(-(row.T * params)[0]))
                score += row * (ones - total * p)
                hessian += row * row.T * (total * p * (1 - p))
            params += mpmath.lu_solve(hessian, score)
        covariance = scales * hessian**-1 * scales
        errors = [float(mpmath.sqrt(covariance[p, p])) for p in range(degree + 1)]
        return np.array([float(value) for value in scales * params]), np.array(errors)


def recession_constraints(design, targets):
    """Rows a with a·d ≥ 0 on the cone, one for each observed class and other class of a row."""
    n, observed, other = np.nonzero(
        (targets > 0)[:, :, None] & ~np.eye(targets.shape[1], dtype=bool)
    )
    return design[n, observed] - design[n, other], (n, other)


def dead_cells_by_linear_program(design, targets):
    """The plain full program: push as many cells as possible at least 1 behind."""
    rows, cells = recession_constraints(design, targets)
    count, size = rows.shape
    result = linprog(
        np.r_[np.zeros(size), -np.ones(count)],
        np.hstack([-rows, np.eye(count)]),
        np.zeros(count),
        bounds=[(None, None)] * size + [(0, 1)] * count,
    )
    dead = np.zeros(targets.shape, dtype=bool)
    dead[cells] = result.x[size:] > 0.5
    return dead


def verdict_by_linear_program(design, targets):
    dead = dead_cells_by_linear_program(design, targets)
    if not dead.any():
        return "none", dead
    return "complete" if ((~dead).sum(axis=1) == 1).all() else "quasi-complete", dead


def signs_by_linear_program(design, targets):
    """For each parameter 0, 1, -1 or NaN, from its extremes on the cone within a box."""
    rows, _ = recession_constraints(design, targets)

    def reaches(objective):
        return linprog(-objective, -rows, np.zeros(len(rows)), bounds=(-1, 1)).fun < -1e-7

    signs = {(False, False): 0, (True, False): 1, (False, True): -1, (True, True): np.nan}
    return np.array([signs[reaches(unit), reaches(-unit)] for unit in np.eye(rows.shape[1])])
