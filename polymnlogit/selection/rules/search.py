"""The search among structures: trees over the classes, and regions at their nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, product

import numpy as np

from polymnlogit.common.arrays import Array
from polymnlogit.numerics.likelihood.likelihood import Likelihood
from polymnlogit.selection.rules.regions import RegionSearch
from polymnlogit.selection.rules.structures import Node, RuleStructure, Split, split_off

# How many structures of each kind are kept, to be fitted in full.
_KEPT = 2
# Every tree over this many classes is tried, for 90 fits. One more class would need 301.
_EVERY_TREE = 5
# Beyond that, the gate between a class and each of this many neighbours proposes a split.
_NEIGHBOURS = 3
# A greedy tree grows from each of this many first splits.
_ROOTS = 4
# The search sees about this many rows at most, in equal shares of the classes if they allow.
_MOST_ROWS = 4_000


class StructureSearch:
    """Rough fits to the rows of `loss`, in which a gate has the features `basis` (features, free).

    A structure's score is its loss plus `charge` for each gate. In a tree that is a sum over the
    nodes, so each split of the classes is fitted once, however many trees have it.
    """

    def __init__(
        self,
        loss: Likelihood,
        basis: Array,
        charge: float,
        max_gates: int,
        rng: np.random.Generator,
        advance: Callable[[str], None],
    ) -> None:
        self._classes = tuple(range(loss.family.n_classes))
        self._features, self._targets = _some_rows(loss, basis, rng)
        self._charge, self._max_gates, self._rng, self._advance = charge, max_gates, rng, advance
        self._searches: dict[Split, RegionSearch] = {}
        self._explored: set[Split] = set()
        self._trees: dict[tuple[int, ...], list[RuleStructure]] = {}

    def shortlist(self) -> list[RuleStructure]:
        """The best few structures of each kind, the simpler kinds first."""
        n_classes = len(self._classes)
        trees = (
            self._best_trees(self._classes) if n_classes <= _EVERY_TREE else self._mended_trees()
        )
        found = list(trees) if n_classes > 2 else []  # two classes' tree is the softmax
        if n_classes > 2 and n_classes * (n_classes - 1) // 2 <= self._max_gates:
            found.append(RuleStructure.of_pairs(n_classes))
        if n_classes <= self._max_gates:
            ranked = sorted(self._with_regions(trees[0]), key=self._score)
            for kind in ("polygon", "hole", "union"):
                found += [structure for structure in ranked if structure.kind == kind][:_KEPT]
        return found

    def coefficients(self, structure: RuleStructure) -> Array:
        """Those of its gates (gates, free), for a fit to start from."""
        parts = []
        for split, shape in structure.nodes:
            search = self._search(split) if shape.n_gates == 1 else self._explore(split)
            parts.append(search.coefficients(search.region(shape)))
        return np.vstack(parts)

    def _score(self, structure: RuleStructure) -> float:
        searches = ((self._search(split), shape) for split, shape in structure.nodes)
        return sum(search.score(search.found[shape]) for search, shape in searches)

    def _search(self, split: Split) -> RegionSearch:
        if split not in self._searches:
            targets = np.array([self._targets[list(side)].sum(axis=0) for side in split])
            rows = np.flatnonzero(targets.any(axis=0))
            own = self._features.take(rows, axis=1), targets.take(rows, axis=1)
            self._searches[split] = RegionSearch(*own, self._charge, self._rng)
            self._advance("trees")
        return self._searches[split]

    def _explore(self, split: Split) -> RegionSearch:
        if split not in self._explored:
            self._explored.add(split)
            other_nodes = len(self._classes) - 2
            self._search(split).explore(self._max_gates - other_nodes, self._advance)
        return self._search(split)

    def _best_trees(self, classes: tuple[int, ...]) -> list[RuleStructure]:
        """The best few with one gate at each node."""
        if len(classes) == 1:
            return [RuleStructure(())]
        if classes not in self._trees:
            few = len(classes) <= _EVERY_TREE
            splits = _every_split(classes) if few else self._cleanest_splits(classes)[:1]
            trees = [tree for split in splits for tree in self._trees_from(split)]
            self._trees[classes] = sorted(trees, key=self._score)[:_KEPT]
        return self._trees[classes]

    def _trees_from(self, split: Split) -> list[RuleStructure]:
        """The best first."""
        below = product(*map(self._best_trees, split))
        return [RuleStructure((Node(split), *left.nodes, *right.nodes)) for left, right in below]

    def _mended_trees(self) -> list[RuleStructure]:
        """A few trees are built greedily, and then rotated for as long as that improves them."""
        found = []
        for split in self._cleanest_splits(self._classes)[:_ROOTS]:
            tree = self._trees_from(split)[0]
            while (best := min([tree, *tree.rotations()], key=self._score)) is not tree:
                tree = best
            found += [tree, *tree.rotations()]
        return sorted(dict.fromkeys(found), key=self._score)[:_KEPT]

    def _cleanest_splits(self, classes: tuple[int, ...]) -> list[Split]:
        """The proposed splits, by the share of their entropy that a gate leaves unexplained."""

        def unexplained(split: Split) -> float:
            totals = np.array([self._targets[list(side)].sum() for side in split])
            return self._search(split).line.loss / -(totals @ np.log(totals / totals.sum()))

        return sorted(dict.fromkeys(self._proposed_splits(classes)), key=unexplained)

    def _proposed_splits(self, classes: tuple[int, ...]) -> Iterator[Split]:
        """The gate between two neighbours puts each class on the side where its mean lies."""
        targets = self._targets[list(classes)]
        means = targets @ self._features.T / targets.sum(axis=1, keepdims=True)
        scaled = means / np.maximum(self._features.std(axis=1), 1e-12)
        for at, own in enumerate(classes):
            yield split_off([own], classes)
            nearest = np.argsort(np.linalg.norm(scaled - scaled[at], axis=1))
            for other in nearest[nearest != at][:_NEIGHBOURS]:
                search = self._search(split_off([own], sorted([own, classes[other]])))
                is_on = means @ search.coefficients(search.line)[0] > 0
                if is_on.any() and not is_on.all():
                    yield split_off(np.compress(is_on, classes).tolist(), classes)

    def _with_regions(self, tree: RuleStructure) -> list[RuleStructure]:
        """Each class in a region against the rest; then regions at the other nodes of the best."""
        splits = dict.fromkeys(split_off([k], self._classes) for k in self._classes)
        found = [each for split in splits for each in self._reshaped(self._trees_from(split)[0], 0)]
        for best in dict.fromkeys([tree, min([tree, *found], key=self._score)]):
            for at in range(len(best.nodes)):
                found += self._reshaped(best, at)
                best = min([best, *self._reshaped(best, at)], key=self._score)
        return list(dict.fromkeys(found))

    def _reshaped(self, structure: RuleStructure, at: int) -> Iterable[RuleStructure]:
        """With each region that was found for one node, as far as `max_gates` allows."""
        shapes = [s for s in self._explore(structure.nodes[at].split).found if s.n_gates > 1]
        reshaped = (structure.with_shape(at, shape) for shape in shapes)
        return [each for each in reshaped if len(each.gates) <= self._max_gates]


def _every_split(classes: tuple[int, ...]) -> list[Split]:
    others = classes[1:]
    sizes = range(1, len(classes))
    return [split_off(some, classes) for size in sizes for some in combinations(others, size)]


def _some_rows(loss: Likelihood, basis: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The gates' features (free, rows) and the weighted targets (classes, rows).

    Of many rows a sample is drawn, with enough of each class. Weights restore the classes' shares.
    """
    blocks, n_classes = loss.rows.collect(), loss.family.n_classes
    targets = np.hstack([block.weighted(block.targets(n_classes)) for block in blocks])
    overall = min(_MOST_ROWS / targets.shape[1], 1)
    by_class = _MOST_ROWS / 4 / n_classes / np.maximum(np.count_nonzero(targets, axis=1), 1)
    chances = np.clip(((targets > 0) * by_class[:, None]).max(axis=0), overall, 1)
    # A new stream: data that were simulated from the same seed would be sampled by their values.
    kept = np.random.default_rng(rng.integers(2**63)).random(len(chances)) < chances
    parts = np.split(kept, np.cumsum([len(block) for block in blocks])[:-1])
    samples = (b.take(np.flatnonzero(part)) for b, part in zip(blocks, parts, strict=True))
    features = np.hstack([sample.change(basis.T) for sample in samples])
    return features, targets[:, kept] * overall / chances[kept]
