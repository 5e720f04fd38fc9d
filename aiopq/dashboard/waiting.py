"""Arranges a lane's backlogs so that a flood or a starved level stands out."""

from dataclasses import dataclass
from itertools import groupby

from aiopq.jobs.views import Backlog, LaneStats

_TENANTS_PER_LEVEL = 4
_FLOOD = 100  # Jobs of one tenant and priority, if they are also most of the queue
_LONG_WAIT = 60.0


@dataclass(frozen=True)
class Row:
    """One tenant's jobs at one priority. The shares are the lengths of its two bars."""

    backlog: Backlog
    count_share: float
    age_share: float
    flood: bool
    long_wait: bool


@dataclass(frozen=True)
class Waiting:
    levels: dict[int, list[Row]]
    unlisted: int


def who_waits(lane: LaneStats) -> Waiting:
    """Each priority's largest backlogs, and the one that has waited longest."""
    levels: dict[int, list[Row]] = {}
    for priority, level in groupby(lane.backlogs, key=lambda backlog: backlog.priority):
        backlogs = sorted(level, key=lambda backlog: -backlog.count)
        shown = [*backlogs[:_TENANTS_PER_LEVEL], max(backlogs, key=lambda backlog: backlog.age)]
        levels[priority] = [_row(backlog, lane) for backlog in dict.fromkeys(shown)]
    listed = sum(row.backlog.count for rows in levels.values() for row in rows)
    return Waiting(levels, max(lane.queued - listed, 0))


def _row(backlog: Backlog, lane: LaneStats) -> Row:
    share = backlog.count / max(lane.queued, 1)
    return Row(
        backlog,
        count_share=share,
        age_share=backlog.age / max(lane.oldest_age, 1),
        flood=backlog.tenant is not None and backlog.count >= _FLOOD and share > 0.5,
        long_wait=backlog.age >= _LONG_WAIT,
    )
