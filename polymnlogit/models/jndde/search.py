"""The search for JNDDE's best fit, over all that its user has left open."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.models.jndde.specification import JNDDEOptions, Specification
from polymnlogit.models.options import StartOptions
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.mixtures.gaussian import Shape, in_blocks
from polymnlogit.numerics.mixtures.joint import Candidate, Fitter, with_unlabelled_shares
from polymnlogit.numerics.mixtures.joint_choices import Chooser, reweighted
from polymnlogit.numerics.mixtures.joint_family import JointFamily
from polymnlogit.numerics.mixtures.joint_objective import loglike
from polymnlogit.numerics.mixtures.shrinkage import Shrinkage
from polymnlogit.numerics.mixtures.starts import SEARCH_ROWS, search_sample
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.numerics.mixtures.tied import TiedFit

MOST_COMPONENTS = 6
# BIC tries no more components beyond this many parameters, as Newton's method would take minutes.
_SEARCHED_PARAMETERS = 600


class Found(NamedTuple):
    """The best start, and all of them. `block` has the unlabelled rows at their weight."""

    family: JointFamily
    block: Block
    unlabelled_weight: float
    best: Candidate
    ends: list[Candidate]
    declined: Subclasses | None = None  # as in `Choice`


@dataclass(frozen=True, eq=False)
class Searcher:
    """`block` is standardised, and each unit of its weight stands for `individuals` in BIC."""

    block: Block
    individuals: float
    specification: Specification
    request: JNDDEOptions
    search: StartOptions
    advance: Callable[[float], None]
    folds: Callable[[], Array | None]  # gives (folds, rows), if clusters must stay whole

    def run(self) -> Found:
        found, labelling = self._best_densities(), self.request.labelling
        if labelling.tells_shares:
            return found
        # The unlabelled rows give the shares whatever their weight, even if that is zero.
        # A fit that is tuned to predict adds a row of each class, so that no share is zero.
        imaginary = 1 / self.individuals if self.request.shrinkage == Shrinkage(None) else 0.0
        network = with_unlabelled_shares(found.best.network, self.block, imaginary)
        block = found.block
        value = in_blocks(block).map_reduce(lambda part: loglike(network, part, labelling))
        best = replace(found.best, network=network, loglike=value / block.outcome.sum())
        return found._replace(best=best)

    def _best_densities(self) -> Found:
        given, request = self.specification, self.request
        weight = request.unlabelled_weight
        if weight is None and not self.block.outcome[-1].any():
            weight = 1.0
        if given.subclasses and weight is not None and not request.shrinkage:
            return self._with_components(given.subclasses, weight, None)
        sample, held = self._sample()
        chooser = Chooser(
            sample,
            given.subclasses,
            Shape(given.covariance, request.floor),
            request.shrinkage,
            self.search.n_starts,
            request.rng,
            self.individuals,
            self.block if len(self.block) > SEARCH_ROWS else None,
            held,
            request.labelling,
        )
        choice = chooser.by_held_out_labels() if weight is None else chooser.at_weight(weight)
        choices = [choice]
        if not given.subclasses and given.n_components != 1 and max(choice.subclasses.counts) > 1:
            # Subclasses may have stood in for skew or heavy tails, which components describe.
            choices.append(chooser.undivided().at_weight(choice.unlabelled_weight))
        fits = [
            self._with_components(c.subclasses, c.unlabelled_weight, chooser.on_all_rows(c))
            for c in choices
        ]
        return min(fits, key=self._criterion)._replace(declined=choice.declined)

    def _sample(self) -> tuple[Block, Array | None]:
        """The search sample, and the labels (classes, folds, rows) that folds of clusters hold."""
        if (folds := self.folds()) is None:
            return search_sample(self.block, self.request.rng), None
        held = self.block.outcome[:-1, None] * folds
        sample = search_sample(self.block, self.request.rng, held.reshape(-1, len(self.block)))
        targets, held = np.split(sample.outcome, [len(self.block.outcome)])
        held = held.reshape(-1, len(folds), len(sample))
        return Block(sample.dense(), targets), held[:, held.any(axis=(0, 2))]

    def _with_components(
        self, subclasses: Subclasses, weight: float, pilot: TiedFit | None
    ) -> Found:
        """The number of components that was given, or more until two in a row bring no gain."""
        given, request, search = self.specification, self.request, self.search
        block = reweighted(self.block, weight)
        shape = Shape(given.covariance, request.floor, pilot and pilot.prior)
        affordable = min(_SEARCHED_PARAMETERS, self.individuals * block.outcome.sum())
        fits: list[Found] = []
        for count in [given.n_components] if given.n_components else range(1, MOST_COMPONENTS + 1):
            family = JointFamily(block.n_features, count, subclasses, shape, request.labelling)
            if fits and (family.size > affordable or count > fits[0].family.n_components + 2):
                break
            fitter = Fitter(
                family,
                request.rng,
                search.tol,
                search.maxiter,
                request.stochastic,
                advance=self.advance,
                pilot=pilot and pilot.mixture,
            )
            fits.append(Found(family, block, weight, *fitter.search(block, search.n_starts)))
            fits.sort(key=self._criterion)
        return fits[0]

    def _criterion(self, found: Found) -> tuple[bool, float]:
        """BIC. A spike on tied values has any likelihood, so such fits come last, by size."""
        size, total = len(found.family.free()), found.block.outcome.sum()
        bic = size * np.log(self.individuals * total) - 2 * total * found.best.loglike
        return found.best.floored, size if found.best.floored else bic
