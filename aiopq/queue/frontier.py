"""The order behind `Frontier`: arrival order, sorted by priority one batch at a time."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, count, islice
from typing import Generic, TypeVar

from aiopq import checks
from aiopq.queue.lines import RemovableHeap
from aiopq.queue.order import Arrival

T = TypeVar("T")


class FrontierOrder(Generic[T]):
    """The oldest `width` items form the frontier, which empties before the next ones move in."""

    reserved_turn = False

    def __init__(self, width: int, arrival: Arrival[T] | None) -> None:
        self._arrival = arrival
        self.size = 0
        self._width = width
        self._arrivals: OrderedDict[object, tuple[float, T]] = OrderedDict()
        self._frontier = RemovableHeap[T]()
        self._ahead = RemovableHeap[T]()
        self._sequence = count()

    def push(self, item: T, priority: float, tenant: Hashable) -> None:
        # The same object may be put twice. It is then never looked up, so any key will do.
        key = object() if id(item) in self._arrivals else id(item)
        self._arrivals[key] = checks.real("priority", priority), item
        self.size += 1

    def insert(self, item: T, priority: float, tenant: Hashable) -> None:
        if self._arrival and (place := self._arrival(item)) < 0:
            self._ahead.push(item, place)
            self.size += 1
        else:
            self.push(item, priority, tenant)  # Anywhere else, it would count as overtaking.

    def pop(self) -> T:
        if not self._ahead.size and not self._frontier.size:
            for _ in range(min(self._width, self.size)):
                priority, item = self._arrivals.popitem(last=False)[1]
                self._frontier.push(item, (-priority, next(self._sequence)))
        self.size -= 1
        return (self._ahead if self._ahead.size else self._frontier).pop()

    def peek(self) -> T:
        for heap in self._ahead, self._frontier:
            if heap.size:
                return heap.peek()
        return max(islice(self._arrivals.values(), self._width), key=lambda entry: entry[0])[1]

    top = peek

    def remove(self, item: T, priority: float, tenant: Hashable) -> None:
        if self._ahead.discard(item) is None and self._frontier.discard(item) is None:
            del self._arrivals[id(item)]
        self.size -= 1

    def move(self, item: T, priority: float, tenant: Hashable, to: float) -> None:
        if id(item) in self._arrivals:
            self._arrivals[id(item)] = to, item
        elif key := self._frontier.discard(item):
            self._frontier.push(item, (-to, key[1]))

    def groups(self) -> Iterator[tuple[T, int]]:
        return ((item, 1) for item in self.items())

    def items(self) -> Iterable[T]:
        return chain(self._ahead, self._frontier, (item for _, item in self._arrivals.values()))
