"""Models and results to files and pickles, and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from polymnlogit.design import axes, basis, factors, outcome, parameters, sample, scope, sources
from polymnlogit.design.structure import Structure
from polymnlogit.inference.estimate import Estimate
from polymnlogit.inference.separation import Extent
from polymnlogit.numerics import existence, linear, maximum, recession, softmax
from polymnlogit.storage import archive

T = TypeVar("T", bound=type)

# These names, and the names of the classes' fields, are part of the file format.
RECORDS: dict[str, type] = {
    "Categorical": axes.Categorical,
    "CoefficientMap": linear.CoefficientMap,
    "Column": basis.Column,
    "Cone": recession.Cone,
    "Design": basis.Design,
    "Dropped": sources.Dropped,
    "Estimate": Estimate,
    "Extent": Extent,
    "Facts": sample.Facts,
    "Maximum": maximum.Maximum,
    "Outcome": outcome.Outcome,
    "ParameterMap": parameters.ParameterMap,
    "Predictor": basis.Predictor,
    "Quantity": factors.Quantity,
    "Scope": scope.Scope,
    "Structure": Structure,
    "Totals": softmax.Totals,
    "Variable": axes.Variable,
    "Verdict": existence.Verdict,
}
_CLASSES: dict[str, Any] = {}


def stored_as(name: str) -> Callable[[T], T]:
    """Let a file hold a model class, a results class or a dataclass under this lasting name."""

    def register(cls: T) -> T:
        (RECORDS if hasattr(cls, "__dataclass_fields__") else _CLASSES)[name] = cls
        return cls

    return register


def _name(instance: object) -> str:
    """A user's subclass is saved as the class that it extends."""
    names = {cls: name for name, cls in _CLASSES.items()}
    return next(names[cls] for cls in type(instance).__mro__ if cls in names)


def state_of(model: Any, results: Any, *, with_rows: bool = True) -> dict[str, Any]:
    rows = model._rows if with_rows and model._rows is not None and model._rows.in_memory else None
    state = {"model": _name(model), "facts": model._facts, "specification": model._specification}
    state["rows"] = None if rows is None else rows.state()
    if results is not None:
        kept = results._kept if rows is not None else results._keep_all()
        state |= {"results": _name(results), "fit": results._fit, "kept": kept}
    return state


def _restore(state: Mapping[str, Any], env: Mapping[str, Any]) -> Any:
    facts = state["facts"]
    design = replace(facts.design, scope=facts.design.scope.with_objects(env))
    model = _CLASSES[state["model"]]._blank()
    model._facts, model._specification = replace(facts, design=design), state["specification"]
    model._rows = state["rows"] and sample.Sample.restore(model._facts, state["rows"])
    if "results" not in state:
        return model
    results = _CLASSES[state["results"]](model, state["fit"])
    results._kept.update(state["kept"])
    return results


def without_rows(model: Any) -> Any:
    """A copy, so that other fits of the same model keep their rows."""
    bare = type(model)._blank()
    bare._facts, bare._specification, bare._rows = model._facts, model._specification, None
    return bare


def save(results: Any, path: Any, remove_data: bool) -> None:
    archive.write(path, state_of(results.model, results, with_rows=not remove_data), RECORDS)


def load(path: Any, env: Mapping[str, Any] | None = None) -> Any:
    """Read results that `save` wrote.

    Using them evaluates their formula, which is Python code: load only files that you trust.

    Parameters
    ----------
    path : str, path or binary file
    env : dict, optional
        Your own functions that the formula calls, by name.

    Examples
    --------
    >>> import io, polymnlogit
    >>> df, file = polymnlogit.datasets.load("anes96"), io.BytesIO()
    >>> polymnlogit.PolyMNLogit.from_formula("vote ~ poly(age, 2)", df).fit().save(file)
    >>> polymnlogit.load(io.BytesIO(file.getvalue())).nobs
    944
    """
    return _restore(archive.read(path, RECORDS), env or {})


def reduce(model: Any, results: Any) -> tuple[Any, ...]:
    """For pickle: the bytes of a file, and beside them the user's own functions."""
    data = archive.dumps(state_of(model, results), RECORDS)
    return unpickle, (data, model._facts.design.scope.objects)


def unpickle(data: bytes, env: Mapping[str, Any]) -> Any:
    """Pickles name this function, so it must keep its name and place."""
    return _restore(archive.loads(data, RECORDS), env)
