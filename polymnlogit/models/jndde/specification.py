"""The sizes of a JNDDE model, and the options of its fit."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from polymnlogit.numerics.mixtures.gaussian import Shape
from polymnlogit.numerics.mixtures.joint_family import JointFamily
from polymnlogit.numerics.mixtures.labelling import AT_RANDOM, BY_CLASS, Labelling
from polymnlogit.numerics.mixtures.shrinkage import Shrinkage
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.storage.schema import stored_as

LABELLINGS = {labelling.name: labelling for labelling in (AT_RANDOM, BY_CLASS)}


@stored_as("JNDDESpecification")
@dataclass(frozen=True)
class Specification:
    """A size that is None is for BIC to choose."""

    subclasses: Subclasses | None
    n_components: int | None
    covariance: str

    def smallest(self, n_variables: int, n_classes: int) -> JointFamily:
        """The family with 1 for each size that is still open."""
        subclasses = self.subclasses or Subclasses((1,) * n_classes)
        return JointFamily(n_variables, self.n_components or 1, subclasses, Shape(self.covariance))


@dataclass(frozen=True)
class JNDDEOptions:
    """The arguments of `fit`, checked. An `unlabelled_weight` of None is still to choose."""

    stochastic: bool
    floor: float
    shrinkage: Shrinkage | None
    unlabelled_weight: float | None
    rng: np.random.Generator
    labelling: Labelling


def read_shrinkage(value: Any) -> Shrinkage | None:
    share = _share_or_auto(0.0 if value is None else value, "shrinkage")
    if share == 1:
        raise ValueError("shrinkage is 1, which leaves no correlation; use covariance='diagonal'")
    return None if share == 0 else Shrinkage(share)


def read_unlabelled_weight(value: Any) -> float | None:
    return _share_or_auto(value, "unlabelled_weight")


def _share_or_auto(value: Any, argument: str) -> float | None:
    if isinstance(value, str) and value == "auto":
        return None
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{argument} is {value!r}; give a number from 0 to 1, or 'auto'")
    return float(value)
