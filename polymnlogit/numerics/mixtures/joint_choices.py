"""What JNDDE can choose for itself: subclasses, shrinkage and the weight of unlabelled rows.

All are judged with one central component.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.execution.rows import LocalRows
from polymnlogit.numerics.blocks import Block
from polymnlogit.numerics.likelihood.folds import fold_shares, sparing_last_rows
from polymnlogit.numerics.mixtures.gaussian import Shape, in_blocks
from polymnlogit.numerics.mixtures.joint import with_unlabelled_shares
from polymnlogit.numerics.mixtures.joint_family import Network
from polymnlogit.numerics.mixtures.joint_objective import loglike
from polymnlogit.numerics.mixtures.labelling import AT_RANDOM, Labelling
from polymnlogit.numerics.mixtures.shrinkage import Shrinkage
from polymnlogit.numerics.mixtures.sizes import choose_subclasses, most_subclasses
from polymnlogit.numerics.mixtures.subclasses import Subclasses
from polymnlogit.numerics.mixtures.tied import Tied, TiedFit
from polymnlogit.numerics.optimize.nonconvex import MAX_PARAMETERS

N_FOLDS = 10
# The weights tried fall from 1 by this factor, until the unlabelled rows weigh about as much as
# the labelled ones.
_STEP, _MOST_STEPS = 4.0, 6
# The standard errors by which unlabelled rows must lower the held-out loss. They help only if the
# densities are about right, and on real tables a laxer rule lets through fits that do much harm.
_EVIDENCE, _EVIDENCE_IF_TRUSTED = 2.0, 0.5
# Few labels cannot show a gain. But where the classes lie well apart and unlabelled rows refine
# them without redrawing them, those rows nearly always help. These are the most held-out loss, the
# most unlabelled rows that may change class, and a rise in the loss that is too small to matter.
_WELL_APART, _MOST_MOVED, _NO_LOSS = 0.3, 0.15, 1e-3
# The standard errors that subclasses need on few rows, where BIC spends them on skew and ties too.
_EVIDENCE_FOR_SUBCLASSES = 1.0
# With fewer rows, BIC alone cannot be relied on to judge the densities.
_ROWS_FOR_A_PARAMETER = 20
# With the five rows that a subclass needs, this makes two labels.
_ROWS_FOR_A_LABEL = 2.5
# A fold starts from the fit to all rows, and has forgotten its own after this many passes of EM.
_FOLD_PASSES = 20
# From the fit to a sample, these passes over all rows settle the pooled covariance.
_LAST_PASSES = 5
# Split-and-merge moves in a round, for each start that was asked for.
_MOVES = 2


class Choice(NamedTuple):
    """The settings, and the fit that they gave. `declined` are subclasses that only BIC wanted."""

    subclasses: Subclasses
    unlabelled_weight: float
    fit: TiedFit
    declined: Subclasses | None = None


class HeldOutTrial(NamedTuple):
    """For each choice: its mean held-out loss, its gain on the first, and that gain's error."""

    losses: Array
    gains: Array
    errors: Array

    def surest(self, needed: Array | float) -> int:
        """The position of the greatest gain less `needed` standard errors."""
        return int(np.argmax(self.gains - needed * self.errors))

    @property
    def is_sound(self) -> Array:
        """Whether each tells the classes well apart, and within an error as well as the first."""
        return (self.losses <= _WELL_APART) & (self.gains + self.errors >= -_NO_LOSS)


def reweighted(block: Block, unlabelled_weight: float) -> Block:
    """The block with its unlabelled rows at this weight, less the rows that have none left."""
    targets = np.vstack([block.outcome[:-1], unlabelled_weight * block.outcome[-1]])
    return Block(block.dense(), targets).take(np.flatnonzero(targets.any(axis=0)))


