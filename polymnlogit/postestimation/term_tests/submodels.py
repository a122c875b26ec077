"""The model without some of its terms, as restrictions on the fit's parameters."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from polymnlogit.design.rational import solve_equalities
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.hypotheses import vanishing
from polymnlogit.inference.nesting import Restrictions, Subspace
from polymnlogit.numerics.linear import CoefficientMap
from polymnlogit.parameters.map import ContradictionError, build_map

# A smaller model's columns that are dependent to within this share count once. It is above the
# rounding with which the fit itself omits a column.
_DEPENDENT = 1e-6


def without(fitted: Fitted, terms: Iterable[str]) -> Restrictions | None:
    """None if the model's constraints do not let these terms vanish."""
    specification, parameters = fitted.structure, fitted.parameters
    slots = {at for term in terms for at in specification.terms[term]}
    equalities = vanishing(fitted, sorted(slots))
    if not slots or slots >= set(parameters.omitted):
        try:
            return Restrictions(*parameters.restrictions(equalities))
        except ContradictionError:
            return None
    # An omitted column that stays may take the place of one that goes, as a state's does for
    # its region's.
    solved = solve_equalities([*specification.equalities, *equalities])
    if solved is None:
        return None
    smaller = build_map(fitted.info.design, fitted.family.n_exponents, parameters.slots, solved)
    return _on_the_rows(fitted, smaller.working)


def _on_the_rows(fitted: Fitted, smaller: CoefficientMap) -> Restrictions:
    """What keeps the fit's exponents, on its rows, among those of a smaller model."""
    larger, unseen = fitted.parameters.working, fitted.record.unseen
    assert unseen is not None
    both = [larger.matrix.toarray(), smaller.matrix.toarray(), smaller.shift - larger.shift]
    by_class = np.column_stack(both).reshape(*larger.shape, -1)
    seen = (by_class - unseen.T @ (unseen @ by_class)).reshape(len(larger.shift), -1)
    points = np.linalg.lstsq(seen[:, : larger.size], seen[:, larger.size :], rcond=None)[0]
    basis = points[:, :-1][:, np.linalg.norm(points[:, :-1], axis=0) > _DEPENDENT]
    rank = int(np.linalg.matrix_rank(basis, _DEPENDENT)) if basis.size else 0
    return Subspace(points[:, -1], basis).restrictions(rank)
