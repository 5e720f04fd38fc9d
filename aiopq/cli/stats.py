"""`aiopq stats`."""

import time
from collections.abc import Callable, Iterator
from typing import Annotated

from rich.console import Group, RenderableType
from rich.live import Live
from typer import Option

from aiopq import LaneStats, Scheduler, Stats, StoreUnavailable
from aiopq.cli import output
from aiopq.cli.options import Json, Name, OptionalApp, Url, duration
from aiopq.cli.output import cell, console, figures, table
from aiopq.cli.target import inspector
from aiopq.cli.text import counted, diagnostic, span

_BACKLOGS_PER_PRIORITY = 3
_ALWAYS_WATCHED = "Workers", "Running", "Queued", "Top priority age", "Oldest age"
_ROWS: dict[str, Callable[[LaneStats], object]] = {
    "State": lambda lane: cell("paused", "bold yellow") if lane.paused else "active",
    "Workers": lambda lane: lane.workers,
    "Running": lambda lane: lane.running,
    "Queued": lambda lane: lane.queued,
    "Blocked": lambda lane: lane.blocked,
    "Retrying": lambda lane: lane.retrying,
    "Scheduled": lambda lane: lane.scheduled,
    "Capacity used": lambda lane: f"{lane.capacity_ratio:.0%} of {lane.capacity:,}",
    "Top priority age": lambda lane: span(lane.top_priority_age) if lane.queued else None,
    "Oldest age": lambda lane: span(lane.oldest_age) if lane.queued else None,
    "Stale share": lambda lane: f"{lane.stale_entry_ratio:.0%}",
    "Done": lambda lane: lane.done,
    "Died": lambda lane: lane.dead,
    "Retries": lambda lane: lane.retries,
    "Rejections": lambda lane: lane.rejections,
}


def stats(
    app: OptionalApp = None,
    watch: Annotated[bool, Option("--watch", help="Keep it up to date until Ctrl-C.")] = False,
    interval: Annotated[float, duration("The time between updates.")] = 1,
    url: Url = None,
    name: Name = None,
    json: Json = False,
) -> None:
    """Show each lane's figures, and who waits in it."""
    if not interval:
        raise ValueError("--interval must be more than 0 seconds")
    with inspector(app, url, name) as scheduler:
        if watch:
            _watch(_readings(scheduler, interval), json)
        elif json:
            output.print_json(scheduler.run_sync(scheduler.stats))
        else:
            console.print(_overview(scheduler.run_sync(scheduler.stats)))


def _readings(scheduler: Scheduler, interval: float) -> Iterator[Stats | str]:
    """The figures or, while the store is away, the reason."""
    while True:
        try:
            yield scheduler.run_sync(scheduler.stats)
        except StoreUnavailable as error:
            yield diagnostic(str(error))
        time.sleep(interval)


def _watch(readings: Iterator[Stats | str], json: bool) -> None:
    if json:
        for reading in readings:
            if isinstance(reading, str):
                output.print_note(reading)
            else:
                output.print_json(reading)
    elif console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            for frame in _frames(readings):
                live.update(frame, refresh=True)
    else:
        for frame in _frames(readings):
            console.print(frame, "")


def _frames(readings: Iterator[Stats | str]) -> Iterator[RenderableType]:
    before, then = Stats({}), 0.0
    for reading in readings:
        if isinstance(reading, str):
            yield cell(reading, "bold red")
            continue
        now = time.monotonic()
        rates = {
            name: max(lane.done - before[name].done, 0) / (now - then)
            for name, lane in reading.lanes.items()
            if name in before.lanes
        }
        yield _overview(reading, rates)
        before, then = reading, now


def _overview(stats: Stats, rates: dict[str, float] | None = None) -> Group:
    rows = [[label, *map(read, stats.lanes.values())] for label, read in _ROWS.items()]
    if rates is not None:  # A watch cannot scroll, so empty rows make way for who waits.
        rows = [row for row in rows if row[0] in _ALWAYS_WATCHED or any(row[1:])]
        rows.append(["Done a second", *(f"{rates.get(name, 0):,.1f}" for name in stats.lanes)])
    parts: list[RenderableType] = [table(["Lane", *map(figures, stats.lanes)], rows)]
    if waiting := [[name, *row] for name, lane in stats.lanes.items() for row in _backlogs(lane)]:
        columns = "Waiting in", figures("Priority"), "Tenant", figures("Jobs"), figures("Age")
        parts += ["", table(columns, waiting)]
    return Group(*parts, "", cell(counted(stats.dead_letters, "dead letter")))


def _backlogs(lane: LaneStats) -> Iterator[list[object]]:
    """The largest of every priority, so that a flood cannot push a starved level out of sight."""
    for priority in sorted({backlog.priority for backlog in lane.backlogs}, reverse=True):
        level = [backlog for backlog in lane.backlogs if backlog.priority == priority]
        for backlog in sorted(level, key=lambda it: -it.count)[:_BACKLOGS_PER_PRIORITY]:
            yield [priority, backlog.tenant, backlog.count, span(backlog.age)]
