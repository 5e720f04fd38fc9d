"""The deadline heap."""

import asyncio
import math
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any, Generic, NoReturn, TypeVar

from aiopq import checks
from aiopq.checks import LONGEST_DURATION, Duration
from aiopq.timers.clock import Clock

T = TypeVar("T")

_DEADLINE, _SEQUENCE, _ITEM, _HEAP = range(4)
_CALLBACKS_PER_TURN = 200


class Timer(list[Any]):
    """An item's place in a `DeadlineHeap`."""

    # A list, so that the heap compares timers in C and each one is a single object.
    __slots__ = ()

    def cancel(self) -> bool:
        """Take the item out of the heap, and say whether it was still there."""
        heap: DeadlineHeap[Any] | None = self[_HEAP]
        if heap is None:
            return False
        self[_ITEM] = self[_HEAP] = None
        heap._size -= 1
        if len(heap._timers) > 4 * heap._size + 16:
            heap._compact()
        return True


class DeadlineHeap(Generic[T]):
    """Holds items until they are due, and gives them out by deadline, then by arrival."""

    def __init__(self, *, clock: Clock | None = None) -> None:
        self._clock = clock or Clock()
        self._timers: list[Timer] = []
        self._size = 0
        self._sequence = count()
        self._sleepers: set[asyncio.Event] = set()

    def __len__(self) -> int:
        return self._size

    def add(self, item: T, delay: Duration = 0) -> Timer:
        """Make the item due after `delay`."""
        if type(delay) not in (float, int) or not 0 <= delay <= LONGEST_DURATION:  # type: ignore[operator]
            delay = checks.seconds("delay", delay)
        return self._add_at(item, self._clock.now() + delay)  # type: ignore[operator]

    def _add_at(self, item: T, deadline: float) -> Timer:
        timer = Timer((deadline, next(self._sequence), item, self))
        heappush(self._timers, timer)
        self._size += 1
        if self._sleepers and self._timers[0] is timer:
            for sleeper in self._sleepers:
                sleeper.set()
        return timer

    async def get(self) -> T:
        """Wait until an item is due, and take it. A cancelled wait takes nothing."""
        while (deadline := self.next_deadline()) > self._clock.now():
            await self._sleep_until(deadline)
        return self._pop()

    def next_deadline(self) -> float:
        """When the first item is due, on the clock of `time.monotonic`; infinity if none is."""
        timers = self._timers
        while timers and timers[0][_HEAP] is None:
            heappop(timers)
        return timers[0][_DEADLINE] if timers else math.inf

    def _pop(self) -> T:
        timer = heappop(self._timers)
        item: T = timer[_ITEM]
        timer.cancel()
        return item

    async def _sleep_until(self, deadline: float) -> None:
        woken = asyncio.Event()
        alarm = self._clock.call_at(deadline, woken.set) if deadline < math.inf else None
        self._sleepers.add(woken)
        try:
            await woken.wait()
        finally:
            self._sleepers.remove(woken)
            if alarm:
                alarm.cancel()

    def _compact(self) -> None:
        self._timers = [timer for timer in self._timers if timer[_HEAP] is not None]
        heapify(self._timers)


class Callbacks(DeadlineHeap[Callable[[], object]]):
    """A heap of things to do."""

    add_at = DeadlineHeap[Any]._add_at  # At an instant on the heap's clock

    async def run(self) -> NoReturn:
        now = self._clock.now
        while True:
            for _ in range(_CALLBACKS_PER_TURN):
                (self._pop() if self.next_deadline() <= now() else await self.get())()
            await asyncio.sleep(0)
