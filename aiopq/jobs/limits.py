"""Limits, and the arithmetic of a gate: one limit applied to one key."""

import math
from collections import deque
from collections.abc import Container, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from aiopq import checks
from aiopq.checks import Duration

K = TypeVar("K")
GateName = tuple[str, str]  # The limit's name, and the key
Bounds = tuple[int, int, float]  # Concurrency, rate and period; 0 for no bound

UNBEATABLE = 1000  # The rank of a promise that no priority can override
EXACT_STARTS = 256


@dataclass(frozen=True)
class Limit:
    """A bound on jobs that share a key. It holds across tasks and across processes.

    Attributes:
        name: Tasks that use the same name share the limit.
        concurrency: How many may run at once.
        rate: How many may start in any window of `per`.
        per: The length of that window.
    """

    name: str
    concurrency: int | None = None
    rate: int | None = None
    per: Duration = 1

    def __post_init__(self) -> None:
        checks.label("a limit's name", self.name)
        checks.optional(checks.positive_integer)("concurrency", self.concurrency)
        checks.optional(checks.positive_integer)("rate", self.rate)
        object.__setattr__(self, "per", checks.positive_seconds("per", self.per))
        if self.concurrency is None and self.rate is None:
            raise ValueError(f"the limit {self.name!r} bounds nothing; give it concurrency or rate")

    @cached_property
    def bounds(self) -> Bounds:
        return self.concurrency or 0, self.rate or 0, checks.seconds("per", self.per)


# Two runs of one debounced key never overlap.
DEBOUNCE = Limit("aiopq.debounce", concurrency=1)
# Jobs that have been in several crashes run one at a time, to tell culprit from bystander.
SUSPECTS = Limit("aiopq.suspects", concurrency=1)


@dataclass(slots=True)
class Gate:
    """Counts a key's permits.

    A job joins its lane only with a promise of a permit, and takes the permit when it starts.
    A promise has a rank, usually the job's priority, and only counts against jobs that do not
    outrank it. So an urgent job never waits for a permit behind bulk jobs that have not started.

    A paused lane must not hold up the others. So its promises only count against its own jobs,
    and its parked jobs are let through, room or not, to get at those of other lanes. A promise
    that was one too many comes to light when its job is to start, and the job parks again.
    """

    concurrency: int
    rate: int
    per: float
    held: int = 0
    promises: dict[tuple[int, str], int] = field(default_factory=dict)  # By rank and lane
    parked: dict[str, int] = field(default_factory=dict)  # By lane
    window: deque[tuple[float, int]] = field(default_factory=deque)  # Recent starts: time, count
    recent: int = 0  # The sum of those counts

    def room(self, rank: int, now: float, paused: Container[str], lane: str = "") -> float:
        """How many permits are left once all promises of this rank and above are kept."""
        free = self.concurrency - self.held if self.concurrency else math.inf
        if self.rate:
            self._slide(now)
            free = min(free, self.rate - self.recent)
        for (promised, to), count in self.promises.items():
            if promised >= rank and (to == lane or to not in paused):
                free -= count
        return free

    def in_the_way(self, paused: Set[str]) -> Set[str]:
        """The paused lanes to overlook at a release: none, unless another lane's job is parked."""
        return frozenset() if self.parked.keys() <= paused else paused

    def start(self, now: float) -> None:
        self.held += 1
        if not self.rate:
            return
        window, count = self.window, 1
        # A long window is kept coarser, by counting starts as later than they were.
        grain = self.per / EXACT_STARTS if len(window) > EXACT_STARTS else 0
        if window and (window[-1][0] == now or (grain and now - window[-2][0] < grain)):
            count += window.pop()[1]
        window.append((now, count))
        self.recent += 1

    def next_change(self, now: float, *, anyone_waits: bool) -> float | None:
        """When the window next frees a permit or, if nobody waits for one, becomes empty."""
        self._slide(now)
        return self.window[0 if anyone_waits else -1][0] + self.per if self.window else None

    def _slide(self, now: float) -> None:
        window = self.window
        while window and window[0][0] + self.per <= now:
            self.recent -= window.popleft()[1]


def describe(gate: GateName) -> str:
    name, key = gate
    return f"limit {name} ({key})" if key else f"limit {name}"


def tally(counts: dict[K, int], key: K, change: int) -> None:
    """Change a count, and keep none that is zero."""
    if count := counts.pop(key, 0) + change:
        counts[key] = count
