"""Example data: two real sets, and the problems of Tuerk and Young's report.

The provenance and licences of the real sets are in ``datasets/README.md``, which ships with them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import resources
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

__all__ = ["interval", "load", "names", "quadrilaterals", "six_classes", "three_lines"]

# Corners, anticlockwise. No point of the default grid lies on an edge.
_OUTER = ((-1.83, -1.52), (1.61, -1.84), (1.82, 1.66), (-1.47, 1.81))
_INNER = ((-0.87, -0.13), (0.16, -0.94), (0.93, 0.22), (-0.11, 0.86))

# The report's exponents of classes 1 to 5, for 1, x2, x2^2, x1, x1*x2 and x1^2.
_SIX_EXPONENTS = (
    (9317.04, 163.30, 7331.32, -22500.12, 8.55, 7498.01),
    (9298.22, -210.60, 7317.33, -22499.22, 5.91, 7500.57),
    (9209.01, -256.95, 7308.93, -23665.20, 670.49, 6442.65),
    (9197.84, 368.49, 7214.73, -24087.57, -858.52, 6053.75),
    (8819.48, 192.25, 7205.94, -22819.85, 122.16, 7670.21),
)


def names() -> list[str]:
    """The names that `load` knows.

    Examples
    --------
    >>> names()
    ['anes96', 'iris', 'interval', 'quadrilaterals', 'three_lines', 'six_classes']
    """
    return list(_SOURCES)


def load(name: str) -> pd.DataFrame:
    """A fresh copy of an example data set.

    Parameters
    ----------
    name : str
        ``"anes96"``: 944 respondents of the 1996 American National Election Study, with
        statsmodels' column names. ``"iris"``: Anderson's 150 flowers. Or the name of one of this
        module's generators, which is called with its defaults.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> load("anes96").shape
    (944, 11)
    """
    if not isinstance(name, str) or name not in _SOURCES:
        raise ValueError(f"there is no data set named {name!r}; choose one of {names()}")
    return _SOURCES[name]()


def interval() -> pd.DataFrame:
    """2,001 points ``x`` from -10 to 10; ``y`` is 0 where -5 <= x < 5, and 1 elsewhere.

    Examples
    --------
    >>> interval()["y"].value_counts().to_dict()
    {1: 1001, 0: 1000}
    """
    steps = np.arange(-1000, 1001)
    return pd.DataFrame({"x": steps / 100, "y": np.where((steps >= -500) & (steps < 500), 0, 1)})


def quadrilaterals(*, half_width: float = 2.5, points: int = 51) -> pd.DataFrame:
    """A grid on which ``y`` is 1 in the ring between two nested quadrilaterals, and 0 elsewhere.

    The report does not give its corners, so these are our own.

    Parameters
    ----------
    half_width : float
        ``x1`` and ``x2`` run from ``-half_width`` to ``half_width``.
    points : int
        The number of points along each axis.

    Examples
    --------
    >>> quadrilaterals().shape
    (2601, 3)
    """
    x1, x2 = _grid(half_width, points)
    ring = _inside(_OUTER, x1, x2) & ~_inside(_INNER, x1, x2)
    return pd.DataFrame({"x1": x1, "x2": x2, "y": np.where(ring, 1, 0)})


def three_lines(*, half_width: float = 2.5, points: int = 51) -> pd.DataFrame:
    """A grid with classes A, B and C, whose three straight borders do not meet in one point.

    The gates u, v and w are ``x1 cos(t) + x2 sin(t) + 0.75 > 0`` at t = 100, 215 and 345 degrees
    (our own choice: the report does not give its lines). A is ``u & ~v``, B is ``v & ~w`` and C is
    ``w & ~u``. The central triangle, which no rule claims, is left out.

    Parameters
    ----------
    half_width : float
        ``x1`` and ``x2`` run from ``-half_width`` to ``half_width``.
    points : int
        The number of points along each axis.

    Examples
    --------
    >>> sorted(set(three_lines()["y"]))
    ['A', 'B', 'C']
    """
    x1, x2 = _grid(half_width, points)
    u, v, w = (x1 * np.cos(t) + x2 * np.sin(t) + 0.75 > 0 for t in np.radians([100, 215, 345]))
    labels = np.select([u & ~v, v & ~w, w & ~u], ["A", "B", "C"], "")
    claimed = labels != ""
    return pd.DataFrame({"x1": x1[claimed], "x2": x2[claimed], "y": labels[claimed]})


def six_classes(*, half_width: float = 2.5, points: int = 51) -> pd.DataFrame:
    """A grid with a disc (class 0), four quadrants (1 to 4) and a wedge (5).

    Each point has the class whose exponent, as published in the report, is the largest.

    Parameters
    ----------
    half_width : float
        ``x1`` and ``x2`` run from ``-half_width`` to ``half_width``.
    points : int
        The number of points along each axis.

    Examples
    --------
    >>> six_classes()["y"].nunique()
    6
    """
    x1, x2 = _grid(half_width, points)
    monomials = np.stack([np.ones_like(x1), x2, x2**2, x1, x1 * x2, x1**2])
    exponents = np.vstack([np.zeros_like(x1), np.array(_SIX_EXPONENTS) @ monomials])
    return pd.DataFrame({"x1": x1, "x2": x2, "y": exponents.argmax(axis=0)})


def _grid(half_width: float, points: int) -> tuple[NDArray[Any], NDArray[Any]]:
    if not isinstance(half_width, Real) or not 0 < half_width < np.inf:
        raise ValueError(f"half_width is {half_width!r}; give a positive number")
    if not isinstance(points, Integral) or points < 2:
        raise ValueError(f"points is {points!r}; give a whole number of at least 2")
    # One division of exact numbers, so that the axis holds 0.1 and not 0.10000000000000009.
    axis = np.arange(1 - points, points, 2) * half_width / (points - 1)
    return np.repeat(axis, points), np.tile(axis, points)


def _inside(
    corners: tuple[tuple[float, float], ...], x1: NDArray[Any], x2: NDArray[Any]
) -> NDArray[Any]:
    """Whether each point is to the left of every edge of a convex polygon."""
    edges = zip(corners, corners[1:] + corners[:1], strict=True)
    return np.all([(c - a) * (x2 - b) > (d - b) * (x1 - a) for (a, b), (c, d) in edges], axis=0)


def _read(name: str) -> pd.DataFrame:
    file = resources.files("polymnlogit") / "_data" / name
    if not file.is_file():  # In a checkout the folder lies beside the package.
        file = Path(__file__).parents[1] / "datasets" / name
    with file.open("rb") as stream:
        return pd.read_csv(stream)


_SOURCES: dict[str, Callable[[], pd.DataFrame]] = {
    "anes96": partial(_read, "anes96.csv"),
    "iris": partial(_read, "iris.csv"),
    "interval": interval,
    "quadrilaterals": quadrilaterals,
    "three_lines": three_lines,
    "six_classes": six_classes,
}
