"""Regression for ordered outcomes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.inference.cache import Cache
from polymnlogit.inference.outputs import Output
from polymnlogit.inference.record import Fit
from polymnlogit.models.building import rows_from_arrays, rows_from_formula
from polymnlogit.models.convex import ConvexModel
from polymnlogit.models.options import Request
from polymnlogit.models.ordinal.crossing import crossing_cautions
from polymnlogit.models.ordinal.fitted import FittedOrdinal, ordinal_outputs_at
from polymnlogit.models.ordinal.results import OrdinalResults
from polymnlogit.models.ordinal.rows import in_order, with_thresholds
from polymnlogit.models.ordinal.structure import (
    OrdinalStructure,
    check_kind,
    family_of,
    ordinal_structure,
    owner_labels,
)
from polymnlogit.models.saving import saved_as
from polymnlogit.numerics.families.ordered import OrderedFamily
from polymnlogit.parameters.specification import read_terms
from polymnlogit.training.data import ModelState, TrainingData


@saved_as("PolyOrdinal")
class PolyOrdinal(ConvexModel):
    """Regression for ordered classes, in which a positive slope always favours the higher ones.

    Parameters
    ----------
    endog : array_like
        Labels, or a column of counts or probabilities for each class.
    exog : array_like
        A row for each observation. The thresholds take the place of a column of ones.
    order : list, optional
        The classes from lowest to highest. Numbers, an ordered Categorical and columns of targets
        have an order already.
    kind : {"cumulative", "adjacent", "sequential"}
        With a threshold τₖ for each cut between two classes, these are P(Y ≤ k) = F(τₖ − x′β),
        log(Pₖ₊₁ / Pₖ) = x′β − τₖ, and P(Y = k given Y ≥ k) = F(τₖ − x′β).
    link : {"logit", "probit", "cloglog"}
        The distribution F. Only the cumulative kind has the last two.
    nonparallel : list of str or True, optional
        Terms that have a slope for each cut. With ``penalty="smooth"`` their departures from the
        common slope are shrunk, by a strength that the data choose.
    offset : array_like, optional
        A known term in x′β.
    weights, freq_weights, var_weights, survey, missing
        As in `PolyMNLogit`.

    Examples
    --------
    >>> import polymnlogit
    >>> df = polymnlogit.datasets.load("anes96")
    >>> res = polymnlogit.PolyOrdinal.from_formula("PID ~ poly(age, 2) + selfLR", df).fit()
    >>> bool(res.params["all", "selfLR"] > 0), res.separation.kind
    (True, 'none')
    """

    _state: ModelState[OrdinalStructure]  # type: ignore[assignment]

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        order: Any = None,
        kind: str = "cumulative",
        link: str = "logit",
        nonparallel: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        offset: Any = None,
        survey: Any = None,
        missing: str = "raise",
    ) -> None:
        check_kind(kind, link)
        kinds = {"weights": weights, "freq_weights": freq_weights, "var_weights": var_weights}
        adapt = partial(with_thresholds, offset)
        rows = rows_from_arrays(endog, exog, survey, kinds, adapt, missing=missing)
        self._state = _specified(rows, order, kind, link, nonparallel, offset)

    @classmethod
    def from_formula(  # type: ignore[override]
        cls,
        formula: str,
        data: Any,
        subset: Any = None,
        drop_cols: Any = None,
        *,
        order: Any = None,
        kind: str = "cumulative",
        link: str = "logit",
        nonparallel: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        var_weights: Any = None,
        offset: Any = None,
        survey: Any = None,
        missing: str = "drop",
        engine: str | None = None,
        eval_env: Any = None,
    ) -> PolyOrdinal:
        """Make the model from a formula. This is `smf.polyordinal`.

        Weights and the offset may be column names. The other arguments are those of the class, and
        of `PolyMNLogit.from_formula`. The model always has thresholds, so ``0 +`` changes nothing.
        """
        check_kind(kind, link)
        rows = rows_from_formula(
            formula,
            data,
            survey,
            {"weights": weights, "freq_weights": freq_weights, "var_weights": var_weights},
            partial(with_thresholds, offset),
            subset=subset,
            drop_cols=drop_cols,
            missing=missing,
            engine=engine,
            eval_env=eval_env,
            reserved=[offset] if isinstance(offset, str) else [],
        )
        return cls._from_state(_specified(rows, order, kind, link, nonparallel, offset))

    @property
    def kind(self) -> str:
        return self._state.specification.kind

    @property
    def link(self) -> str:
        return self._state.specification.link

    @property
    def nonparallel(self) -> list[str]:
        """The terms that have a slope for each cut."""
        return list(self._state.specification.nonparallel)

    @property
    def reference(self) -> None:
        """An ordinal model has no reference class."""
        return None

    @property
    def _family(self) -> OrderedFamily:
        return family_of(self.kind, self.link, len(self.classes))

    @property
    def _owners(self) -> pd.Index:
        return owner_labels(self._info.outcome)

    @property
    def _outputs_at(self) -> Callable[[Array], dict[str, Output]]:
        return ordinal_outputs_at(self._state)

    def _results(self, fit: Fit, cache: Cache | None = None) -> OrdinalResults:
        return OrdinalResults(self, fit, cache)

    def _fit_rows(self, state: ModelState[Any], request: Request) -> Fit:
        fit = super()._fit_rows(state, request)
        fitted = FittedOrdinal(None, state, fit, Cache(), self._family)
        return replace(fit, cautions=(*fit.cautions, *crossing_cautions(fitted)))


def _specified(
    rows: TrainingData, order: Any, kind: str, link: str, nonparallel: Any, offset: Any
) -> ModelState[OrdinalStructure]:
    n_classes = len(rows.info.outcome.classes)
    data = in_order(rows, order, family_of(kind, link, n_classes), offset)
    design = data.info.design
    terms = read_terms(design, nonparallel, "nonparallel")
    return ModelState(data.info, ordinal_structure(design, n_classes, kind, link, terms), data)
