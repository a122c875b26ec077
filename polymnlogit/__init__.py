"""Multinomial logit with polynomial decision boundaries, in statsmodels style.

Importing the package adds `polymnlogit` to `statsmodels.formula.api`.
"""

import statsmodels.formula.api as _smf

from polymnlogit import datasets
from polymnlogit.design.poly import poly
from polymnlogit.models.comparison import compare
from polymnlogit.models.densities import ClassDensities
from polymnlogit.models.gsp import GSP
from polymnlogit.models.jndde import JNDDE
from polymnlogit.models.logical import LogicalLogit
from polymnlogit.models.logit import PolyMNLogit
from polymnlogit.models.saving import load
from polymnlogit.models.selection import select_degree
from polymnlogit.models.separation import SeparationWarning

__all__ = [
    "GSP",
    "JNDDE",
    "ClassDensities",
    "LogicalLogit",
    "PolyMNLogit",
    "SeparationWarning",
    "compare",
    "datasets",
    "load",
    "poly",
    "select_degree",
]

_smf.polymnlogit = PolyMNLogit.from_formula
