"""The free parameters that the rows identify, and the words for the columns that they do not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from polymnlogit.design.axes import Variable
from polymnlogit.design.basis import Design
from polymnlogit.design.exact import Echelon
from polymnlogit.design.notices import listing
from polymnlogit.design.parameters import ParameterMap, Slot, build_map
from polymnlogit.design.sample import Sample
from polymnlogit.numerics.curvature import Moments
from polymnlogit.numerics.rank import Dependence

# A column is dependent if no more than this share of it is new. Values far from zero carry more
# rounding than their spread suggests, which raises it, but never above R's own tolerance.
_DEPENDENT, _AT_MOST = 1e-12, 1e-7


def identified_map(
    sample: Sample, n_classes: int, slots: Sequence[Slot], solved: Echelon | None = None
) -> ParameterMap:
    """The map that holds at zero each column that depends on earlier ones."""
    design = sample.facts.design
    offcentre = [abs(a.center) / a.scale for a in design.axes if isinstance(a, Variable)]
    tolerance = min(_AT_MOST, max([_DEPENDENT, *(1e-14 * ratio for ratio in offcentre)]))
    dependent = Dependence(sample.blocks, sample.facts.n_rows, len(design.features), tolerance)
    return build_map(design, n_classes, slots, solved, dependent)


def describe_omitted(design: Design, parameters: ParameterMap) -> str:
    omitted = list(dict.fromkeys(parameters.slots[at][1] for at in parameters.omitted))
    text = (
        "columns that depend on earlier ones are omitted, and fixed at zero: "
        f"{listing((design.columns[at].name for at in omitted), 20)}"
    )
    for term, columns in {t: at for side in design.sides for t, at in side.items()}.items():
        degrees = [sum(design.columns[at].powers.values()) for at in columns if at in omitted]
        if degrees and term.startswith("poly(") and min(degrees) > 1:
            text += f". For {term}, the highest degree that the data allow is {min(degrees) - 1}"
    return text


def moments_of(design: Design) -> Moments | None:
    """The moment trick, if the design is a polynomial for which it pays."""
    if not 1 <= len(design.axes) <= 3 or not all(isinstance(a, Variable) for a in design.axes):
        return None
    orders = [
        [dict(feature).get(at, 0) for at in range(len(design.axes))] for feature in design.features
    ]
    return Moments.of(np.array(orders))
