"""What all plots share: matplotlib on demand, the classes' styles, and users' text kept as text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
# Its black is lightened, to leave black to borders. The second blue and faint yellow come last.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#5A5A5A", "#D55E00", "#56B4E9", "#F0E442")
# Dashes and markers tell classes apart in grey print too. The three lengths share no factor,
# so a combination does not come round again for hundreds of classes.
_DASHES = ("-", (0, (5, 1.5)), (0, (5, 1.5, 1, 1.5)), (0, (1, 1)), (0, (2.5, 1.5)))
_MARKERS = ("o", "s", "^", "D", "v", "P", "X")

# Keywords for any matplotlib text that holds a user's words, so that `$x$` is not mathematics.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def colour(index: int) -> str:
    """The colour of the class at this position."""
    return _COLOURS[index % len(_COLOURS)]


def line_style(index: int) -> dict[str, Any]:
    """Keywords for the line of the class at this position."""
    return {"color": colour(index), "linestyle": _DASHES[index % len(_DASHES)], "linewidth": 1.8}


def marker(index: int) -> str:
    """The marker of the class at this position."""
    return _MARKERS[index % len(_MARKERS)]


def axes(ax: Any = None, *, size: tuple[float, float] = (6.4, 4.0)) -> Any:
    """The caller's axes, or those of a new figure of `size` inches."""
    try:
        from matplotlib.axes import Axes
    except ImportError as error:
        raise ImportError("plots need matplotlib: pip install polymnlogit[plot]") from error
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax is a {type(ax).__name__}; give one matplotlib Axes, or None")
    return ax


def figure_of(ax: Any) -> Any:
    """The Figure that holds the axes, even through a subfigure."""
    return ax.figure.figure


def label_axes(ax: Any, x: object, y: object, title: str = "") -> None:
    """Name the axes, and put any title above them in small type."""
    ax.set_xlabel(str(x), **PLAIN_TEXT)
    ax.set_ylabel(str(y), **PLAIN_TEXT)
    if title:
        # matplotlib's own wrapping would read the words as mathematics, whatever it is told.
        ax.set_title(textwrap.fill(title, 72), loc="left", fontsize="small", **PLAIN_TEXT)


def add_legend(
    ax: Any, handles: Sequence[Any], labels: Sequence[object], title: object = None
) -> None:
    """A legend to the right of the axes, where it hides nothing."""
    # The words go in afterwards, because matplotlib drops a label that starts with "_".
    legend = ax.legend(
        handles,
        [" "] * len(handles),
        title=None if title is None else str(title),
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        borderaxespad=0,
        frameon=False,
        handlelength=2.6,
        ncols=1 + (len(handles) - 1) // 15,
    )
    legend.get_title().set(**PLAIN_TEXT)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=str(label), **PLAIN_TEXT)
