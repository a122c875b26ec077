"""Row blocks that live in the partitions of a Dask DataFrame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

from polymnlogit.execution.rows import Rows, add, split_block
from polymnlogit.execution.threads import quietly, single_threaded_blas

T = TypeVar("T")
U = TypeVar("U")

# Partial results are combined on the workers, this many at a time.
_FAN_IN = 8


def is_dask_frame(data: object) -> bool:
    """Whether `data` is a Dask collection, without importing Dask."""
    return hasattr(data, "__dask_graph__") and hasattr(data, "map_partitions")


class DaskRows(Rows[T]):
    """Each pass is one graph on the active scheduler.

    Nothing is kept on the workers between passes, so the data may exceed their memory, and a
    lost worker costs only the tasks that it was running.
    """

    in_memory = False

    def __init__(self, partitions: Sequence[Any], steps: Sequence[Any] = ()) -> None:
        self._partitions = partitions
        self._steps = tuple(steps)  # a function of a block, or a size to split blocks to

    def map(self, function: Callable[[T], U]) -> Rows[U]:
        return DaskRows(self._partitions, (*self._steps, function))

    def split(self, size: int) -> Rows[T]:
        return DaskRows(self._partitions, (*self._steps, size))

    def cache(self) -> Rows[T]:
        return self

    def map_reduce(self, function: Callable[[T], U], combine: Callable[[U, U], U] = add) -> U:
        from dask import delayed

        work = delayed(partial(_run_partition, (*self._steps, function), combine), pure=False)
        merge = delayed(partial(_merge, combine), pure=False)
        results = [work(partition) for partition in self._partitions]
        while len(results) > 1:
            results = [merge(*results[at : at + _FAN_IN]) for at in range(0, len(results), _FAN_IN)]
        return results[0].compute()


def _run_partition(steps: Sequence[Any], combine: Callable[[U, U], U], partition: Any) -> U:
    with single_threaded_blas():
        return _run(steps, combine, partition)


def _run(steps: Sequence[Any], combine: Callable[[U, U], U], block: Any) -> U:
    for at, step in enumerate(steps):
        if isinstance(step, int):
            parts = split_block(block, step)
            return reduce(combine, (_run(steps[at + 1 :], combine, part) for part in parts))
        block = quietly(step, block)
    return block


def _merge(combine: Callable[[U, U], U], *results: U) -> U:
    with single_threaded_blas():
        return reduce(combine, results)
