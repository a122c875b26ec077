"""The modules and classes that the pickles of release 1 name.

pickle finds a class by its module, so each old name is put back in `sys.modules`. Release 1's
attributes are the schema's stored names, unless a function here says otherwise.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from polymnlogit.common.messages import Text
from polymnlogit.formula.poly import poly
from polymnlogit.models.gsp.model import GSP
from polymnlogit.models.jndde.model import JNDDE
from polymnlogit.models.logical.model import LogicalLogit
from polymnlogit.models.logit.model import PolyMNLogit
from polymnlogit.models.results import fitted_of
from polymnlogit.numerics.linear import CoefficientMap
from polymnlogit.postestimation.separation.warning import SeparationWarning
from polymnlogit.reports.tables import HeaderTable
from polymnlogit.selection.comparison import compare
from polymnlogit.selection.degree import select_degree
from polymnlogit.storage.schema import SCHEMA, restore

Fields = dict[str, Any]


def _stand_in(build: Callable[[Fields], object]) -> type:
    """A class whose instance, given its old attributes, turns into what `build` makes of them."""

    class StandIn:
        def __setstate__(self, state: Fields) -> None:
            made = build({name.lstrip("_"): value for name, value in state.items()})
            self.__class__ = type(made)  # type: ignore[assignment]
            vars(self).update(vars(made))

    return StandIn


def _record(name: str, added: Callable[[Fields], Fields] = dict) -> type:
    def build(old: Fields) -> object:
        fields = old | added(old)
        return restore(name, {key: fields[key] for key in SCHEMA[name] if key in fields})

    return _stand_in(build)


def _with_fitted(old: Fields) -> Fields:
    return {"fitted": fitted_of(old["results"]), "options": old.get("margeff_options")}


_NAMES: dict[str, dict[str, object]] = {
    "design.parameters": {"ParameterMap": _record("ParameterMap")},
    "design.poly": {"poly": poly, "_PatsyPoly": vars(poly)["__patsy_stateful_transform__"]},
    "inference.densities": {"JointDensity": _record("JointDensity")},
    "inference.margins": {"Effects": _record("Effects")},
    "models.comparison": {"compare": compare},
    "models.densities": {
        "ClassDensities": _record("ClassDensities", _with_fitted),
        "Origin": _record("Origin"),
    },
    "models.gsp": {"GSP": GSP},
    "models.jndde": {"JNDDE": JNDDE},
    "models.logical": {"LogicalLogit": LogicalLogit},
    "models.logit": {"PolyMNLogit": PolyMNLogit},
    "models.margins": {"Margins": _record("Margins", _with_fitted)},
    "models.prediction_results": {"PredictionResults": _record("PredictionResults")},
    "models.selection": {
        "DegreeSelection": _record("DegreeSelection"),
        "select_degree": select_degree,
    },
    "models.separation": {
        # It held the method `_remember` of its results.
        "Separation": _stand_in(lambda old: old["remember"].__self__.separation),
        "SeparationWarning": SeparationWarning,
        "Text": Text,
    },
    "numerics.existence": {"Verdict": _record("Verdict")},
    "numerics.linear": {"CoefficientMap": CoefficientMap},
    "numerics.mixture": {"Mixture": _record("Mixture")},
    "numerics.mixture_subclasses": {"Subclasses": _record("Subclasses")},
    "numerics.recession": {"Cone": _record("Cone")},
    "reports.tables": {"Facts": HeaderTable},
}


def install() -> None:
    """Make the old names importable."""
    for path, names in _NAMES.items():
        name = f"polymnlogit.{path}"
        vars(sys.modules.setdefault(name, ModuleType(name))).update(names)
