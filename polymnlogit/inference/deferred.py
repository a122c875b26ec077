"""A large array that is computed on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from polymnlogit.common.arrays import Array


class Deferred:
    """It turns into its array wherever NumPy or SciPy takes it."""

    def __init__(self, compute: Callable[[], Array]) -> None:
        self._compute = compute

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self._compute()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._compute(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self._compute(),)
