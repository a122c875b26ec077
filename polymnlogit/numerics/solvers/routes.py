"""The choice among the ways to fit. All give the same answer, so only time and memory decide.

| route | the Hessian | taken for |
|---|---|---|
| by level | an arrowhead | one large factor, without a penalty or with random intercepts |
| by products | never formed | ridge with many parameters |
| dense | a matrix | all else, and whatever the others cannot prove |
"""

from __future__ import annotations

from polymnlogit.numerics.arrowhead import Partition
from polymnlogit.numerics.by_level.likelihood import LikelihoodByLevel
from polymnlogit.numerics.levels import Levels
from polymnlogit.numerics.likelihood.likelihood import Likelihood

# With fewer parameters in the factor, the dense route's start from a subsample wins.
LEAST_ELIMINATED = 500
# The most numbers in the information of the route by level, of which it holds a few copies: 200 MB.
_MOST_NUMBERS = 25_000_000
# With fewer parameters than this, forming the Hessian costs less than the products with it.
_MANY_FOR_PRODUCTS = 400


def large_factor(levels: Levels | None, n_classes: int) -> Partition | None:
    """The features by the levels of the largest factor, if it pays to eliminate that."""
    if levels is None or len(levels.features) * (n_classes - 1) < LEAST_ELIMINATED:
        return None
    features = levels.by_largest_factor
    if features is None:
        return None
    eliminated, width = features.size - len(features.shared), int(features.columns.max()) + 1
    pays = eliminated * (n_classes - 1) >= LEAST_ELIMINATED and 2 * width <= features.size
    return features if pays and n_classes**2 * features.size * width <= _MOST_NUMBERS else None


def by_level(loss: Likelihood, method: str) -> LikelihoodByLevel | None:
    """The loss for the route by level, if that is the one to take."""
    features = large_factor(loss.levels, loss.coefficient_map.shape[0])
    if features is None or method != "newton":
        return None
    objective = LikelihoodByLevel.of(loss, features)
    # Constraints among the levels make their parameters shared. If they leave few, as when a test
    # drops the factor, this route still spares the dense one's matrix of all the features.
    pays = 2 * len(objective.partition.shared) < max(loss.size, features.size)
    return objective if pays else None


def by_products(loss: Likelihood, method: str) -> bool:
    """Whether ridge should do without the Hessian."""
    is_wide = loss.size >= _MANY_FOR_PRODUCTS and not loss.moments
    return is_wide and loss.family.is_softmax and method == "newton"
