"""The state machine: where a job waits in each state, and how it moves on."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from aiopq.backends.durable.wire import Batch, Mail, Row, Summary
from aiopq.backends.sqlite.gates import Gates
from aiopq.backends.sqlite.ledger import Ledger
from aiopq.backends.sqlite.queues import Queues
from aiopq.jobs.decide import lost_dependency
from aiopq.jobs.states import (
    BLOCKED,
    DEAD,
    DONE,
    FINAL,
    QUEUED,
    RETRYING,
    RUNNING,
    SCHEDULED,
    WAITING,
    Reason,
    State,
)


class Flow:
    """The moves of one transaction."""

    def __init__(self, ledger: Ledger, batch: Batch) -> None:
        self.ledger = ledger
        self.now = ledger.now
        self.client = batch["client"]
        self.rules = batch["rules"]
        self.queues = Queues(ledger, self.rules)
        self.gates = Gates(ledger, self.queues, self.rules)
        self.summary = Summary(now=self.now, lost=[], died=[], refused={}, answers={})
        self.attached: list[Row] = []
        self.mailboxes: dict[str, list[Mail]] = defaultdict(list)
        self.resolving: list[str] = []
        self.linking = False  # Part of a wide fan-in has yet to be linked.
        self._lanes: dict[str, Counter[str]] = defaultdict(Counter)  # Changes, as are the next
        self._tenants: dict[str, Counter[str]] = defaultdict(Counter)
        self._new_edges: list[tuple[str, str]] = []
        self._unlinked: list[str] = []

    def lane(self, name: str) -> dict[str, Any]:
        """The number of jobs in each unfinished state, running totals, and the lane's settings."""
        record: dict[str, Any] = self.ledger.record("lanes", name) or {}
        if changes := self._lanes.pop(name, None):
            for figure, change in changes.items():
                record[figure] = record.get(figure, 0) + change
            self.ledger.save_record("lanes", name, record)
        return record

    def count(self, lane: str, figure: str, change: Any = 1) -> None:
        self._lanes[lane][figure] += change

    def waiting_in(self, lane: str, tenant: str = "") -> int:
        if tenant:
            stored: int = self.ledger.record(f"tenants:{lane}", tenant) or 0
            return stored + self._tenants[lane][tenant]
        record = self.lane(lane)
        return sum(record.get(state, 0) for state in WAITING)

    def move(self, job: Row, state: State) -> None:
        self.ledger.changed[job["id"]] = job
        before, job["state"] = job.get("state"), state
        counts = self._lanes[job["lane"]]
        counts[state] += 1
        if before and before != DEAD:  # The count of a final state is a running total.
            counts[before] -= 1
        if "tenant" in job:
            self._tenants[job["lane"]][job["tenant"]] += (state in WAITING) - (before in WAITING)

    def offer(self, job: Row, again: bool, rank: int | None = None) -> None:
        if "gates" not in job or self.gates.promise(job, again, rank):
            self.move(job, QUEUED)
            self.queues.join(job, "lane:" + job["lane"])
        else:
            self.move(job, BLOCKED)

    def route(self, job: Row) -> None:
        """Send a job that is nowhere to where it has to wait."""
        if "pending" in job:
            self.move(job, BLOCKED)
        elif "due" in job and job["due"] > self.now:
            self.move(job, RETRYING if "attempt" in job else SCHEDULED)
            job["alarm"] = job["due"]
        else:
            job.pop("due", None)
            job["place"], job["ready"] = self.ledger.next("place"), self.now
            self.offer(job, again=False)

    @contextmanager
    def refiling(self, job: Row) -> Iterator[None]:
        """Change what a job is filed by, and keep its place."""
        self.ledger.changed[job["id"]] = job
        placed = self._detach(job)
        yield
        if placed:
            self.offer(job, again=True)
        elif job["state"] != RUNNING:
            self.route(job)

    def link(self, job: Row, dependencies: Iterable[str], later: Iterable[list[str]] = ()) -> None:
        for number, ids in enumerate(later):
            self.linking = True
            self.ledger.save_record("linking", f"{job['id']}{number}", ids, due=0)
            job["pending"] = job.get("pending", 0) + 1
        for other in map(self.ledger.jobs.get, dependencies):
            if other and other["state"] not in FINAL:
                self._new_edges.append((other["id"], job["id"]))
                job["pending"] = job.get("pending", 0) + 1
                if "needed" not in other:
                    other["needed"] = True
                    self.ledger.changed[other["id"]] = other

    def watch(self, job: Row, client: str) -> None:
        if client not in job.get("watchers", ()):
            job["watchers"] = [*job.get("watchers", ()), client]
            self.ledger.changed[job["id"]] = job

    def post(self, client: str, job: Row, result: str = "") -> None:
        if client == self.client or self.ledger.record("clients", client):
            mail: Mail = {"id": job["id"], "state": job["state"], "task": job["task"]}
            if result:
                mail["result"] = result
            self.mailboxes[client].append(mail)

    def end_lease(self, job: Row) -> None:
        del job["token"], job["lease"]
        job.pop("alone", None)
        self.ledger.changed[job["id"]] = job
        if "holds" in job:
            self.gates.return_permits(job)
        if job["state"] in FINAL:
            self._retire(job)

    def finish(self, job: Row, state: State, result: str = "") -> None:
        ledger = self.ledger
        if job.get("state") != RUNNING:
            self._detach(job)
            job.pop("due", None)
            if job.pop("pending", None):
                self._unlinked.append(job["id"])
        self.move(job, state)
        job["finished"] = self.now
        job.pop("place", None)
        job.pop("ready", None)
        if "key" in job and ledger.record("keys", job["key"]) == job["id"]:
            ledger.save_record("keys", job["key"], None)
        if state != DEAD:
            ledger.bodies[job["number"]] = result.encode()
        for client in job.pop("watchers", ()):
            if state != DONE or client != self.client:  # Whoever sent a result knows it.
                self.post(client, job, result)
        if "needed" in job:
            self.resolving.append(job["id"])
            ledger.save_record("resolving", job["id"], state, self.now)
        self._retire(job)

    def bury(self, job: Row, reason: Reason, error: str) -> None:
        job["reason"], job["error"] = reason, error
        self.ledger.counters["dead"] += 1
        self.attached.append(job)
        self.finish(job, DEAD)

    def kill(self, job: Row, reason: Reason, error: str) -> None:
        """A death that no worker decided. The process that sent this batch reports it."""
        self.summary["died"].append(job["id"])
        self.bury(job, reason, error)

    def doom(self, job: Row, dependency: str, state: str) -> None:
        self.kill(job, "dependency", lost_dependency(dependency, state).error or "")

    def flush_edges(self) -> None:
        self.ledger.tables.apply("add_edges", self._new_edges)
        self.ledger.tables.apply("drop_needs", self._unlinked)
        self._new_edges, self._unlinked = [], []

    def save(self) -> None:
        ledger = self.ledger
        self.queues.flush()
        self.gates.save()
        self.flush_edges()
        for lane in list(self._lanes):
            self.lane(lane)
        for lane, changes in self._tenants.items():
            ledger.load_records(f"tenants:{lane}", changes)
            for tenant, change in changes.items():
                if change:
                    ledger.save_record(
                        f"tenants:{lane}", tenant, self.waiting_in(lane, tenant) or None
                    )
        ledger.flush_jobs()
        ledger.flush_records()

    def _detach(self, job: Row) -> bool:
        """Take a job out of its queue, gate or timer, and say whether it had a place in a queue."""
        placed = "queue" in job
        if job.get("state") == QUEUED:
            self.queues.leave(job)
        job.pop("alarm", None)
        self.gates.leave(job)
        return placed

    def _retire(self, job: Row) -> None:
        if job["state"] != DEAD and "token" not in job:
            job["retired"] = self.now
            self.ledger.counters["retired"] += 1


def set_priority(job: Row, priority: int) -> None:
    if priority != job["priority"]:
        job["priority"] = priority
        job.pop("demoted", None)


def set_gates(job: Row, gates: Iterable[str]) -> None:
    job["gates"] = list(gates)
    if not job["gates"]:
        del job["gates"]
