"""What was computed from a fit's rows, and outlives them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from polymnlogit.execution.threads import threads

T = TypeVar("T")

# Too large to save beside the rows, from which it can be computed again.
DEFERRED_ROOT = "covariance root"
DEFERRED_TESTS = f"{DEFERRED_ROOT} for tests"
# The `outside` and `unseen` of a scikit-learn classifier, in words, which its results do not apply.
CLASSIFIER_OPTIONS = "classifier options"


@dataclass(frozen=True)
class Cache:
    """`values` is saved with the results, so its keys are part of the file format."""

    values: dict[str, Any] = field(default_factory=dict)
    suffix: str = ""

    def remember(self, key: str, compute: Callable[[], T]) -> T:
        key += self.suffix
        if key not in self.values:
            with threads(), np.errstate(all="ignore"):
                self.values[key] = compute()
        return self.values[key]

    def of(self, part: str) -> Cache:
        """The same store, for one part of the model."""
        return Cache(self.values, f" of {part}")

    def beside_rows(self) -> Cache:
        """What is worth saving when the rows are saved too."""
        return Cache(
            {key: value for key, value in self.values.items() if not key.startswith(DEFERRED_ROOT)}
        )
