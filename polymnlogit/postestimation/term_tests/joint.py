"""`test_terms`: one test of several terms or variables."""

from __future__ import annotations

from collections.abc import Collection
from fractions import Fraction
from typing import Any

import pandas as pd

from polymnlogit.common.messages import listing
from polymnlogit.design.basis import Design
from polymnlogit.design.counterfactuals import sources
from polymnlogit.design.rational import Vector
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.hypotheses import interactions_of
from polymnlogit.parameters.constraints import Equality
from polymnlogit.parameters.specification import read_terms
from polymnlogit.postestimation.term_tests.command import (
    chosen_test,
    hypothesis_of,
    hypothesis_table,
    table_of_a_penalty,
)


def joint_term_test(fitted: Fitted, names: Any, *, test: str | None = None) -> pd.DataFrame:
    """Test at once that some variables or terms have no effect in any class.

    A variable is tested through all its powers, transforms and interactions. A term is tested as in
    `anova`, in the model without the interactions that contain it, unless those are named too.

    Parameters
    ----------
    names : name or list of names
        Variables of the data, or terms of the formula. A name that is both is the variable.
    test : {"lr", "wald"}, optional
        As in `anova`. A model that has no `anova` has the Wald test only.

    Returns
    -------
    DataFrame
        One row, with the columns of `anova`.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyMNLogit.from_formula("vote ~ poly(age, 2) * educ + income", df).fit()
    >>> res.test_terms(["income", "educ"])["df"].item()
    4
    """
    design = fitted.info.design
    names = list(dict.fromkeys(names)) if pd.api.types.is_list_like(names) else [names]
    features, terms = _read(design, names)
    if not fitted.family.is_convex:
        if test == "lr":
            raise ValueError("this model has no likelihood-ratio test; leave test out")
        test = test or "wald"
    test, label = chosen_test(fitted, test), ", ".join(map(str, names))
    if fitted.validity.approximate_tests:
        every = [*terms, *_whole_terms(design, features)]
        return table_of_a_penalty(fitted, list(dict.fromkeys(every))).rename(lambda _: label)
    hypothesis = hypothesis_of(fitted, terms, interactions_of(fitted), _vanishing(fitted, features))
    return hypothesis_table(fitted, {label: hypothesis}, test)


def _read(design: Design, names: list[Any]) -> tuple[set[int], list[str]]:
    """The features that involve the named variables, and the named terms."""
    if not names:
        raise ValueError("names is empty; name at least one variable or term")
    varying = {} if design.alternatives is None else design.alternatives.varying
    of_a_class = {column for columns in varying.values() for column in columns}
    variables = [x for x in design.predictors if x not in {*of_a_class, *design.switches}]
    variables += varying
    columns = {c for name in names if name in variables for c in varying.get(name, [name])}
    axes = {at for at, axis in enumerate(design.axes) if columns.intersection(sources(axis))}
    features = {at for at, feature in enumerate(design.features) if axes & dict(feature).keys()}
    try:
        terms = read_terms(design, [str(name) for name in names if name not in variables], "names")
    except ValueError as error:
        raise ValueError(f"{error}, and the variables {listing(variables, 20)}") from None
    return features, terms


def _vanishing(fitted: Fitted, features: Collection[int]) -> list[Equality]:
    """That these features' coefficients are zero.

    That is not always that reported ones are: without g, the slopes of `x:g` are only equal.
    """
    sums: dict[tuple[int, int], Vector] = {}
    for at, (owner, column) in enumerate(fitted.parameters.slots):
        for feature, factor in fitted.info.design.columns[column].expansion.items():
            if feature in features:
                sums.setdefault((owner, feature), {})[at] = factor
    return [(vector, Fraction(0)) for vector in sums.values()]


def _whole_terms(design: Design, features: set[int]) -> list[str]:
    """The terms that have these features, and add nothing else to the other terms."""
    of_term: dict[str, set[int]] = {}
    for side in design.right_sides:
        for term, columns in side.items():
            own = of_term.setdefault(term, set())
            own.update(at for column in columns for at in design.columns[column].expansion)
    terms = [term for term, own in of_term.items() if own & features]
    covered = features.union(*(own for term, own in of_term.items() if term not in terms))
    covered.update(at for at, feature in enumerate(design.features) if not feature)
    if mixed := [term for term in terms if not of_term[term] <= covered]:
        raise NotImplementedError(
            f"a smooth fit tests whole terms, and {listing(mixed)} also holds the effect of other "
            "variables; name those too, or name the term"
        )
    return terms
