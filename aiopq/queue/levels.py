"""The order behind `Fair` and `Strict`: levels of priority, in which tenants take turns."""

from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from itertools import chain
from typing import Generic, TypeVar

from aiopq import checks
from aiopq.queue.lines import EditedLine, Line
from aiopq.queue.order import Arrival

T = TypeVar("T")

_SPARE_LEVELS = 256  # Empty levels stay for a while: most fill again at once.


class Level(Generic[T]):
    """One priority's tenants. `line` is that of the tenant whose turn it is.

    The level is empty exactly when `line` is. No line in `others` is ever empty.
    """

    __slots__ = ("in_ranks", "in_waits", "line", "others", "plain", "rank", "since", "tenant")

    def __init__(self, priority: float) -> None:
        self.rank = -priority
        self.line: Line[T] = deque()
        self.tenant: Hashable = None
        self.others: OrderedDict[Hashable, Line[T]] | None = None
        self.plain = True  # One tenant and a bare deque: nothing to do after a pop.
        self.since = 0
        self.in_ranks = self.in_waits = False

    def lines(self) -> Iterator[tuple[Hashable, Line[T]]]:
        if self.line:
            yield self.tenant, self.line
            yield from (self.others or {}).items()

    def other_line(self, tenant: Hashable) -> Line[T]:
        if self.others is None:
            self.others = OrderedDict()
        if (line := self.others.get(tenant)) is None:
            line = self.others[tenant] = deque()
            self.plain = False
        return line

    def edit(self, tenant: Hashable, arrival: Arrival[T] | None) -> EditedLine[T]:
        line = self.line if tenant == self.tenant else self.other_line(tenant)
        if isinstance(line, deque):
            line = EditedLine(line, arrival)
            if tenant == self.tenant:
                self.line = line
            elif self.others is not None:
                self.others[tenant] = line
            self.plain = False
        return line

    def remove(self, item: T, tenant: Hashable, arrival: Arrival[T] | None) -> None:
        line = self.edit(tenant, arrival)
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
                self.others[self.tenant] = line
            self.tenant, self.line = self.others.popitem(last=False)
        elif type(line) is deque:
            self.others = None
            self.plain = True


class LevelOrder(Generic[T]):
    """The highest level goes first, but every `period`th pop goes to the longest waiting one.

    Time is counted in pops. Both heaps are lazy: a level stays in them while it is empty, and
    its place in `_waits` is only corrected when it comes to the top.

    With `arrival`, a priority halfway between two integers holds demoted items. They get a
    reserved turn only as the oldest item of all.
    """

    def __init__(self, period: int, arrival: Arrival[T] | None) -> None:
        self.size = 0
        self._period = period
        self._arrival = arrival
        self._pops = 0
        self._levels: dict[float, Level[T]] = {}
        self._ranks: list[tuple[float, Level[T]]] = []
        self._waits: list[tuple[int, float, Level[T]]] = []
        self._next_reserved = period

    @property
    def reserved_turn(self) -> bool:
        return self._pops + self._period == self._next_reserved and self._pops > 0

    def push(self, item: T, priority: float, tenant: Hashable) -> None:
        try:
            level = self._levels.get(priority) or self._add_level(priority)
        except TypeError:  # It may not even be hashable.
            checks.real("priority", priority)
            raise
        line = level.line
        if not line:
            self._begin_wait(level, tenant)
        elif tenant != level.tenant:
            line = level.other_line(tenant)
        line.append(item)
        self.size += 1

    def insert(self, item: T, priority: float, tenant: Hashable) -> None:
        level = self._levels.get(priority)
        if level and level.line:
            level.edit(tenant, self._arrival).insert(item)
            self.size += 1
        else:
            self.push(item, priority, tenant)

    def pop(self) -> T:
        pops = self._pops + 1
        if pops == self._next_reserved:
            level = self._longest_waiting()
            self._next_reserved += self._period
        else:
            level = self._ranks[0][1]
            if not level.line:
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
        return next(iter(self._highest().line))

    def remove(self, item: T, priority: float, tenant: Hashable) -> None:
        self._levels[priority].remove(item, tenant, self._arrival)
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
        level: Level[T] = Level(checks.real("priority", priority))
        self._forget_empty_levels()
        self._levels[priority] = level
        return level

    def _begin_wait(self, level: Level[T], tenant: Hashable) -> None:
        level.tenant = tenant
        level.since = self._pops
        if not level.in_ranks:
            level.in_ranks = True
            heappush(self._ranks, (level.rank, level))
        if not level.in_waits:
            level.in_waits = True
            heappush(self._waits, (level.since, level.rank, level))

    def _highest(self) -> Level[T]:
        ranks = self._ranks
        while not (level := ranks[0][1]).line:
            heappop(ranks)
            level.in_ranks = False
        return level

    def _longest_waiting(self) -> Level[T]:
        self._forget_empty_levels()
        waits = self._waits
        while True:
            since, rank, level = waits[0]
            if not level.line:
                heappop(waits)
                level.in_waits = False
            elif since != level.since:
                heapreplace(waits, (level.since, rank, level))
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
        self._levels = {priority: level for priority, level in self._levels.items() if level.line}
        self._ranks = [(level.rank, level) for level in self._levels.values()]
        self._waits = [(level.since, level.rank, level) for level in self._levels.values()]
        heapify(self._ranks)
        heapify(self._waits)
