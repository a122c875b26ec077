"""What a logical model saves of its rules."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polymnlogit.models.logical.rules import Rules, parse_rules
from polymnlogit.storage.schema import stored_as


@stored_as("Logic")
@dataclass(frozen=True)
class Logic:
    rules: dict[int, str]  # by the class's position, in the user's order, which orders the gates
    right_sides: tuple[int, ...]  # each gate's, in the design

    @cached_property
    def parsed(self) -> Rules:
        """With the cases in the order of the classes."""
        parsed = parse_rules(self.rules)
        return Rules(parsed.gates, tuple(parsed.cases[at] for at in np.argsort(list(self.rules))))
