"""From the design of one alternative to that of a row, which holds all the alternatives.

Each axis of a varying variable is copied for every class, with the same centre, scale and knots,
and so is each feature with such an axis. A copy is *owned* by its class, and enters only that
class's exponent. The common features come first, and then each class's own, in one order.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from polymnlogit.design.alternatives import Alternatives
from polymnlogit.design.axes import Axis, Variable
from polymnlogit.design.basis import Column, Design, Predictor


def widened(design: Design, alternatives: Alternatives, predictors: dict[Any, Predictor]) -> Design:
    """The design in the wide table's columns, which `predictors` describes.

    A varying column's expansion has every class's copies. `Design.in_exponents` picks from them.
    """
    n_classes = len(alternatives.classes)
    copies = {
        at: _copies(axis, alternatives)
        for at, axis in enumerate(design.axes)
        if alternatives.varies(axis.expression.code)
    }
    axis_places = _places(len(design.axes), list(copies), n_classes)
    axes: dict[int, Axis] = {}
    for at, axis in enumerate(design.axes):
        axes.update(zip(axis_places[at], copies.get(at, [axis] * n_classes), strict=True))

    owned = [at for at, feature in enumerate(design.features) if copies.keys() & dict(feature)]
    feature_places = _places(len(design.features), owned, n_classes)
    features = {
        place: tuple(sorted((axis_places[axis][cls], order) for axis, order in feature))
        for at, feature in enumerate(design.features)
        for cls, place in enumerate(feature_places[at])
    }
    columns = tuple(
        Column(
            column.name,
            {new: value for at, value in column.expansion.items() for new in feature_places[at]},
            {axis_places[at][0]: power for at, power in column.powers.items()},
        )
        for column in design.columns
    )
    return replace(
        design,
        predictors=predictors,
        axes=_in_order(axes),
        features=_in_order(features),
        columns=columns,
        alternatives=alternatives,
    )


def _copies(axis: Axis, alternatives: Alternatives) -> list[Axis]:
    part = f"[{axis.part}]" if isinstance(axis, Variable) and axis.part is not None else ""
    return [
        replace(axis, name=expression.name + part, expression=expression)
        for expression in alternatives.for_each_class(axis.expression)
    ]


def _places(count: int, owned: list[int], n_classes: int) -> dict[int, list[int]]:
    """The new position of each of `count` things, for each class."""
    common = sorted(set(range(count)) - set(owned))
    places = {at: [nth] * n_classes for nth, at in enumerate(common)}
    for nth, at in enumerate(owned):
        places[at] = [len(common) + cls * len(owned) + nth for cls in range(n_classes)]
    return places


def _in_order(by_position: Mapping[int, Any]) -> tuple[Any, ...]:
    return tuple(by_position[at] for at in range(len(by_position)))
