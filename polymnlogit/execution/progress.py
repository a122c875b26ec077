"""Progress of long computations."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A fit that ends within this many seconds shows nothing unless asked to.
_DELAY = 2.0


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or bool(getattr(sys.stderr, "isatty", bool)())


@contextmanager
def progress(
    description: str, disp: bool | None, *, total: int | None = None, unit: str = "it"
) -> Iterator[Callable[[str], None]]:
    """Yield a function to call after each step, with a short status.

    With `disp=None` the bar appears only on a terminal or in a notebook, and only after a delay.
    """
    if not (_someone_is_watching() if disp is None else disp):
        yield lambda status: None
        return
    from tqdm import tqdm

    delay = _DELAY if disp is None else 0
    with tqdm(desc=description, total=total, unit=unit, delay=delay, leave=bool(disp)) as bar:

        def advance(status: str) -> None:
            bar.set_postfix_str(status, refresh=False)
            bar.update()

        yield advance
