"""`aiopq pause` and `aiopq resume`."""

from typing import Annotated

from typer import Option

from aiopq.cli.options import Name, OptionalApp, Url
from aiopq.cli.output import print_line
from aiopq.cli.target import inspector

Lane = Annotated[str | None, Option(help="Only this lane. Default: every lane.")]


def pause(app: OptionalApp = None, lane: Lane = None, url: Url = None, name: Name = None) -> None:
    """Let no process start a job. Running jobs finish, and submits are still accepted."""
    with inspector(app, url, name) as scheduler:
        scheduler.run_sync(scheduler.pause, lane)
    print_line(f"Paused {_named(lane)}.")


def resume(app: OptionalApp = None, lane: Lane = None, url: Url = None, name: Name = None) -> None:
    """Undo a pause."""
    with inspector(app, url, name) as scheduler:
        scheduler.run_sync(scheduler.resume, lane)
    print_line(f"Resumed {_named(lane)}.")


def _named(lane: str | None) -> str:
    return "every lane" if lane is None else f"the lane {lane!r}"
