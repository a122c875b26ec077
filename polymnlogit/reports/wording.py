"""The user's words for variables, levels and classes in a plot."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from polymnlogit.reports.formatting import one_line

_COMPARISON = re.compile(r"( - | / | vs )")
_EFFECT_OF_A_LEVEL = re.compile(r"(.+)\[T\.(.+)\]")


class PlotWording:
    """A plot's `labels`. Those that it has no use for are ignored, so one dict serves them all."""

    def __init__(self, labels: Any = None) -> None:
        if labels is not None and not isinstance(labels, Mapping):
            raise TypeError("labels must map names to their words, as in {'educ': 'Education'}")
        self._words = {str(name): one_line(words) for name, words in (labels or {}).items()}

    def of(self, name: Any) -> str:
        """For a variable, an effect such as "sex[T.male]", or an axis's own title."""
        if str(name) in self._words:
            return self._words[str(name)]
        if level := _EFFECT_OF_A_LEVEL.fullmatch(str(name)):
            variable, value = level.groups()
            if variable in self._words or self.of_value(variable, value) != value:
                return self.of_setting(variable, value)
        return one_line(name)

    def of_value(self, variable: Any, value: Any) -> str:
        """For a level, a class or a comparison of two. The key "sex = 1" comes before "1"."""
        spellings = [one_line(value)]
        if isinstance(value, float) and value.is_integer():
            spellings.append(str(int(value)))
        keys = [*(f"{variable} = {text}" for text in spellings), *spellings]
        if found := [self._words[key] for key in keys if key in self._words]:
            return found[0]
        if len(parts := _COMPARISON.split(spellings[0])) == 3:
            return self.of_value(variable, parts[0]) + parts[1] + self.of_value(variable, parts[2])
        return spellings[0]

    def of_setting(self, variable: Any, value: Any) -> str:
        """Such as "Sex = Male"."""
        return f"{self.of(variable)} = {self.of_value(variable, value)}"


AS_NAMED = PlotWording()