@dataclass(frozen=True, eq=False)
class Chooser:
    """`subclasses` is None if BIC is to choose them. A unit of weight is so many `individuals`.

    `block` is the search sample. If that leaves rows out, `all_rows` has them all.
    """

    block: Block
    subclasses: Subclasses | None
    shape: Shape
    shrinkage: Shrinkage | None
    n_starts: int
    rng: np.random.Generator
    individuals: float
    all_rows: Block | None
    held: Array | None = None  # in place of `held_out_labels`, if clusters must stay whole
    labelling: Labelling = AT_RANDOM

    def at_weight(self, weight: float) -> Choice:
        """The best fit with the unlabelled rows at this weight."""
        block = reweighted(self.block, weight)
        if self.subclasses is None:
            labels, size = block.outcome[:-1].sum(axis=1), block.n_features
            # A cluster among unlabelled rows needs labels of its own to be given to a class.
            rows = labels * min(block.outcome.sum() / labels.sum(), _ROWS_FOR_A_LABEL)
            most = most_subclasses(rows, (MAX_PARAMETERS - self.shape.size(size)) // (size + 1))
            subclasses, fit = choose_subclasses(partial(self._judged, weight), most)
        else:
            subclasses, fit = self.subclasses, self._judged(weight, self.subclasses)[1]
        fit = self._model(block, subclasses).split_and_merge(fit, _MOVES * self.n_starts, self.rng)
        choice = Choice(subclasses, weight, fit)
        return self._confirmed(choice) if self._is_doubtful(block, subclasses) else choice

    def on_all_rows(self, choice: Choice) -> TiedFit:
        """The choice's fit, with a shrinkage that does not rest on the sample."""
        if not (self.all_rows and self.shrinkage):
            return choice.fit
        model = self._model(reweighted(self.all_rows, choice.unlabelled_weight), choice.subclasses)
        return model.climb(model.allocation_of(choice.fit.mixture)[:, None], passes=_LAST_PASSES)[0]

    def undivided(self) -> Chooser:
        """The same search with one subclass a class."""
        return replace(self, subclasses=Subclasses((1,) * (len(self.block.outcome) - 1)))

    def by_held_out_labels(self) -> Choice:
        """The fit of the weight that held-out labels clearly favour, or of a larger, safe one."""
        labels, unlabelled = self.block.outcome[:-1], self.block.outcome[-1].sum()
        choices = [self.at_weight(0.0)]
        steps = np.clip(round(np.log(unlabelled / labels.sum()) / np.log(_STEP)), 1, _MOST_STEPS)
        for weight in _STEP ** np.arange(-steps, 1):
            choices.append(self._continued(choices[-1], float(weight)))
        trusted = self._describes_the_rows(choices[0].subclasses)
        choices.append(fresh := self.at_weight(1.0))
        if not self.shrinkage:  # too few labels then leave no fit to measure a gain against
            choices = [choice for choice in choices if not choice.fit.floored] or choices
        if (trial := self._trial(choices)) is None:
            return choices[0]
        # A fresh search has fitted its clusters to the labels of every fold.
        is_fresh = np.array([choice is fresh for choice in choices])
        needed = (_EVIDENCE_IF_TRUSTED if trusted else _EVIDENCE) * np.where(is_fresh, 2, 1)
        is_safe = trial.is_sound & (self._moved(choices) <= _MOST_MOVED) & ~is_fresh
        return choices[max([trial.surest(needed), *np.flatnonzero(is_safe)])]

    def _moved(self, choices: list[Choice]) -> Array:
        """The part of the unlabelled rows that each gives to other classes than the first does."""
        networks = [Network.from_tied(choice.fit.mixture, choice.subclasses) for choice in choices]
        if not self.labelling.tells_shares:
            networks = [with_unlabelled_shares(network, self.block) for network in networks]
        posteriors = np.exp([network.log_posteriors(self.block.dense()) for network in networks])
        distances = np.abs(posteriors - posteriors[0]).sum(axis=1) / 2
        return np.average(distances, axis=1, weights=self.block.outcome[-1])

    def _is_doubtful(self, block: Block, subclasses: Subclasses) -> bool:
        """Whether BIC chose these on few labelled rows, for a fit that is tuned to predict."""
        return (
            self.subclasses is None
            and max(subclasses.counts) > 1
            and self.shrinkage == Shrinkage(None)
            and not block.outcome[-1].any()
            and not self._has_many_rows(block, subclasses)
        )

    def _confirmed(self, choice: Choice) -> Choice:
        """BIC's choice if held-out labels bear it out, and else one subclass a class."""
        held = None if self.held is None else self.held[..., self.block.outcome[:-1].any(axis=0)]
        labelled = replace(self, block=reweighted(self.block, 0.0), held=held)
        plain = self.undivided().at_weight(0.0)._replace(declined=choice.subclasses)
        rivals = [plain, choice._replace(unlabelled_weight=0.0)]  # hidden rows take no part
        trial = labelled._trial(rivals)
        surest = rivals[trial.surest(_EVIDENCE_FOR_SUBCLASSES) if trial else 0]
        return surest._replace(unlabelled_weight=choice.unlabelled_weight)

    def _trial(self, choices: list[Choice]) -> HeldOutTrial | None:
        """How the choices predict held-out labels, if any can be spared."""
        held = (
            held_out_labels(self.block.outcome[:-1], self.rng) if self.held is None else self.held
        )
        if not held.any():
            return None
        cells = np.nonzero(held)
        losses = np.array([self._losses(choice, held)[cells] for choice in choices])
        gains, weights = losses[0] - losses, held[cells]
        means = gains @ weights / weights.sum()
        errors = np.sqrt((gains - means[:, None]) ** 2 @ weights) / weights.sum()
        return HeldOutTrial(losses @ weights / weights.sum(), means, errors)

    def _judged(self, weight: float, subclasses: Subclasses) -> tuple[tuple[bool, float], TiedFit]:
        """A fit with its BIC, less a constant. Fits on the floor come last, by size."""
        block = reweighted(self.block, weight)
        fit = self._model(block, subclasses).search(self.n_starts, self.rng)
        total, size = block.outcome.sum(), len(subclasses) * (block.n_features + 1)
        llf = total * fit.loglike
        if self.all_rows:  # the sample's own noise, scaled up to all rows, would pass for clusters
            network = Network.from_tied(fit.mixture, subclasses)
            rows = in_blocks(reweighted(self.all_rows, weight))
            llf = rows.map_reduce(partial(loglike, network, labelling=self.labelling))
        bic = size * np.log(self.individuals * total) - 2 * llf
        return (fit.floored, size if fit.floored else bic), fit

    def _describes_the_rows(self, subclasses: Subclasses) -> bool:
        """Whether the rows are enough to show that more subclasses are needed, and do not."""
        if not self._has_many_rows(self.block, subclasses):
            return False
        more = Subclasses(tuple(count + 1 for count in subclasses.counts))
        own, rival = (self._judged(1.0, sizes)[0] for sizes in (subclasses, more))
        return own < rival and not rival[0]  # a collapse shows tied values, which are not Gaussian

    def _has_many_rows(self, block: Block, subclasses: Subclasses) -> bool:
        size = block.n_features
        n_parameters = self.shape.size(size) + (len(subclasses) - 1) * (size + 1)
        return block.outcome.sum() >= _ROWS_FOR_A_PARAMETER * n_parameters

    def _model(self, block: Block, subclasses: Subclasses) -> Tied:
        return Tied(block, subclasses, self.shape, self.shrinkage, self.labelling)

    def _continued(self, choice: Choice, weight: float) -> Choice:
        """The optimum that a fit slides into when the weight is raised."""
        model = self._model(reweighted(self.block, weight), choice.subclasses)
        fit = model.climb(model.allocation_of(choice.fit.mixture)[:, None])[0]
        return choice._replace(unlabelled_weight=weight, fit=fit)

    def _losses(self, choice: Choice, held: Array) -> Array:
        """-log P(class | x) as (classes, folds, rows), fitted without each fold's labels."""
        points, subclasses = self.block.dense(), choice.subclasses
        unlabelled = choice.unlabelled_weight * (self.block.outcome[-1] + held.sum(axis=0))
        targets = np.concatenate([self.block.outcome[:-1, None] - held, unlabelled[None]])
        logs = choice.fit.mixture.log_components(points)[:, None]
        start = subclasses.allocate_rows(logs, targets)[1]
        fits = self._model(self.block, subclasses).climb(start, targets, _FOLD_PASSES)
        logs = np.stack([fit.mixture.log_components(points) for fit in fits], axis=1)
        if not self.labelling.tells_shares:  # the hidden labels come in the labels' own shares
            fitted = subclasses.pool(np.transpose([fit.mixture.log_weights for fit in fits]))[0]
            own = np.log(self.block.outcome[:-1].sum(axis=1, keepdims=True))
            logs += (own - fitted)[subclasses.owner, :, None]
        return -subclasses.log_probabilities(logs)


def held_out_labels(labels: Array, rng: np.random.Generator) -> Array:
    """The part (classes, folds, rows) of the weighted labels that each fold holds out."""
    rows = np.flatnonzero(labels.any(axis=0))
    dealt = fold_shares(LocalRows([Block(np.empty((0, len(rows))), labels[:, rows])]), N_FOLDS, rng)
    shares = sparing_last_rows(dealt, labels[:, rows] > 0).reshape(N_FOLDS, -1, len(rows))
    held = np.zeros((len(labels), N_FOLDS, labels.shape[1]))
    held[..., rows] = (shares * labels[:, rows]).swapaxes(0, 1)
    return held[:, held.any(axis=(0, 2))]
