"""Pausing Python's cycle collector while a model's many small records are made."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused(pause: bool = True) -> Iterator[None]:
    """The records have no cycles, yet the collector would walk the whole heap again and again.

    With thousands of columns that took two fifths of a fit. Reference counts still free memory.
    """
    pause = pause and gc.isenabled()
    if pause:
        gc.disable()
    try:
        yield
    finally:
        if pause:
            gc.enable()
