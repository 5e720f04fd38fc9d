"""A lane as its pool sees it. Jobs without extras take a short cut past the state machine."""

from functools import partial
from typing import Any

from aiopq.backends.local.flow import Flow
from aiopq.jobs.decide import Verdict
from aiopq.jobs.record import Extras, Record, ready_since
from aiopq.jobs.states import BLOCKED, DONE, RUNNING


class LocalFeed:
    def __init__(self, flow: Flow, lane: str) -> None:
        self._flow = flow
        self._lane = flow.lanes[lane]
        self._now = flow.clock.now
        self._wake = partial(flow.host.wake, lane)

    @property
    def reserved_turn(self) -> bool:
        return self._lane.order.reserved_turn

    def hungry(self) -> None:
        self._lane.wake = self._wake

    def take(self, now: float) -> Record | None:
        lane = self._lane
        while lane.order.size and not lane.paused:
            job = lane.order.pop()
            if job.extras is None:
                lane.time_in_queue += now - job.submitted
            elif self._may_start(job, job.extras, now):
                lane.time_in_queue += now - ready_since(job)
            else:
                continue
            if lane.share or lane.room.tickets:
                lane.vacate(job)
            else:
                lane.room.free += 1
            lane.started += 1
            lane.running += 1
            job.state = RUNNING
            job.attempt += 1
            job.started = now
            return job
        return None

    def complete(self, job: Record, value: Any) -> None:
        if job.extras is None:
            lane = self._lane
            lane.running -= 1
            lane.done += 1
            job.value = value
            job.finished = self._now()
            job.args = ()
            job.kwargs = None
            job.conclude(DONE)
            self._flow.archive.add(job)
        elif self._end_attempt(job):
            job.value = value
            self._flow.finish(job, DONE)

    def settle(self, job: Record, verdict: Verdict) -> None:
        if self._end_attempt(job):
            self._flow.settle(job, verdict)

    def forestall(self, job: Record, verdict: Verdict) -> None:
        self._flow.settle(job, verdict)

    def _may_start(self, job: Record, extras: Extras, now: float) -> bool:
        self._lane.dequeued(job)
        if not extras.gates:
            return True
        gates = self._flow.gates
        if extras.is_expired(now):  # It only starts in order to die, which needs no permit.
            gates.remove(job)
        elif gates.claim(job, now):
            return True
        else:
            self._lane.move(job, BLOCKED)
        starts = extras.parked_at is None
        gates.review(*extras.gates)
        return starts

    def _end_attempt(self, job: Record) -> bool:
        """Give back the attempt's permits, and say whether its outcome still counts."""
        if job.more.holds:
            self._flow.gates.release(job)
        return job.state == RUNNING
