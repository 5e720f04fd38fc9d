"""The reads, each from one snapshot."""

from collections.abc import Sequence

from orjson import loads

from aiopq.backends.durable.wire import Census, LaneCensus, Row, Stored
from aiopq.backends.port import Query
from aiopq.backends.sqlite.queues import EARLIEST, LATEST, priority_of
from aiopq.backends.sqlite.tables import Tables, as_json
from aiopq.jobs.census import LARGEST_GROUPS
from aiopq.jobs.views import NAMED_DEPENDENCIES

_COUNTED_TO_CHOOSE = 50_000


def load(tables: Tables, ids: Sequence[str], bodies: bool) -> list[Stored]:
    return _complete(tables, tables.rows("jobs_by_id", as_json(ids)), bodies)


def page(tables: Tables, query: Query, bodies: bool) -> list[Stored]:
    filters = query.filters

    def size(name: str) -> int:
        only = {name: filters[name]}
        return int(tables.filtered("count_up_to", name, only, limit=_COUNTED_TO_CHOOSE)[0][0])

    # SQLite keeps no counts that would tell it which index is the smallest.
    index = min(filters, key=size) if len(filters) > 1 else next(iter(filters), None)
    found = tables.filtered("page", index, filters, after=query.after or "", limit=query.limit)
    return _complete(tables, [loads(record) for (record,) in found], bodies)


def census(tables: Tables, detailed: bool) -> Census:
    now, records = tables.value("now"), tables.json("records_of_kind", "lanes")
    lanes = {name: LaneCensus(record=record) for name, record in records.items()}
    for name, lane in lanes.items() if detailed else ():
        _survey(tables, lane, f"lane:{name}", now)
    counters = tables.json("records_of_kind", "counters").get("all", {})
    clients = tables.json("records_of_kind", "clients") if detailed else {}
    return Census(now=now, lanes=lanes, clients=clients, dead=counters.get("dead", 0))


def schedules(tables: Tables, name: str | None) -> list[str]:
    if name is None:
        found = tables.json("records_of_kind", "schedules")
    else:
        found = tables.json("records_by_name", "schedules", as_json([name]))
    return [record["text"] for record in found.values()]


def _complete(tables: Tables, jobs: list[Row], bodies: bool) -> list[Stored]:
    for job in jobs:
        if "pending" in job:
            job["needs"] = tables.json("needs", job["id"], NAMED_DEPENDENCIES)
    found = tables.read_bodies([job["number"] for job in jobs]) if bodies else {}
    return [(job, found.get(job["number"], b"")) for job in jobs]


def _survey(tables: Tables, lane: LaneCensus, queue: str, now: int) -> None:
    if not (levels := tables.json("levels", queue)):
        return
    lane["stale"] = tables.value("stale", queue, now)
    # Awaited jobs sort first, however young they are.
    firsts = [job for at in (EARLIEST, 0) for job in tables.rows("oldest", queue, at, LATEST, 1)]
    lane["oldest_ready"] = min(job["ready"] for job in firsts)
    ((tenant, _),) = tables.json("ring", queue, max(levels), 1)
    (top,) = tables.rows("heads_of_lines", queue, max(levels), as_json([tenant]), 1)
    lane["top_ready"] = top["ready"]
    lane["lines"] = [
        (priority_of(level), tenant, size, ready)
        for level in levels
        for tenant, size, ready in tables.json("largest_lines", queue, level, LARGEST_GROUPS)
    ]
