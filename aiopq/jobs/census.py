"""Turns a backend's raw counts into a lane's figures."""

from collections.abc import Iterable, Mapping

from aiopq.jobs.states import QUEUED, UNFINISHED, WAITING, Reason
from aiopq.jobs.views import Backlog, LaneStats

POISONOUS: frozenset[Reason] = frozenset({"failed", "timeout", "crashed"})
LARGEST_GROUPS = 20
_TOTALS = ("started", "done", "dead", "cancelled", "retries", "rejections", "poison")


def lane_stats(
    counts: Mapping[str, float],
    *,
    workers: int,
    capacity: int,
    paused: bool,
    stale: int,
    top_priority_age: float,
    oldest_age: float,
    backlogs: Iterable[Backlog],
) -> LaneStats:
    """`counts` has the jobs in each unfinished state, the totals and `time_in_queue`."""
    whole = {name: int(counts.get(name, 0)) for name in (*UNFINISHED, *_TOTALS)}
    size = sum(whole[state] for state in WAITING)
    return LaneStats(
        workers=workers,
        capacity=capacity,
        paused=paused,
        size=size,
        capacity_ratio=size / capacity if capacity else 0.0,
        top_priority_age=max(top_priority_age, 0.0),
        oldest_age=max(oldest_age, 0.0),
        stale_entry_ratio=stale / whole[QUEUED] if whole[QUEUED] else 0.0,
        time_in_queue=counts.get("time_in_queue", 0.0),
        backlogs=_most_telling(backlogs),
        **whole,
    )


def _most_telling(backlogs: Iterable[Backlog]) -> tuple[Backlog, ...]:
    """The largest groups show a flood; one group of each priority shows a starved level."""
    kept: list[Backlog] = []
    priorities: set[int] = set()
    for backlog in sorted(backlogs, key=lambda backlog: -backlog.count):
        if len(kept) < LARGEST_GROUPS or backlog.priority not in priorities:
            kept.append(backlog)
            priorities.add(backlog.priority)
    return tuple(sorted(kept, key=lambda backlog: -backlog.priority))
