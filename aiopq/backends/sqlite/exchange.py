"""One exchange, in one transaction."""

from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from orjson import loads

from aiopq.backends.durable.wire import (
    BYTES_PER_CLAIM,
    BYTES_PER_MAIL,
    Batch,
    Grant,
    Reply,
    Row,
    Wish,
    check_format,
)
from aiopq.backends.sqlite.commands import Commands
from aiopq.backends.sqlite.flow import Flow
from aiopq.backends.sqlite.inserts import insert_all
from aiopq.backends.sqlite.ledger import Ledger
from aiopq.backends.sqlite.outcomes import apply_outcomes
from aiopq.backends.sqlite.tables import Tables, as_json
from aiopq.backends.sqlite.upkeep import STEP, forget_client, next_due, prune, read_agenda, tend
from aiopq.jobs.states import BLOCKED, DEAD, QUEUED, RUNNING


def exchange(tables: Tables, batch: Batch, bodies: Sequence[bytes]) -> Reply:
    with tables.transaction("BEGIN IMMEDIATE"):
        ledger = Ledger(tables, batch["client"])
        check_format(ledger.format, "the SQLite file")
        flow = Flow(ledger, batch)
        summary, upkeep = flow.summary, batch.get("upkeep")
        _greet(flow, batch)
        apply_outcomes(flow, batch)
        if bodies:
            insert_all(flow, batch["insert"], bodies)
        if batch["commands"]:
            Commands(flow).obey(batch["commands"])
        agenda = read_agenda(flow) if upkeep else None
        if upkeep and agenda:
            tend(flow, upkeep, agenda)
        for job, rank in flow.gates.review(STEP):
            flow.offer(job, again=True, rank=rank)
        token = f"{batch['client']}:{batch['number']}"
        summary["granted"] = [_claim(flow, wish, token) for wish in batch.get("claim", ())]
        summary["rooms"] = [flow.waiting_in(*room) for room in batch.get("rooms", ())]
        _deliver_mail(flow)
        if "absent" in batch or "closing" in batch:
            forget_client(flow, flow.client)
        more_to_prune = upkeep and agenda and prune(flow, upkeep, agenda, len(batch["done"]))
        flow.save()
        if upkeep and agenda:
            summary["next"] = flow.now if more_to_prune else next_due(flow, upkeep, agenda)
        stored = zip(flow.attached, ledger.bodies_of(flow.attached), strict=True)
        return Reply(summary, {it[0]["id"]: it for it in stored})


def _greet(flow: Flow, batch: Batch) -> None:
    if "present" in batch:
        lease = flow.rules["lease"]
        flow.summary["forgotten"] = not flow.ledger.record("clients", flow.client)
        value = {"slots": batch["present"], "alive_until": flow.now + lease}
        flow.ledger.save_record("clients", flow.client, value, flow.now + 3 * lease)


def _claim(flow: Flow, wish: Wish, token: str) -> Grant:
    name, grant = wish["lane"], Grant(ids=[], turn=wish["turn"].copy(), more=False)
    if flow.lane(name).get("paused") or not flow.lane(name)[QUEUED]:
        return grant
    lane: Any = flow.change_lane(name)
    flow.queues.survey([queue := f"lane:{name}"])
    if wish["awaited_only"]:
        jobs = flow.queues.oldest(queue, wish["count"], latest=-1)
    else:  # There is one frontier, which all workers share.
        turn = lane if flow.rules["frontier"] else grant["turn"]
        ((jobs, reserved),) = flow.queues.pick({queue: (wish["count"], turn)})
        grant["reserved"] = [job["id"] for job in reserved]
    started = _start(flow, _within(BYTES_PER_CLAIM, jobs), token)
    grant["ids"], grant["more"] = [job["id"] for job in started], lane[QUEUED] > 0
    flow.count(name, "started", len(started))
    flow.count(name, "time_in_queue", sum([flow.now - job["ready"] for job in started]) / 1000)
    flow.attached += started
    return grant


def _start(flow: Flow, jobs: list[Row], token: str) -> list[Row]:
    flow.gates.load(jobs)
    flow.queues.serve(jobs)
    started = [job for job in jobs if "gates" not in job or _passes_gates(flow, job)]
    now, lease = flow.now, flow.now + flow.rules["lease"]
    for job in started:
        flow.move(job, RUNNING)
        job["token"], job["lease"], job["started"] = token, lease, now
        job["attempt"] = job.get("attempt", 0) + 1
    return started


def _passes_gates(flow: Flow, job: Row) -> bool:
    if job.get("deadline", flow.now) < flow.now:
        flow.gates.leave(job)  # It only starts in order to die, which needs no permit.
    elif not flow.gates.take_permits(job):
        flow.move(job, BLOCKED)
        return False
    return True


def _within(most: int, jobs: list[Row]) -> list[Row]:
    """The first jobs, up to the one whose body passes so many bytes."""
    sizes = list(accumulate([job.get("size", 0) for job in jobs]))
    return jobs[: bisect(sizes, most) + 1]


def _deliver_mail(flow: Flow) -> None:
    ledger, tables = flow.ledger, flow.ledger.tables
    own = flow.summary["mail"] = []
    if ledger.has_mail:
        size, last, cursor = 0, 0, tables.run("mail", flow.client)
        for number, letters in cursor:
            own += loads(letters)
            last = number
            if (size := size + len(letters)) > BYTES_PER_MAIL:
                flow.summary["more_mail"] = True
                break
        cursor.close()
        tables.run("delete_mail", flow.client, last)
    if "more_mail" not in flow.summary:  # New mail must not pass older mail.
        own += flow.mailboxes.pop(flow.client, ())
    for client, mail in flow.mailboxes.items():
        tables.run("post_mail", client, as_json(mail))
    ledger.load(dead := [letter["id"] for letter in own if letter["state"] == DEAD])
    flow.attached += filter(None, map(ledger.jobs.get, dead))
