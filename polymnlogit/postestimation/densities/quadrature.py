"""The mean of class probabilities over a Gaussian mixture."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.mixtures.gaussian import Mixture

# Points (variables, rows) to log probabilities (classes, rows).
LogProbabilities = Callable[[Array], Array]

# Each component is integrated over this many standard deviations, which leave out 3e-12.
_REACH = 7.0
_FIRST_PANELS = 14
# A panel is done when its error is below this fraction of its integral's total, or negligible.
# A density then integrates to 1 within 1e-5, even across a jump.
_RELATIVE_ERROR = 1e-6
_NEGLIGIBLE = 1e-13
# Halvings after which a panel is as narrow as `_NEGLIGIBLE`, and the most panels at one time.
_DEPTH = 43
_MAX_PANELS = 200_000
# A class whose log probability stays below this in a panel has not been seen there.
_UNSEEN = -10.0
# Independent scramblings of Sobol' points, and the points in each over all components.
_SCRAMBLINGS = 8
_SOBOL_POINTS = 2**15
_CHUNK = 2**15


def _clenshaw_curtis(order: int) -> tuple[Array, Array]:
    """Nodes and weights on [0, 1]. The ends are nodes, so that no jump hides beyond the last."""
    angles = np.linspace(np.pi, 0, order + 1)
    degrees = np.arange(order + 1)
    integrals = np.zeros(order + 1)
    integrals[::2] = 1 / (1 - degrees[::2] ** 2)
    return (np.cos(angles) + 1) / 2, np.linalg.solve(np.cos(np.outer(degrees, angles)), integrals)


_NODES, _FINE = _clenshaw_curtis(12)
_COARSE = _clenshaw_curtis(6)[1]


def class_masses(
    mixture: Mixture, log_probabilities: LogProbabilities, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The integral of the mixture's density times each class's probability, and its error.

    Adaptive quadrature serves one or two variables, and randomised quasi-Monte Carlo more.
    """
    masses, errors = [], []
    for weight, mean, factor in zip(
        np.exp(mixture.log_weights), mixture.means, mixture.factors, strict=True
    ):

        def standard(scores: Array, mean: Array = mean, factor: Array = factor) -> Array:
            parts = np.array_split(scores, scores.shape[1] // _CHUNK + 1, axis=1)
            return np.hstack([log_probabilities(mean[:, None] + factor @ part) for part in parts])

        if len(mean) <= 2:
            log_mass, error = _nested(standard, np.empty((0, 1)), len(mean))
            mass, error = np.exp(log_mass[:, 0]), error[:, 0]
        else:
            mass, error = _sobol(standard, len(mean), weight, rng)
        masses.append(weight * mass)
        errors.append(weight * error)
    return np.sum(masses, axis=0), np.linalg.norm(errors, axis=0)


def even_normals(size: int, power: int, rng: np.random.Generator) -> Array:
    """Standard normal points (size, 2 ** power) from a scrambled Sobol' sequence."""
    uniform = qmc.Sobol(size, seed=rng, bits=30).random_base2(power)
    return ndtri(uniform.T + 2.0**-31)  # half a step off the grid, which includes 0


def _sobol(
    function: LogProbabilities, size: int, weight: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    power = int(np.ceil(np.log2(max(weight * _SOBOL_POINTS, 256))))
    draws = (even_normals(size, power, rng) for _ in range(_SCRAMBLINGS))
    means = [np.exp(function(scores)).mean(axis=1) for scores in draws]
    return np.mean(means, axis=0), np.std(means, axis=0, ddof=1) / np.sqrt(_SCRAMBLINGS)


def _nested(function: LogProbabilities, fixed: Array, remaining: int) -> tuple[Array, Array]:
    """For each column of `fixed`, integrate exp(function) over further standard normal scores.

    Returns the logs of the integrals and their errors, as (classes, columns). Where an integral
    underflows, the greatest log seen stands in, so that an outer integral can still steer by it.
    """
    count = fixed.shape[1]
    width = 2 * _REACH / _FIRST_PANELS
    owner = np.repeat(np.arange(count), _FIRST_PANELS)
    left = np.tile(np.arange(_FIRST_PANELS) * width - _REACH, count)
    for depth in range(_DEPTH + 1):
        scores = left[:, None] + width * _NODES
        points = np.vstack([fixed[:, owner].repeat(len(_NODES), axis=1), scores.ravel()])
        if remaining == 1:
            logs = function(points)
            inner_error = np.zeros_like(logs)
        else:
            logs, inner_error = _nested(function, points, remaining - 1)
        logs = logs.reshape(-1, *scores.shape)
        normal = width * np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)
        values = np.exp(logs) * normal
        fine = values @ _FINE
        error = np.abs(fine - values[..., ::2] @ _COARSE)
        if not depth:
            total, total_error = np.zeros((2, count, len(logs)))
            peak = np.full_like(total, -np.inf)
        np.maximum.at(peak, owner, logs.max(axis=2).T)
        estimate = total.copy()
        np.add.at(estimate, owner, fine.T)
        allowed = _RELATIVE_ERROR * estimate[owner].T + _NEGLIGIBLE
        again = (np.maximum(error, _hidden(logs) * normal.max(axis=1)) > allowed).any(axis=0)
        if depth == _DEPTH or 2 * again.sum() > _MAX_PANELS:
            again[:] = False
        error += (inner_error.reshape(logs.shape) * normal) @ _FINE
        np.add.at(total, owner[~again], fine.T[~again])
        np.add.at(total_error, owner[~again], error.T[~again])
        if not again.any():
            break
        width /= 2
        owner, left = np.tile(owner[again], 2), np.r_[left[again], left[again] + width]
    with np.errstate(divide="ignore"):
        return np.where(total > 0, np.log(total), peak).T, total_error.T


def _hidden(logs: Array) -> Array:
    """Whether a class that no node has seen could rise to probability 1 between two of them."""
    logs = np.maximum(logs, -1e300)
    top = logs.max(axis=2)
    return (top < _UNSEEN) & (top + np.abs(np.diff(logs, axis=2)).max(axis=2) > 0)
