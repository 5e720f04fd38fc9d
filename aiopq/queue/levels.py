"""The order behind `Fair` and `Strict`: levels of priority, in which tenants take turns."""

import math
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from itertools import chain
from typing import Any, Generic, TypeVar

from aiopq import checks
from aiopq.queue.lines import EditedLine, Line, ShortLine
from aiopq.queue.order import Arrival

T = TypeVar("T")

_FEW_LEVELS = 32
_SPARE_LEVELS = 256  # Empty levels stay for a while: most fill again at once.


class Level(Generic[T]):
    """One priority's tenants. `line` is that of the tenant whose turn it is.

    The level is empty exactly when `line` is. No line in `others` is ever empty.
    """

    __slots__ = ("in_ranks", "in_waits", "line", "others", "plain", "rank", "since", "tenant")

    def __init__(self, rank: float, line: Line[T]) -> None:
        self.rank = rank  # The priority, negated for the heaps
        self.line = line
        self.tenant: Hashable = None
        self.others: OrderedDict[Hashable, deque[T] | EditedLine[T]] | None = None
        self.plain = True  # One tenant and no edits: nothing to do after a pop.
        self.since = 0
        self.in_ranks = self.in_waits = False

    def lines(self) -> Iterator[tuple[Hashable, Line[T]]]:
        if self.line:
            yield self.tenant, self.line
            yield from (self.others or {}).items()

    def line_of(self, tenant: Hashable) -> deque[T] | EditedLine[T]:
        """The tenant's line, ready for more items."""
        if tenant == self.tenant:
            if type(self.line) is ShortLine:
                self.line = deque(self.line)
            return self.line
        if self.others is None:
            self.others = OrderedDict()
            self.line_of(self.tenant)  # It is about to take turns in `others`.
        if (line := self.others.get(tenant)) is None:
            line = self.others[tenant] = deque()
            self.plain = False
        return line

    def edit(
        self, tenant: Hashable, line: deque[T] | EditedLine[T], arrival: Arrival[T] | None
    ) -> EditedLine[T]:
        if isinstance(line, deque):
            line = EditedLine(line, arrival)
            if tenant == self.tenant:
                self.line = line
            elif self.others is not None:
                self.others[tenant] = line
            self.plain = False
        return line

    def insert(self, item: T, tenant: Hashable, arrival: Arrival[T]) -> None:
        line = self.line_of(tenant)
        if type(line) is deque and (not line or arrival(item) > arrival(line[-1])):
            line.append(item)
        elif type(line) is deque and arrival(item) < arrival(line[0]):
            line.appendleft(item)
        else:
            self.edit(tenant, line, arrival).insert(item)

    def remove(self, item: T, tenant: Hashable, arrival: Arrival[T] | None) -> None:
        line = self.line_of(tenant)
        if type(line) is deque and line[-1] is item:
            line.pop()
        else:
            line = self.edit(tenant, line, arrival)
            line.remove(item)
        if not self.line:
            self.pass_turn()
        elif not line and self.others:
            del self.others[tenant]

    def pass_turn(self) -> None:
        line = self.line
        if type(line) is EditedLine and (line.plain or not line):
            line = self.line = line.rest if line.plain else deque()
        if self.others:
            if line:
                self.others[self.tenant] = line  # type: ignore[assignment]  # Never a short one
            self.tenant, self.line = self.others.popitem(last=False)
        elif type(line) is deque:
            self.others = None
            self.plain = True


_NO_LEVEL = Level[Any](math.inf, ShortLine())


