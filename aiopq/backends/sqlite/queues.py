"""Queues: joining, leaving, and who is next. A queue is a lane's or a gate's."""

from collections import Counter, defaultdict, deque

from aiopq.backends.durable.wire import Row, Rules, Turn
from aiopq.backends.sqlite.ledger import Ledger
from aiopq.backends.sqlite.shelves import arrival, level_of
from aiopq.backends.sqlite.tables import as_json

EARLIEST, LATEST = -(2**62), 2**62

LineName = tuple[str, int, str]  # Queue, level and tenant


class Queues:
    def __init__(self, ledger: Ledger, rules: Rules) -> None:
        self._ledger = ledger
        self._tables = ledger.tables
        self._rules = rules
        self._growth: dict[LineName, int] = defaultdict(int)
        self._served: dict[LineName, int] = {}

    def join(self, job: Row, queue: str) -> None:
        self._growth[queue, level_of(job), job.get("tenant", "")] += 1

    def leave(self, job: Row, queue: str) -> None:
        self._growth[queue, level_of(job), job.get("tenant", "")] -= 1

    def flush(self) -> None:
        """Make all that has joined or left visible to `pick`."""
        if not self._growth:
            return
        self._ledger.flush_jobs()
        growth, served = self._growth.items(), self._served
        changes = [(*line, by, -served.get(line, 0) or self._turn()) for line, by in growth]
        self._tables.apply("change_lines", changes)
        self._tables.apply("drop_empty_lines", [line for line, by in growth if by <= 0])
        self._growth.clear()
        served.clear()

    def levels(self, queue: str) -> list[int]:
        return sorted(self._tables.json("levels", queue), reverse=True)

    def oldest(self, queue: str, count: int, latest: int = LATEST) -> list[Row]:
        return self._ledger.select("shelved", queue, EARLIEST, latest, count, order=arrival)

    def pick(self, queue: str, count: int, turn: Turn) -> tuple[list[Row], list[str]]:
        """Who is next, and the ids of those that have a reserved turn. They stay in the queue."""
        if self._rules["frontier"]:
            return self._pick_by_frontier(queue, count, turn), []
        plan, reserved = _Plan(self, queue, count, turn).make(self._rules["period"])
        wanted, lines = Counter(plan), {}
        for level in {level for level, _ in wanted}:
            tenants = {tenant: most for (at, tenant), most in wanted.items() if at == level}
            found = self._ledger.select(
                "heads_of_lines",
                queue,
                level,
                as_json(list(tenants)),
                max(tenants.values()),
                order=arrival,
            )
            lines.update({(level, tenant): list[Row]() for tenant in tenants})
            for job in reversed(found):
                lines[level, job.get("tenant", "")].append(job)
        for line in reversed(dict.fromkeys(reversed(plan))):  # In the order of their last turns
            self._served[queue, *line] = self._turn()
        jobs = [lines[line].pop() for line in plan]
        return jobs, [jobs[index]["id"] for index in reserved]

    def ring(self, queue: str, level: int, count: int) -> dict[str, int]:
        """The first tenants to have a turn, with the sizes of their lines."""
        lines = sorted(self._tables.json("ring", queue, level, count))
        return {tenant: size for _, tenant, size in lines}

    def _turn(self) -> int:
        return self._ledger.next("turn")

    def _pick_by_frontier(self, queue: str, count: int, turn: Turn) -> list[Row]:
        """The oldest jobs form the frontier, which empties by priority before others move in."""
        width = self._rules["period"]
        oldest, jobs = deque(self.oldest(queue, count + width)), list[Row]()
        while oldest and len(jobs) < count:
            if arrival(oldest[0]) > turn.get("edge", 0):
                turn["edge"] = arrival(oldest[min(width, len(oldest)) - 1])
            frontier = []
            while oldest and arrival(oldest[0]) <= turn.get("edge", 0):
                frontier.append(oldest.popleft())
            jobs += sorted(frontier, key=lambda job: (min(arrival(job), 0), -job["priority"]))
        return jobs[:count]


class _Plan:
    """Works out from the lines' sizes alone which line each start goes to.

    The highest level goes first. For reserved turns a cursor walks down the levels and wraps.
    """

    def __init__(self, queues: Queues, queue: str, count: int, turn: Turn) -> None:
        self._queues = queues
        self._queue = queue
        self._count = count
        self._turn = turn
        self._levels = queues.levels(queue)
        self._rings: dict[int, tuple[deque[str], dict[str, int]]] = {}
        self._lines: list[tuple[int, str]] = []
        self._oldest: list[Row] | None = None

    def make(self, period: int) -> tuple[list[tuple[int, str]], range]:
        """The level and tenant of each start, and the positions of the reserved turns."""
        lines, levels, before = self._lines, self._levels, self._turn.get("starts", 0)
        while levels and (most := self._count - len(lines)) > 0:
            if period and len(levels) > 1:
                if not (usual := -(before + len(lines) + 1) % period) and self._reserve():
                    continue
                most = min(most, usual or 1)
            if not self._serve(levels[0], most):
                del levels[0]
        self._turn["starts"] = before + len(lines)
        return lines, range(-(before + 1) % period, len(lines), period) if period else range(0)

    def _reserve(self) -> bool:
        cursor = self._turn.get("cursor", LATEST)
        for level in sorted(self._levels, key=lambda level: level >= cursor):
            if level % 2:
                served = self._serve_oldest(level)
            else:
                served = level != self._turn.get("last") and self._serve(level)
            if served:
                self._turn["cursor"] = level
                return True
        return False

    def _serve(self, level: int, most: int = 1) -> bool:
        """Give the next tenant a start or, if it is the only one, up to `most`."""
        tenants, sizes = self._rings.get(level) or self._ring(level)
        if not tenants:
            return False
        tenant = tenants.popleft()
        starts = 1 if tenants else min(sizes[tenant], most)
        sizes[tenant] -= starts
        if sizes[tenant]:
            tenants.append(tenant)
        self._lines += [(level, tenant)] * starts
        self._turn["last"] = level
        return True

    def _serve_oldest(self, level: int) -> bool:
        """A demoted job gets a reserved turn only as the oldest of all."""
        if self._oldest is None:
            self._oldest = self._queues.oldest(self._queue, 1)
        tenant = self._oldest[0].get("tenant", "")
        if level_of(self._oldest[0]) != level or (level, tenant) in self._lines:
            return False
        tenants, sizes = self._rings.get(level) or self._ring(level)
        if tenant in sizes:
            tenants.remove(tenant)
        tenants.appendleft(tenant)
        sizes.setdefault(tenant, 1)
        return self._serve(level)

    def _ring(self, level: int) -> tuple[deque[str], dict[str, int]]:
        sizes = self._queues.ring(self._queue, level, self._count)
        self._rings[level] = deque(sizes), sizes
        return self._rings[level]
