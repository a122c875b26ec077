"""What a fitted model computes for each row of a block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.likelihood import log_probabilities

_CLEARLY_NONZERO = 1e-4  # far above the rounding with which columns count as dependent


@dataclass(frozen=True)
class Output:
    """Something that a model computes for each row. `function` gives (columns, rows)."""

    function: Callable[[Block], Array]
    columns: pd.Index


def softmax_outputs(coefficients: Array, classes: pd.Index) -> dict[str, Output]:
    """The exponents and log probabilities, for the features' coefficients."""
    exponents = partial(_exponents, coefficients)
    return {
        "linear": Output(exponents, classes),
        "log": Output(lambda block: log_probabilities(exponents(block)), classes),
    }


def _exponents(coefficients: Array, block: Block) -> Array:
    return block.exponents(coefficients)


def beyond_the_span(unseen: Array, block: Block) -> Array:
    """As (1, rows): whether combinations that were zero in every training row are not here."""
    sizes = _CLEARLY_NONZERO * np.sqrt(block.features.squared_lengths())
    return np.atleast_2d((np.abs(block.change(unseen)) > sizes).any(axis=0))
