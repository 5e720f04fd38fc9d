"""`aiopq schedules`."""

from aiopq.cli import output
from aiopq.cli.options import Json, Name, OptionalApp, Url
from aiopq.cli.output import figures, relative, whole
from aiopq.cli.target import inspector
from aiopq.cli.text import span


def page(app: OptionalApp = None, url: Url = None, name: Name = None, json: Json = False) -> None:
    """List the schedules, with their next and last runs."""
    with inspector(app, url, name) as scheduler:
        schedules = scheduler.run_sync(scheduler.schedules.list)
    if json:
        output.print_json(schedules)
    elif schedules:
        columns = "Name", "Task", "When", whole("Next"), whole("Last"), figures("Skipped")
        rows = (
            (
                it.name,
                it.task,
                f"every {span(it.every)}" if it.every else f"{it.cron} {it.tz}",
                relative(it.next_run),
                it.last_run and relative(it.last_run),
                it.skipped,
            )
            for it in schedules
        )
        output.console.print(output.table(columns, rows))
    else:
        output.print_note("There are no schedules.")
