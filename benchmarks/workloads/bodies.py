"""What the jobs do, which is next to nothing, and the tally that proves that they ran."""

import asyncio
import itertools
import time
from contextlib import suppress

from benchmarks.workloads import check

PATIENCE = 120


class Tally:
    """Counts runs, from any thread, and notes the time of the last one that is expected."""

    def expect(self, runs: int) -> None:
        self.expected = runs
        self._counter = itertools.count(1)
        self._reached = asyncio.Event()
        self._loop = asyncio.get_running_loop()

    def add(self) -> None:
        if next(self._counter) == self.expected:
            self.ended = time.perf_counter()
            self._loop.call_soon_threadsafe(self._reached.set)

    async def wait(self, time_box: float | None = None) -> int:
        """Return the number of runs, once all have happened or the time box has passed."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._reached.wait(), time_box or PATIENCE)
        runs = next(self._counter) - 1
        if runs < self.expected:
            self.ended = time.perf_counter()
            check(time_box and runs, f"only {runs:,} of {self.expected:,} jobs ran")
        return runs


tally = Tally()
_tried: set[int] = set()


def noop(a: int, b: int) -> None:
    tally.add()


async def yielding(a: int, b: int) -> None:
    await asyncio.sleep(0)
    tally.add()


def text(a: int, b: str) -> None:
    tally.add()


def fails_once(a: int, b: int) -> None:
    if a not in _tried:
        _tried.add(a)
        raise ConnectionError("the first attempt fails")
    tally.add()


def add(a: int, b: int) -> int:
    return a + b
