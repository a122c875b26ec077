"""What a fit must say if its nonparallel cumulative curves cross in the training rows."""

from __future__ import annotations

import numpy as np

from polymnlogit.common.messages import warn
from polymnlogit.inference.fitted import Fitted
from polymnlogit.inference.goodness import log_likelihood
from polymnlogit.inference.outputs import CROSSED, describe_crossing

# A log-likelihood that is overstated by less than this moves a likelihood ratio by less than 1.
NEGLIGIBLE = 0.5
_MAY_CROSS = (
    "the nonparallel curves cross in no training row; where they do at other values, probabilities "
    "and margins come from the sorted curves"
)


def overstatement(fitted: Fitted) -> float:
    """How far `llf` exceeds the log-likelihood of the probabilities that the fit predicts.

    Where curves cross, the probabilities of the other classes sum to more than 1, and the fit
    profits from that. It can be by much, as when a level has nobody in a middle class.
    """
    if CROSSED not in fitted.outputs:
        return 0.0
    return fitted.llf - log_likelihood(fitted.data.blocks, fitted.log_probabilities)


def crossing_cautions(fitted: Fitted) -> tuple[str, ...]:
    """Warn of any crossing, and return what the summary is to repeat."""
    if CROSSED not in fitted.outputs:
        return ()
    data, crossed = fitted.data, fitted.outputs[CROSSED].function
    count = int(data.blocks.map(crossed).map_reduce(np.sum))
    if not count:
        return (_MAY_CROSS,)
    labels = data.index[data.by_row(crossed)[:, 0] > 0].tolist() if data.in_memory else []
    harm = ""
    if (excess := overstatement(fitted)) > NEGLIGIBLE:
        harm = f". As it is, llf is too high by {excess:.3g}, so AIC and tests flatter this fit"
    warn(describe_crossing(count, labels) + harm)
    return (describe_crossing(count) + harm,)  # a saved note must hold no row's label
