"""Sizes beyond which a model or a fit is refused, before anything is allocated for it."""

from __future__ import annotations

# Work that holds the whole information matrix.
MAX_PARAMETERS = 10_000
# Columns that are slow to make: splines, contrasts other than treatment, and terms of high degree.
MAX_COLUMNS = 5_000
# Up to this degree a column is a sum of at most eight features, and so is quick to make.
MAX_WIDE_DEGREE = 3
# All columns but those of the largest factor, or of a sparse matrix. A row has a number for each.
MAX_WIDE_COLUMNS = 20_000
MAX_ALL_COLUMNS = 200_000
MAX_COEFFICIENTS = 1_000_000
MAX_CLASSES = 1_000
MAX_DEGREE = 50
# Python's tools walk code by recursion, a few calls for each level, and stop at 1,000 calls.
MAX_NESTING = 250


def _information_size(parameters: int) -> str:
    return f"{8 * min(parameters, 10**100) ** 2 / 1e9:,.3g} GB"


def check_columns(count: int, what: str, limit: int = MAX_COLUMNS) -> None:
    """Refuse a design with too many columns. `what` names their source."""
    if count > limit:
        raise ValueError(
            f"{what} would need {count:,} columns, and at least {_information_size(count)} for "
            f"the information matrix; the limit is {limit:,} columns of this kind. Lower the "
            "degree, use fewer variables, or merge levels"
        )


def column_limit(degree: float) -> int:
    """The most columns that terms of this degree may have."""
    return MAX_WIDE_COLUMNS if degree <= MAX_WIDE_DEGREE else MAX_COLUMNS


def check_terms(count: int, limit: int = MAX_WIDE_COLUMNS) -> None:
    """Refuse to expand a formula further. Twice the limit leaves room for terms it takes away."""
    if count > 2 * limit:
        raise ValueError(
            f"the formula has more than {2 * limit:,} terms; the limit is {limit:,} "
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


def check_coefficients(count: int) -> None:
    """Refuse a model that is too large for any fit."""
    if count > MAX_COEFFICIENTS:
        raise ValueError(
            f"the model would have {count:,} coefficients; the limit is {MAX_COEFFICIENTS:,}. Use "
            "fewer terms or classes"
        )


def check_slow_coefficients(count: int) -> None:
    """Refuse too many coefficients of the columns that `MAX_COLUMNS` limits."""
    if count > MAX_PARAMETERS:
        raise ValueError(
            f"splines, contrasts and terms of degree over {MAX_WIDE_DEGREE} would have {count:,} "
            f"coefficients, and need {_information_size(count)} for their information matrix; the "
            f"limit is {MAX_PARAMETERS:,}. Use fewer terms or classes"
        )
