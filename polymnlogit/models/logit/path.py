"""The path of the elastic net."""

from __future__ import annotations

from typing import Any

from polymnlogit.training.data import ModelState


def fit_path(
    model: Any,
    state: ModelState[Any],
    *,
    l1_ratio: float,
    grouped: bool,
    alphas: Any,
    folds: int,
    rng: Any,
    standardize: bool,
    disp: bool | None,
    n_jobs: int | None,
) -> Any:
    """Not built yet."""
    raise NotImplementedError
