"""`aiopq jobs`."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

from aiopq import Scheduler, State
from aiopq.cli import options, output
from aiopq.cli.options import AppAndIds, Json, Name, OptionalApp, Url, only_id, split_app
from aiopq.cli.output import figures, whole
from aiopq.cli.target import inspector, note_unknown_task


def page(
    app: OptionalApp = None,
    state: Annotated[
        State | None, Option(case_sensitive=False, help="Only those in this state.")
    ] = None,
    task: options.TaskFilter = None,
    tenant: options.TenantFilter = None,
    limit: options.Limit = 50,
    after: options.After = None,
    url: Url = None,
    name: Name = None,
    json: Json = False,
) -> None:
    """List jobs, oldest first."""
    with inspector(app, url, name) as scheduler:
        note_unknown_task(scheduler, task)
        jobs = scheduler.run_sync(
            scheduler.jobs, state=state, task=task, tenant=tenant, limit=limit, after=after
        )
    if json:
        output.print_json(jobs)
        return
    columns = whole("Id"), "Task", whole("State"), figures("Pri"), "Tenant", whole("Age")
    rows = (
        (job.id, job.task, job.state, job.priority, job.tenant, output.age(job.submitted_at))
        for job in jobs
    )
    output.print_page(output.table(columns, rows), [job.id for job in jobs], limit)


def show(words: AppAndIds = None, url: Url = None, name: Name = None, json: Json = False) -> None:
    """Show one job, with its result if it is done."""
    app, ids = split_app(words)
    job_id = only_id(ids)
    with inspector(app, url, name) as scheduler:
        fields = scheduler.run_sync(_details, scheduler, job_id)
    if json:
        output.print_json(fields)
        return
    if progress := fields["progress"]:
        fields["progress"] = " of ".join(
            f"{it:,.15g}" for it in progress.values() if it is not None
        )
    if "result" in fields:
        fields["result"] = repr(fields["result"])
    output.print_fields(fields)


def cancel(words: AppAndIds = None, url: Url = None, name: Name = None) -> None:
    """Cancel one or more jobs for good, also while they run."""
    app, ids = split_app(words)
    if not ids:
        raise ValueError("give the id of each job to cancel")
    with inspector(app, url, name) as scheduler:
        scheduler.run_sync(_cancel, scheduler, ids)


async def _details(scheduler: Scheduler, job_id: str) -> dict[str, Any]:
    job = scheduler.job(job_id)
    status = await job.status()
    return asdict(status) | ({"result": await job} if status.state == "done" else {})


async def _cancel(scheduler: Scheduler, ids: list[str]) -> None:
    jobs = [scheduler.job(job_id) for job_id in ids]
    for job in jobs:
        await job.status()  # A mistyped id stops the command before it has changed anything.
    for job in jobs:
        if await job.cancel():
            output.print_line(f"Cancelled {job.id}.")
        else:
            output.print_line(f"{job.id} was already {(await job.status()).state}.")
