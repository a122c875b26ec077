"""The labels of subclasses."""

from __future__ import annotations

import numpy as np
import pandas as pd

from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.training.data import DataInfo


def subclass_index(info: DataInfo, subclasses: Subclasses) -> pd.MultiIndex:
    """(class, subclass), with subclasses numbered from 1 within their class."""
    numbers = np.concatenate([np.arange(count) for count in subclasses.counts])
    levels = [info.outcome.index, pd.RangeIndex(1, max(subclasses.counts) + 1)]
    return pd.MultiIndex(levels, [subclasses.owner, numbers], names=["class", "subclass"])
