"""Sizes beyond which a model is refused, before anything is allocated for it."""

from __future__ import annotations

MAX_COLUMNS = 5_000
MAX_CLASSES = 1_000
MAX_PARAMETERS = 10_000
MAX_DEGREE = 50
# Python's tools walk code by recursion, a few calls for each level, and stop at 1,000 calls.
MAX_NESTING = 250


def _information_size(parameters: int) -> str:
    return f"{8 * min(parameters, 10**100) ** 2 / 1e9:,.3g} GB"


def check_columns(count: int, what: str) -> None:
    """Refuse a design with too many columns. `what` names their source."""
    if count > MAX_COLUMNS:
        raise ValueError(
            f"{what} would need {count:,} columns, and at least {_information_size(count)} for "
            f"the information matrix; the limit is {MAX_COLUMNS:,} columns. Lower the degree, "
            "use fewer variables, or merge levels"
        )


def check_terms(count: int) -> None:
    """Refuse to expand a formula further. Twice the limit leaves room for terms it takes away."""
    if count > 2 * MAX_COLUMNS:
        raise ValueError(
            f"the formula has more than {2 * MAX_COLUMNS:,} terms; the limit is {MAX_COLUMNS:,} "
            "columns. Use fewer variables, or fewer interactions, as in (a + b + c)**2"
        )


def check_classes(count: int, outcome: str) -> None:
    """Refuse an outcome with too many classes."""
    if count > MAX_CLASSES:
        raise ValueError(
            f"outcome {outcome!r} has {count:,} classes, which would need at least "
            f"{_information_size(count - 1)} for the information matrix; the limit is "
            f"{MAX_CLASSES:,}. If it is a continuous variable or an identifier, group it first"
        )


def check_parameters(count: int) -> None:
    """Refuse a model with too many coefficients."""
    if count > MAX_PARAMETERS:
        raise ValueError(
            f"the model would have {count:,} coefficients, and need {_information_size(count)} for "
            f"their information matrix; the limit is {MAX_PARAMETERS:,}. Use fewer terms or classes"
        )
