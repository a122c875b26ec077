"""The structures that the search tries, with their rules and their names.

Classes are given by their positions. Gates are g1, g2, …, in the order of a structure's `nodes`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, count, islice, permutations
from typing import Any, NamedTuple

# Two sets of classes to tell apart. The first has the first class.
Split = tuple[tuple[int, ...], tuple[int, ...]]

_PARTS = {"polygon": "{}", "hole": "{} & ~({})", "union": "({}) | ({})"}
_WORDS = {"polygon": "{} gates", "hole": "{} gates less {}", "union": "{} gates or {}"}


def split_off(some: Sequence[int], classes: Sequence[int]) -> Split:
    """Some of the classes against the others."""
    first, second = sorted([tuple(sorted(some)), tuple(k for k in classes if k not in some)])
    return first, second


class RegionShape(NamedTuple):
    """A region of one part or two, each of which is the AND of some gates."""

    kind: str  # "polygon", "hole" (the first part less the second) or "union"
    sizes: tuple[int, ...]  # each part's number of gates
    inside: int  # the side of the split that lies in the region

    @property
    def n_gates(self) -> int:
        return sum(self.sizes)

    def rule(self, gates: Sequence[str]) -> str:
        names = iter(gates)
        return _PARTS[self.kind].format(*(" & ".join(islice(names, n)) for n in self.sizes))

    def changed(self, part: int, change: int) -> RegionShape:
        """With more or fewer gates in one part."""
        sizes = list(self.sizes)
        sizes[part] += change
        return self._replace(sizes=tuple(sizes))


ONE_GATE, REVERSED = RegionShape("polygon", (1,), 0), RegionShape("polygon", (1,), 1)


class Node(NamedTuple):
    split: Split
    shape: RegionShape = ONE_GATE

    @property
    def sides(self) -> Split:
        """The classes inside the region, and those outside."""
        return self.split[self.shape.inside], self.split[1 - self.shape.inside]


@dataclass(frozen=True)
class RuleStructure:
    """Each class is on its own side of every node that names it.

    In a tree each node divides one side of an earlier node. The scores then sum to 1, and the loss
    is the sum of the nodes' losses. Otherwise there is a node for each pair of classes.
    """

    nodes: tuple[Node, ...]
    is_tree: bool = True

    @staticmethod
    def of_pairs(n_classes: int) -> RuleStructure:
        """The gates face in turn, so that three classes have the rules of Tuerk and Young."""
        pairs = combinations(range(n_classes), 2)
        nodes = (Node(((j,), (k,)), ONE_GATE if (k - j) % 2 else REVERSED) for j, k in pairs)
        return RuleStructure(tuple(nodes), is_tree=False)

    @property
    def gates(self) -> list[str]:
        return [f"g{1 + at}" for at in range(sum(node.shape.n_gates for node in self.nodes))]

    @property
    def kind(self) -> str:
        """That of its largest region, if it has any."""
        largest = max((node.shape for node in self.nodes), key=lambda shape: shape.n_gates)
        return largest.kind if largest.n_gates > 1 else "lines"

    def with_shape(self, at: int, shape: RegionShape) -> RuleStructure:
        changed = self.nodes[at]._replace(shape=shape)
        return RuleStructure((*self.nodes[:at], changed, *self.nodes[at + 1 :]))

    def rotations(self) -> Iterator[RuleStructure]:
        """The trees of single gates in which some A vs (B vs C) has become (A vs B) vs C."""
        splits = {_joined(*node.split): node.split for node in self.nodes}
        for whole, split in splits.items():
            for a, others in permutations(split):
                for b, c in permutations(splits[others]) if len(others) > 1 else ():
                    changed = {
                        whole: split_off(c, whole),
                        _joined(a, b): split_off(a, _joined(a, b)),
                    }
                    yield RuleStructure(_from_the_root(splits | changed, next(iter(splits))))

    def rules(self, classes: Sequence[Any]) -> dict[Any, str]:
        """For `LogicalLogit`, with the classes inside a region before those outside."""
        names, factors = (f"g{at}" for at in count(1)), dict[int, list[str]]()
        for node in self.nodes:
            rule = node.shape.rule(list(islice(names, node.shape.n_gates)))
            within = f"({rule})" if node.shape.kind == "union" and len(self.nodes) > 1 else rule
            beyond = f"~{rule}" if node.shape.n_gates == 1 else f"~({rule})"
            for side, factor in zip(node.sides, (within, beyond), strict=True):
                for k in side:
                    factors.setdefault(k, []).append(factor)
        rules = {classes[k]: " & ".join(own) for k, own in factors.items()}
        for k, own in factors.items():
            if all(factor.startswith("~(") for factor in own):  # the background of all regions
                del rules[classes[k]]
                rules[classes[k]] = "else"
        return rules

    def name(self, classes: Sequence[Any]) -> str:
        """Such as "A vs (B vs C)", or "A in 3 gates vs (B vs C)"."""
        if not self.is_tree:
            return "a gate for each pair"
        by_classes = {_joined(*node.split): node for node in self.nodes}

        def words(own: tuple[int, ...]) -> str:
            if len(own) == 1:
                return str(classes[own[0]])
            node = by_classes[own]
            inside, outside = map(words, node.sides)
            if node.shape.n_gates > 1:
                region = _WORDS[node.shape.kind].format(*node.shape.sizes)
                inside += f" in {region}".replace(" 1 gates", " 1 gate")
            return f"({inside} vs {outside})"

        return words(tuple(range(len(classes))))[1:-1]


def _joined(some: tuple[int, ...], others: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(some + others))


def _from_the_root(
    splits: Mapping[tuple[int, ...], Split], classes: tuple[int, ...]
) -> tuple[Node, ...]:
    """The nodes of the tree over these classes, each before those below it."""
    if len(classes) == 1:
        return ()
    left, right = (_from_the_root(splits, side) for side in splits[classes])
    return Node(splits[classes]), *left, *right
