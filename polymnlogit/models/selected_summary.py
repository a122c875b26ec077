"""The summary of a fit whose formula the package wrote: its variables, and not its coefficients."""

from __future__ import annotations

from collections import defaultdict

import pandas as pd

from polymnlogit.common.messages import sentences
from polymnlogit.design.counterfactuals import variables_by_term
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.record import Selection
from polymnlogit.models.summary import Table


def selected_terms(fitted: Fitted) -> list[Table]:
    """Tabulate the effective degrees of freedom of each variable, and of all the products."""
    design, edf = fitted.info.design, defaultdict[str, float](float)
    by_term = fitted.record.penalty.df_by_term(fitted.structure, fitted.parameters)
    terms = defaultdict[str, list[str]](list)
    for term, names in variables_by_term(design).items():
        if names:
            row = str(names.pop()) if len(names) == 1 else "(products)"
            edf[row] += by_term[term]
            terms[row].append(term)
    forms = {row: _in_words(row, own) for row, own in terms.items()}
    table = pd.DataFrame({"enters as": forms, "edf": {row: f"{edf[row]:.1f}" for row in edf}})
    return [("Variables", table.loc[sorted(edf, key=lambda row: -edf[row])])] if edf else []


def _in_words(row: str, terms: list[str]) -> str:
    if row == "(products)":
        return f"{len(terms)} pairs" if len(terms) > 1 else "1 pair"
    calls = {term.partition("(")[0] for term in terms}
    forms = {"category": "levels", "poly": "curve", "bounded": "line"}
    words = [word for call, word in forms.items() if call in calls][:1]
    return ", ".join(words + ["missing"] * ("missing" in calls))


def selection_notes(fitted: Fitted, selection: Selection) -> list[str]:
    """Say what was chosen, and where to find the rest."""
    return [
        *sentences(fitted.record.cautions),
        *selection.notes,
        "edf are the effective degrees of freedom, over all classes. See importance() and "
        "plot_terms() for the effects, and model.formula for the terms.",
    ]
