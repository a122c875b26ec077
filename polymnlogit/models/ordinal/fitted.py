"""What commands may see of a fitted ordinal model, and what it calls things."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from polymnlogit.common.arrays import Array
from polymnlogit.inference.fitted import Fitted, OddsNames, RatioWords, TermLines
from polymnlogit.inference.outputs import CROSSED, Output
from polymnlogit.models.ordinal.rows import THRESHOLD
from polymnlogit.models.ordinal.structure import SHARED, cut_labels, family_of, owner_labels
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.families.cumulative import Cumulative
from polymnlogit.numerics.families.ordered import OrderedFamily
from polymnlogit.parameters.constraints import NameMatch, Names
from polymnlogit.parameters.specification import ALL
from polymnlogit.training.data import ModelState
from polymnlogit.training.outcome import Outcome

# By kind: the two outcomes whose odds belong to the cut between the classes `below` and `above`.
_ODDS = {
    "cumulative": "{y} > {below} vs {y} <= {below}",
    "adjacent": "{y} = {above} vs {y} = {below}",
    "sequential": "{y} > {below} vs {y} = {below}",
}


class _CutNames(Names):
    """Hypotheses may call a shared slope by its term alone: "age" is "all:age"."""

    def with_reference(self, reference: int) -> Names:
        return self  # there is no reference class, whose coefficients could be named

    def match(self, text: str, argument: str) -> NameMatch | None:
        if (found := super().match(text, argument)) or SHARED not in self.terms:
            return found
        prefix = f"{ALL}:"
        found = super().match(prefix + text, argument)
        return found and NameMatch(found.length - len(prefix), found.slot)


class FittedOrdinal(Fitted):
    """Its coefficients belong to the cuts between the classes."""

    family: OrderedFamily

    @property
    def ratio_words(self) -> RatioWords:
        note = (
            "OR is exp(coef). That of a slope multiplies the odds of the higher classes. That of a "
            "threshold is no ratio: it is the odds of the lower side of its cut, where x'b = 0."
        )
        return RatioWords("odds_ratio", "OR", "odds ratio", "Odds Ratios", note)

    @property
    def model_kind(self) -> str:
        return f"{self.model.specification.kind} {self.model.specification.link}"

    @property
    def exponent_labels(self) -> pd.Index:
        return owner_labels(self.info.outcome)

    def exponent_heading(self, label: tuple[Any, ...], outcome: str | None = None) -> str:
        where = "all cuts" if label == (ALL,) else f"cut {label[0]}"
        return f"{outcome or self.info.outcome.heading}, {where}"

    def printed_place(
        self, label: tuple[Any, ...], term: str, outcome: str | None = None
    ) -> tuple[str, str]:
        if term == THRESHOLD:
            return "Thresholds", label[0]
        return super().printed_place(label, term, outcome)

    @property
    def versus(self) -> str:
        return ""

    @property
    def names(self) -> Names:
        cuts = Outcome("cut", tuple(self.exponent_labels))
        terms = self.info.design.column_names
        return _CutNames(cuts, [(owner, terms[at]) for owner, at in self.parameters.slots], "cut")

    @property
    def outputs_at(self) -> Callable[[Array], dict[str, Output]]:
        return ordinal_outputs_at(self.model)

    @property
    def term_lines(self) -> TermLines:
        """One for each cut, or if all slopes are parallel one for them all."""
        contrasts = pd.DataFrame(self.family.cut_contrasts, cut_labels(self.info.outcome))
        owner = "cut"
        if not self.model.specification.nonparallel:
            contrasts, owner = contrasts.head(1).set_axis([ALL]), ""
        scale = "log odds" if self.family.has_log_odds else self.model.specification.link
        return TermLines(contrasts, owner, f"Effect on the {scale} of the higher classes")

    def odds_pairs(self, pairs: str) -> list[tuple[int, int]]:
        """Every cut's, or if all slopes are parallel the first, which stands for all."""
        if not self.family.has_log_odds:
            raise ValueError(
                f"link={self.model.specification.link!r} has no odds ratios; use margins, and "
                "contrast them with scale='ratio'"
            )
        every = self.model.specification.nonparallel or pairs == "all"
        return self.family.cut_pairs if every else self.family.cut_pairs[:1]

    def odds_names(self, pairs: Sequence[tuple[int, int]]) -> OddsNames:
        outcome, odds = self.info.outcome, _ODDS[self.model.specification.kind]
        if len(pairs) < self.family.n_cuts:
            heading = odds.format(y=outcome.heading, below="k", above="k + 1")
            return OddsNames("cut", [ALL], [f"{heading}, for every k"], " of the higher classes")
        headings = [
            odds.format(y=outcome.heading, below=below, above=above)
            for below, above in pairwise(outcome.classes)
        ]
        return OddsNames("cut", cut_labels(outcome), headings, " of the higher classes")


def ordinal_outputs_at(model: ModelState[Any]) -> Callable[[Array], dict[str, Output]]:
    """The values of `which`, as a function of the features' coefficients."""
    outcome, structure = model.info.outcome, model.specification
    family = family_of(structure.kind, structure.link, len(outcome.classes))
    return partial(_outputs, family, outcome, bool(structure.nonparallel))


def _outputs(
    family: OrderedFamily, outcome: Outcome, nonparallel: bool, coefficients: Array
) -> dict[str, Output]:
    exponents, log = partial(family.exponents, coefficients), partial(family.predict, coefficients)

    def at_most(block: Block) -> Array:
        sums = np.exp(log(block)).cumsum(axis=0)
        return sums / sums[-1]

    cuts = pd.Index(cut_labels(outcome))
    outputs = {
        "log": Output(log, outcome.index),
        "cumulative": Output(at_most, outcome.index),
        "linear": Output(lambda block: family.cut_contrasts @ exponents(block), cuts),
    }
    if nonparallel and isinstance(family, Cumulative):
        outputs[CROSSED] = Output(
            lambda block: family.crosses(exponents(block))[None] * 1.0, pd.Index([CROSSED])
        )
    return outputs
