"""The columns of a table of estimates, and their headings in print, in frames and in `tidy`.

Inside the package a table has the names in `COLUMNS`, as `Wald.table` makes it, and perhaps more
columns after those. It gets the headings that a user sees last of all, from the functions here.
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from polymnlogit.inference.wald import Wald

TESTS = ["statistic", "p_value"]
BOUNDS = ["ci_lower", "ci_upper"]
COLUMNS = ["estimate", "std_err", *TESTS, *BOUNDS]


def exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """Turn a table of logarithms b into one of ratios exp(b), with the errors exp(b) se(b).

    The tests stay as they are, and so are of a ratio of 1.
    """
    with np.errstate(over="ignore"):
        ratios = table.assign(**{name: np.exp(table[name]) for name in ["estimate", *BOUNDS]})
    return ratios.assign(std_err=ratios["estimate"] * table["std_err"])


def for_print(
    table: pd.DataFrame, wald: Wald, alpha: float, estimate: str = "coef"
) -> pd.DataFrame:
    """Give a table statsmodels' printed headings, and drop the tests if `wald` has none.

    `estimate` is the heading of the estimates. The table may lack some of the `COLUMNS`.
    """
    if not wald.tested:
        table = table.drop(columns=TESTS, errors="ignore")
    headings = {
        "estimate": estimate,
        "std_err": "std err",
        "statistic": wald.letter,
        "p_value": f"P>|{wald.letter}|",
        "ci_lower": f"[{alpha / 2:g}",
        "ci_upper": f"{1 - alpha / 2:g}]",
    }
    return table.rename(columns=headings)


def for_frame(table: pd.DataFrame, wald: Wald, estimate: str = "coef") -> pd.DataFrame:
    """Give a table the headings of `summary_frame`, where the statistic is called z or t."""
    return table.rename(columns={"estimate": estimate, "statistic": wald.letter})


def tidy_frame(table: pd.DataFrame, unnamed: str = "label") -> pd.DataFrame:
    """Flatten a table into a column for each level of its index, followed by the `COLUMNS`.

    A level without a name is called `unnamed`. Levels are often named after the user's variables,
    so one whose name is already taken gets trailing underscores until it is not.
    """
    wanted = [unnamed if name is None else name for name in table.index.names]
    names: list[Hashable] = []
    for name in wanted:
        if name in COLUMNS or name in names:
            while name in wanted or name in names or name in COLUMNS:
                name = f"{name}_"
        names.append(name)
    # Without names, because pandas would take a level named 0 for the first.
    index = table.index.set_names([None] * len(names))
    labels = {name: index.get_level_values(at) for at, name in enumerate(names)}
    return pd.DataFrame(labels | {name: table[name].to_numpy() for name in COLUMNS})
