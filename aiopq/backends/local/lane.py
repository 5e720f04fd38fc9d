"""One lane's queued jobs, its capacity and its counts."""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from aiopq.jobs.census import lane_stats
from aiopq.jobs.record import Record, arrival, level_of, ready_since
from aiopq.jobs.settings import Settings
from aiopq.jobs.states import (
    BLOCKED,
    DONE,
    QUEUED,
    RETRYING,
    RUNNING,
    SCHEDULED,
    STATES,
    WAITING,
    State,
)
from aiopq.jobs.views import Backlog, LaneStats
from aiopq.queue.policies import new_order
from aiopq.queue.waiters import Room
from aiopq.timers.heap import Callbacks


class Lane:
    def __init__(self, name: str, settings: Settings, chores: Callbacks) -> None:
        self.slots = settings.slots[name]
        self.order = new_order(settings.policy, arrival)
        self.room = Room(settings.capacity, settings.policy)
        self.share = settings.tenant_capacity
        self.paused = False
        self.wake: Callable[[], None] | None = None  # Set while the pool waits for a job
        self.counts: dict[str, int] = dict.fromkeys((*STATES, "retries", "rejections", "poison"), 0)
        # The counts that every job touches are attributes, which are quicker.
        self.started = self.running = self.done = 0
        self.time_in_queue = 0.0
        self._settings = settings
        self._chores = chores
        self._tenant_rooms: dict[str, Room] = {}
        self._stale: set[Record] = set()

    @property
    def serves(self) -> bool:
        return self.slots > 0 and not self.paused

    @property
    def delayed(self) -> int:
        return self.counts[SCHEDULED] + self.counts[RETRYING]

    @property
    def unfinished(self) -> int:
        return self.order.size + self.running + self.delayed + self.counts[BLOCKED]

    def move(self, job: Record, state: State, *, new: bool = False) -> None:
        """Change the job's state, and keep the counts and the capacity in step."""
        before = None if new else job.state
        job.state = state
        if before == RUNNING:
            self.running -= 1
        elif before:
            self.counts[before] -= 1
        if state == DONE:
            self.done += 1
        else:
            self.counts[state] += 1
        if state not in WAITING:
            if before in WAITING:
                self.vacate(job)
        elif before not in WAITING:
            for room in self._rooms(job):
                room.free -= 1

    def enqueue(self, job: Record, *, again: bool) -> None:
        """Queue a job: last in its line or, `again`, in the place that it had."""
        more = job.more
        if again or more.depth:
            self.order.insert(job, level_of(job), job.tenant)
        else:
            self.order.push(job, level_of(job), job.tenant)
        if more.deadline is not None:
            more.timer = self._chores.add_at(partial(self._stale.add, job), more.deadline)
        if self.wake:
            self.call_pool()

    def dequeued(self, job: Record) -> None:
        if job.extras and job.extras.timer:
            job.extras.timer.cancel()
            self._stale.discard(job)

    def call_pool(self) -> None:
        if wake := self.wake:
            self.wake = None
            wake()

    def bound_reached(self, job: Record) -> str | None:
        """The setting that leaves no room for the job, if one does."""
        if self.share and (room := self._tenant_rooms.get(job.tenant or "")) and room.free <= 0:
            return "tenant_capacity"
        return "capacity" if self.room.free <= 0 else None

    @asynccontextmanager
    async def reservation(self, job: Record) -> AsyncIterator[None]:
        """Wait for room for the job, and keep others from taking it."""
        held = []
        try:
            for room in self._rooms(job):
                await room.acquire(job.priority, job.tenant)
                held.append(room)
            yield
        finally:
            self._release(job, held)

    def vacate(self, job: Record) -> None:
        self._release(job, self._rooms(job))

    def turn_producers_away(self, error: Callable[[], Exception]) -> None:
        for room in self.room, *self._tenant_rooms.values():
            room.close(error)

    def stats(self, now: float) -> LaneStats:
        sizes = Counter[tuple[int, str | None]]()
        since: dict[tuple[int, str | None], float] = {}
        for job, size in self.order.groups():
            group = job.priority, job.tenant
            sizes[group] += size
            since[group] = min(ready_since(job), since.get(group, now))
        return lane_stats(
            {
                **self.counts,
                QUEUED: self.order.size,
                RUNNING: self.running,
                DONE: self.done,
                "started": self.started,
                "time_in_queue": self.time_in_queue,
            },
            workers=self.slots,
            capacity=self._settings.capacity,
            paused=self.paused,
            stale=len(self._stale),
            top_priority_age=now - ready_since(self.order.top()) if sizes else 0,
            oldest_age=now - min(since.values(), default=now),
            backlogs=(Backlog(*group, size, now - since[group]) for group, size in sizes.items()),
        )

    def _rooms(self, job: Record) -> list[Room]:
        if not self.share or job.tenant is None:
            return [self.room]
        if job.tenant not in self._tenant_rooms:
            self._tenant_rooms[job.tenant] = Room(self.share, self._settings.policy)
        return [self._tenant_rooms[job.tenant], self.room]

    def _release(self, job: Record, rooms: list[Room]) -> None:
        for room in rooms:
            room.release()
        if job.tenant in self._tenant_rooms and self._tenant_rooms[job.tenant].free == self.share:
            del self._tenant_rooms[job.tenant]
