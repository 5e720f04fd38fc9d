"""The state machine: where a job waits in each state, and how it moves on."""

import copy
from collections.abc import Iterator
from functools import partial
from itertools import chain

from aiopq.backends.local.archive import Archive
from aiopq.backends.local.dependencies import Dependencies
from aiopq.backends.local.gates import Gates
from aiopq.backends.local.lane import Lane
from aiopq.backends.port import Host
from aiopq.jobs.census import POISONOUS
from aiopq.jobs.decide import Verdict, lost_dependency
from aiopq.jobs.record import DEBOUNCE_PATIENCE, Extras, Record, id_of, level_of, next_number
from aiopq.jobs.settings import Settings
from aiopq.jobs.states import (
    BLOCKED,
    DEAD,
    DONE,
    FINAL,
    QUEUED,
    RETRYING,
    RUNNING,
    SCHEDULED,
    State,
)
from aiopq.jobs.views import DeadLetter, utc
from aiopq.timers.clock import Clock
from aiopq.timers.heap import Callbacks, Timer

Key = tuple[str, str | None, str | None]


def key_of(job: Record) -> Key:
    return job.definition.name, job.tenant, job.more.key


class Flow:
    """The unfinished jobs of one run of the scheduler.

    Each is in exactly one place: its lane's order, a gate, the dependencies, a timer or a pool.
    """

    def __init__(self, settings: Settings, clock: Clock, archive: Archive, host: Host) -> None:
        self.host = host
        self.clock = clock
        self.archive = archive
        self.arrivals = Callbacks(clock=clock)  # Timers that move a job on
        self.chores = Callbacks(clock=clock)  # Timers that only tidy up
        self.lanes = {name: Lane(name, settings, self.chores) for name in settings.slots}
        self.keys: dict[Key, Record] = {}
        self.dependencies = Dependencies()
        self.gates = Gates(
            host.limits,
            settings.policy,
            clock,
            self.arrivals,
            self.chores,
            self._queue,
        )
        self._job_limit = settings.job_limit
        self._delayed: dict[Record, Timer] = {}

    def unfinished(self) -> Iterator[Record]:
        return chain(
            (job for job in self.host.running() if job.state == RUNNING),
            *(lane.order.items() for lane in self.lanes.values()),
            self.gates.parked(),
            self.dependencies.awaiting,
            self._delayed,
        )

    def offer(self, job: Record, bounded: bool) -> Record | None:
        """Take in a new job if there is room. Return it, or the job that has its key."""
        if (lane := self.lanes.get(job.lane)) is None:
            return None
        if job.extras and (holder := self.merge(job)):
            return holder
        if lane.bound_reached(job) if bounded else lane.unfinished >= self._job_limit:
            return None
        self.accept(job)
        return job

    def accept(self, job: Record) -> None:
        """Take in a new job, whether or not there is room. Its `after` holds records."""
        now = job.submitted = self.clock.now()
        lane, extras = self.lanes[job.lane], job.extras
        if job.known_id:
            self.archive.by_id[job.known_id] = job
        if extras is None:
            lane.move(job, QUEUED, new=True)
            lane.enqueue(job, again=False)
            return
        lane.move(job, SCHEDULED, new=True)
        if extras.key is not None:
            self.keys[key_of(job)] = job
        delay = extras.delay if extras.at is None else extras.at - self.clock.epoch()
        self._set_due(extras, now + delay if delay else now)
        if extras.after:
            needed = [it for it in extras.after if isinstance(it, Record) and it.state != DONE]
            for other in needed:
                if other.state in FINAL:
                    self.bury(job, lost_dependency(other.id, other.state))
                    return
            self.dependencies.link(job, needed)
        self._route(job, extras, now)

    def merge(self, job: Record) -> Record | None:
        """Fold a submit into the job that has its key, if there is one, and return that."""
        new = job.extras
        if new is None or new.key is None or not (holder := self.keys.get(key_of(job))):
            return None
        if new.debounce is not None:
            if holder.state == RUNNING:
                return None
            self._debounce(holder, job, new.debounce)
        if job.priority > holder.priority:
            self.promote(holder, job.priority, holder.more.depth)
        return holder

    def promote(self, job: Record, priority: int, depth: int) -> None:
        """Change what orders a job, wherever it waits."""
        extras, lane = job.extend(), self.lanes[job.lane]
        ordered = job.state == QUEUED or extras.parked_at is not None
        only_moves = job.state == QUEUED and depth == extras.depth and not extras.gates
        level = level_of(job)
        if ordered and not only_moves:
            self._detach(job)
        extras.demoted &= priority == job.priority
        job.priority, extras.depth = priority, depth
        if only_moves:
            lane.order.move(job, level, job.tenant, level_of(job))
        elif ordered:
            self._offer(job, extras, again=True)

    def settle(self, job: Record, verdict: Verdict) -> None:
        job.attempt = verdict.attempt
        if verdict.state == DEAD:
            self.bury(job, verdict)
            return
        extras, now = job.extend(), self.clock.now()
        extras.due = now + verdict.delay
        if verdict.state == RETRYING:
            extras.error = verdict.error
            extras.demoted |= verdict.demote > 0
            job.priority -= verdict.demote
            self.lanes[job.lane].counts["retries"] += 1
        self._route(job, extras, now)
        if verdict.state == RETRYING:
            self.host.retried(job, verdict)

    def finish(self, job: Record, state: State) -> None:
        """End a job that is done or cancelled."""
        self._end(job, state)
        self.archive.add(job)

    def bury(self, job: Record, verdict: Verdict) -> DeadLetter:
        extras = job.extend()
        extras.error = verdict.error
        extras.letter = letter = DeadLetter(
            id=job.id,
            task=job.definition.name,
            args=job.args,
            kwargs=job.kwargs or {},
            lane=job.lane,
            priority=job.priority,
            tenant=job.tenant,
            attempts=job.attempt,
            error=verdict.error or "",
            reason=verdict.reason,
            died_at=utc(self.clock.epoch()),
        )
        after = tuple(map(id_of, extras.after))
        self._end(job, DEAD)
        self.lanes[job.lane].counts["poison"] += verdict.reason in POISONOUS
        # The archive gets a twin without the exception, whose frames only a handle may keep alive.
        twin = copy.copy(job)
        twin.extras = copy.copy(extras)
        twin.extras.after = after
        self.archive.add_dead(twin)
        extras.cause = verdict.cause
        self.host.died(job, letter, verdict.cause)
        return letter

    def _route(self, job: Record, extras: Extras, now: float) -> None:
        """Send a job that is nowhere to where it has to wait."""
        if job in self.dependencies.awaiting:
            self.lanes[job.lane].move(job, BLOCKED)
        elif extras.due is not None and extras.due > now:
            self.lanes[job.lane].move(job, RETRYING if job.attempt else SCHEDULED)
            self._delayed[job] = self.arrivals.add_at(partial(self._come_due, job), extras.due)
        else:
            self._arrive(job, extras, now)

    def _come_due(self, job: Record) -> None:
        del self._delayed[job]
        self._arrive(job, job.extend(), self.clock.now())
        self.host.changed.set()

    def _arrive(self, job: Record, extras: Extras, now: float) -> None:
        extras.place, extras.ready = next_number(), now
        self._offer(job, extras, again=False)

    def _offer(self, job: Record, extras: Extras, *, again: bool) -> None:
        gates = extras.gates
        if not gates or self.gates.promise(job, again=again):
            self._queue(job, again=again)
        else:
            self.lanes[job.lane].move(job, BLOCKED)
        if gates and (again or job.state == BLOCKED):
            self.gates.review(*gates)

    def _queue(self, job: Record, *, again: bool = True) -> None:
        lane = self.lanes[job.lane]
        lane.move(job, QUEUED)
        lane.enqueue(job, again=again)

    def _detach(self, job: Record) -> None:
        """Take a job out of its order, gate or timer. Its state stays until it is moved."""
        if job.state == QUEUED:
            lane = self.lanes[job.lane]
            lane.order.remove(job, level_of(job), job.tenant)
            lane.dequeued(job)
        elif timer := self._delayed.pop(job, None):
            timer.cancel()
        if job.more.gates:
            self.gates.remove(job)

    def _set_due(self, extras: Extras, due: float) -> None:
        extras.due = due
        if extras.expires_in is not None:
            extras.deadline = due + extras.expires_in
        elif extras.expires_at is not None:
            extras.deadline = self.clock.now() + extras.expires_at - self.clock.epoch()

    def _debounce(self, holder: Record, job: Record, quiet: float) -> None:
        extras, old_gates = holder.extend(), holder.more.gates
        ordered = holder.state == QUEUED or extras.parked_at is not None
        self._detach(holder)
        holder.args, holder.kwargs = job.args, job.kwargs
        extras.gates, extras.carried = job.more.gates, job.more.carried
        if holder.state == SCHEDULED:
            latest = holder.submitted + DEBOUNCE_PATIENCE * quiet
            self._set_due(extras, min(self.clock.now() + quiet, latest))
        if ordered:
            self._offer(holder, extras, again=True)
        else:
            self._route(holder, extras, self.clock.now())
        self.gates.review(*old_gates)

    def _end(self, job: Record, state: State) -> None:
        extras = job.extend()
        if job.state != RUNNING:
            self._detach(job)
            self.dependencies.unlink(job)
        self.lanes[job.lane].move(job, state)
        job.finished = self.clock.now()
        job.args, job.kwargs, extras.after = (), None, ()
        if extras.key is not None and self.keys.get(key := key_of(job)) is job:
            del self.keys[key]
        job.conclude(state)
        if state == DONE:
            if job in self.dependencies.awaited_by:
                for dependent in self.dependencies.fulfil(job):
                    self._route(dependent, dependent.extend(), job.finished)
            return
        self.gates.review(*extras.gates)
        # By timer, so that a long chain neither recurses nor stalls the loop.
        for dependent in self.dependencies.fail(job):
            self.arrivals.add(partial(self._doom, dependent, job))
        self.host.changed.set()

    def _doom(self, job: Record, dependency: Record) -> None:
        if job.state not in FINAL:
            self.bury(job, lost_dependency(dependency.id, dependency.state))