class LevelOrder(Generic[T]):
    """The highest level goes first, but every `period`th pop goes to the longest waiting one.

    Time is counted in pops. Both heaps are lazy: a level stays in them while it is empty, and
    its place in `_waits` is only corrected when it comes to the top. No level with items outranks
    `_top`, and all others that have some are in `_ranks`. So an urgent item that comes and goes
    at once never touches that heap.

    With `arrival`, a priority halfway between two integers holds demoted items. They get a
    reserved turn only as the oldest item of all.
    """

    def __init__(self, period: int, arrival: Arrival[T] | None) -> None:
        self.size = 0
        self._period = period
        self._arrival = arrival
        self._pops = 0
        self._levels: dict[float, Level[T]] = {}  # By rank
        self._top: Level[T] = _NO_LEVEL
        self._ranks: list[float] = []
        self._waits: list[tuple[int, float]] = []
        self._next_reserved = period

    @property
    def reserved_turn(self) -> bool:
        return self._pops + self._period == self._next_reserved and self._pops > 0

    def push(self, item: T, priority: float, tenant: Hashable) -> None:
        try:
            level = self._levels.get(-priority) or self._add_level(priority)
        except (TypeError, ArithmeticError):
            checks.real("priority", priority)
            raise
        line = level.line
        if not line:
            level.tenant = tenant
            level.since = self._pops
            top, ranks = self._top, self._ranks
            if level.rank < top.rank or not (top.line or (ranks and ranks[0] < level.rank)):
                self._top = level
                if top.line and not top.in_ranks:
                    self._rank(top)
            elif level is not top and not level.in_ranks:
                self._rank(level)
            if not level.in_waits and self._period:
                level.in_waits = True
                heappush(self._waits, (level.since, level.rank))
        elif tenant != level.tenant or type(line) is ShortLine:
            line = level.line_of(tenant)
        line.append(item)
        self.size += 1

    def insert(self, item: T, priority: float, tenant: Hashable) -> None:
        level = self._levels.get(-priority)
        if level and level.line:
            assert self._arrival
            level.insert(item, tenant, self._arrival)
            self.size += 1
        else:
            self.push(item, priority, tenant)

    def pop(self) -> T:
        pops, level = self._pops + 1, self._top
        if pops == self._next_reserved:
            if len(level.line) < self.size:  # Or else nobody else waits.
                level = self._longest_waiting()
            self._next_reserved += self._period
        elif not level.line:
            level = self._highest()
        self._pops = level.since = pops
        self.size -= 1
        item = level.line.popleft()
        if not level.plain:
            level.pass_turn()
        return item

    def peek(self) -> T:
        reserved = self._pops + 1 == self._next_reserved
        return next(iter(self._longest_waiting().line)) if reserved else self.top()

    def top(self) -> T:
        return next(iter(self._top.line or self._highest().line))

    def remove(self, item: T, priority: float, tenant: Hashable) -> None:
        self._levels[-priority].remove(item, tenant, self._arrival)
        self.size -= 1

    def move(self, item: T, priority: float, tenant: Hashable, to: float) -> None:
        if to != priority:  # Leaving and coming back would cost its tenant and level their turn.
            self.remove(item, priority, tenant)
            self.insert(item, to, tenant)

    def groups(self) -> Iterator[tuple[T, int]]:
        return ((next(iter(line)), len(line)) for line in self._lines())

    def items(self) -> Iterable[T]:
        return chain.from_iterable(self._lines())

    def _lines(self) -> Iterator[Line[T]]:
        return (line for level in self._levels.values() for _, line in level.lines())

    def _add_level(self, priority: float) -> Level[T]:
        rank = -checks.real("priority", priority)
        self._forget_empty_levels()
        # Where levels abound, most never hold a second item.
        line: Line[T] = deque() if len(self._levels) < _FEW_LEVELS else ShortLine()
        level = self._levels[rank] = Level(rank, line)
        return level

    def _rank(self, level: Level[T]) -> None:
        level.in_ranks = True
        heappush(self._ranks, level.rank)

    def _highest(self) -> Level[T]:
        while not (level := self._levels[self._ranks[0]]).line:
            heappop(self._ranks)
            level.in_ranks = False
        self._top = level
        return level

    def _longest_waiting(self) -> Level[T]:
        self._forget_empty_levels()
        waits = self._waits
        while True:
            since, rank = waits[0]
            level = self._levels[rank]
            if not level.line:
                heappop(waits)
                level.in_waits = False
            elif since != level.since:
                heapreplace(waits, (level.since, rank))
            elif not (self._arrival and rank % 1) or self._offer_oldest(level, self._arrival):
                return level

    def _offer_oldest(self, demoted: Level[T], arrival: Arrival[T]) -> bool:
        """Give the turn to the oldest item if it is in this level, else make the level wait."""
        heads = [
            (arrival(next(iter(line))), level, tenant)
            for level in self._levels.values()
            for tenant, line in level.lines()
        ]
        _, level, tenant = min(heads, key=lambda head: head[0])
        if level is not demoted:
            # The longer the search, the longer until the next: that keeps it O(1) a pop.
            demoted.since = max(demoted.since, self._pops) + len(heads)
            return False
        while level.tenant != tenant:
            level.pass_turn()
        return True

    def _forget_empty_levels(self) -> None:
        if len(self._levels) <= 2 * self.size + _SPARE_LEVELS:
            return
        self._levels = {rank: level for rank, level in self._levels.items() if level.line}
        self._ranks = [rank for rank, level in self._levels.items() if level.in_ranks]
        self._waits = [(level.since, rank) for rank, level in self._levels.items()]
        heapify(self._ranks)
        heapify(self._waits)
