"""Submits: how they are batched, and how they wait for room that other processes may free."""

import math
import time
from collections.abc import Iterable, Sequence

from aiopq.backends import refusals
from aiopq.backends.durable.fan_in import dependency_terms, unlinked
from aiopq.backends.durable.handles import Handles
from aiopq.backends.durable.link import Link
from aiopq.backends.durable.outbox import BYTES_PER_BATCH, JOBS_PER_BATCH, Parcel
from aiopq.backends.durable.rows import row_of
from aiopq.backends.durable.wire import Batch, Reply, Row, Store
from aiopq.backends.port import Admission
from aiopq.errors import StoreUnavailable
from aiopq.jobs.record import Record, id_of
from aiopq.jobs.settings import Settings
from aiopq.queue.waiters import Room
from aiopq.timers.clock import Clock

_POLL_INTERVAL = 0.02

DoorName = tuple[str, str]  # A lane, and a tenant or ""


class Door(Room):
    """The producers of this process that wait for one bound. It exists while any of them does."""

    __slots__ = ("let_in", "users")

    def __init__(self, settings: Settings) -> None:
        super().__init__(0, settings.policy)
        self.users = 0
        self.let_in = 0  # Those that have been given room, and whose job has yet to arrive


class Entrance:
    def __init__(
        self, settings: Settings, clock: Clock, store: Store, link: Link, handles: Handles
    ) -> None:
        self._settings = settings
        self._clock = clock
        self._store = store
        self._link = link
        self._handles = handles
        self._doors: dict[DoorName, Door] = {}
        self._looked_at = 0.0
        self._closed = False

    async def admit(
        self, jobs: Sequence[Record], admission: Admission, accepted: list[Record]
    ) -> None:
        most = JOBS_PER_BATCH
        while (before := len(accepted)) < len(jobs):
            job = jobs[before]
            bound = self._queue_ahead_of(job) if self._doors and admission.bounded else None
            if bound := bound or await self._insert(jobs, accepted, admission, most):
                await self._wait_for_room(jobs, accepted, admission, bound)
            most = min(2 * (len(accepted) - before), JOBS_PER_BATCH)  # A full lane takes few.

    def close(self) -> None:
        self._closed = True
        for door in self._doors.values():
            door.close(refusals.stopping)

    def next_need(self) -> float:
        return self._looked_at + _POLL_INTERVAL if self._doors else math.inf

    def contribute(self, batch: Batch) -> None:
        if self._doors:
            batch["rooms"] = list(self._doors)
            self._looked_at = time.monotonic()

    def receive(self, batch: Batch, parcel: Parcel, reply: Reply) -> None:
        for name, used in zip(batch.get("rooms", ()), reply.summary.get("rooms", ()), strict=True):
            if door := self._doors.get(name):
                size = self._settings.tenant_capacity if name[1] else self._settings.capacity
                door.free = offered = max((size or 0) - used - door.let_in, 0)
                door.call_waiters()
                door.let_in += offered - door.free
                door.free = 0

    async def _insert(
        self, jobs: Sequence[Record], accepted: list[Record], admission: Admission, most: int
    ) -> str | None:
        """Send the next jobs. If one finds no room, return the setting that it ran into."""
        chunk, rows, bodies, size = jobs[(first := len(accepted)) : first + most], [], [], 0
        for job in chunk:
            rows.append(row := row_of(job, admission.bounded))
            bodies.append(job.body)
            self._handles.expect(row["id"], job)
            if (size := size + len(job.body)) > BYTES_PER_BATCH:
                chunk = chunk[: len(rows)]
                break
        if "terms" in row and "after" in row["terms"]:
            await self._link_up(rows, job.more.after)
        if refused := await self._link.outbox.insert(rows, bodies, size):
            for job in chunk:
                if job.id in refused:
                    self._handles.forget(job.id)
        for job in chunk:
            if refused and job.id in refused:
                why, detail = refused[job.id]
                if why == "full":
                    return detail
                job = self._holder(job, why, detail)
            job.args, job.kwargs, job.body = (), None, b""
            if job.extras:
                job.extras.after = ()
            accepted.append(job)
        return None

    async def _link_up(self, rows: list[Row], after: Iterable[Record | str]) -> None:
        """The jobs of one call share their options."""
        terms = await dependency_terms(self._store, rows[0]["terms"]["after"], may_be_pruned=False)
        for row in rows:
            row["terms"] |= terms
        for ids in unlinked(map(id_of, after), terms):
            self._link.outbox.tell("need", ids=ids, by=(rows[0]["id"], rows[-1]["id"]))

    def _holder(self, job: Record, why: str, detail: str) -> Record:
        """The job that has a refused job's key. Any other refusal is an error."""
        if why == "dependency":
            raise refusals.unknown_dependency(detail)
        if why != "key":
            raise StoreUnavailable(detail, job.id)
        holder = self._handles.follow(detail)
        holder.definition = job.definition
        return holder

    def _queue_ahead_of(self, job: Record) -> str | None:
        if job.more.key is not None:  # It may need no room at all.
            return None
        if job.tenant is not None and (job.lane, job.tenant) in self._doors:
            return "tenant_capacity"
        return "capacity" if (job.lane, "") in self._doors else None

    async def _wait_for_room(
        self, jobs: Sequence[Record], accepted: list[Record], admission: Admission, bound: str
    ) -> None:
        """Return once the next job is in."""
        job, before = jobs[len(accepted)], len(accepted)
        if bound == "max_jobs" or admission.wait == 0:
            raise refusals.full(job, self._settings, bound)
        deadline = time.monotonic() + (math.inf if admission.wait is None else admission.wait)
        while len(accepted) == before:
            if self._closed:
                raise refusals.stopping()
            name = job.lane, (job.tenant or "") if bound == "tenant_capacity" else ""
            door = self._doors.setdefault(name, Door(self._settings))
            door.users += 1
            try:
                await self._pass(door, job, deadline, bound)
                try:
                    bound = await self._insert(jobs, accepted, admission, 1) or bound
                finally:
                    door.let_in -= 1
            finally:
                door.users -= 1
                if not door.users:
                    del self._doors[name]

    async def _pass(self, door: Door, job: Record, deadline: float, bound: str) -> None:
        if door.users == 1:
            self._link.hurry(_POLL_INTERVAL)
        try:
            left = None if deadline == math.inf else deadline - time.monotonic()
            async with self._clock.timeout(left):
                await door.acquire(job.priority, job.tenant)
        except TimeoutError:
            raise refusals.full(job, self._settings, bound) from None
        finally:
            door.let_in -= door.free  # What a cancelled waiter gave back and nobody took
            door.free = 0
