"""The user's words for variables, levels and classes in a plot."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from polymnlogit.reports.formatting import one_line


class PlotWording:
    """A plot's `labels`. Those that it has no use for are ignored, so one dict serves them all."""

    def __init__(self, labels: Any = None) -> None:
        if labels is not None and not isinstance(labels, Mapping):
            raise TypeError("labels must map names to their words, as in {'educ': 'Education'}")
        self._words = {str(name): one_line(words) for name, words in (labels or {}).items()}

    def of(self, name: Any) -> str:
        """For a variable, or for an axis's own title."""
        return self._words.get(str(name), one_line(name))

    def of_value(self, variable: Any, value: Any) -> str:
        """For a level or a class. A label for "sex = 1" comes before one for "1"."""
        spellings = [one_line(value)]
        if isinstance(value, float) and value.is_integer():
            spellings.append(str(int(value)))
        keys = [*(f"{variable} = {text}" for text in spellings), *spellings]
        return next((self._words[key] for key in keys if key in self._words), spellings[0])

    def of_setting(self, variable: Any, value: Any) -> str:
        """Such as "Sex = Male"."""
        return f"{self.of(variable)} = {self.of_value(variable, value)}"


AS_NAMED = PlotWording()
