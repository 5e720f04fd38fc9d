"""The run that decides whether a job is to blame for its crashes. It gets the process to itself."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from aiopq.backends.durable.claim import Claim
from aiopq.errors import StoreError
from aiopq.jobs.decide import put_back
from aiopq.jobs.states import RUNNING

if TYPE_CHECKING:
    from aiopq.backends.durable.worker import Worker

_LOOK_INTERVAL = 0.005


class LastTries:
    """Each wait is bounded by the lease, so that long jobs cannot hold the process up for ever."""

    def __init__(self, worker: Worker) -> None:
        self.unfinished = 0  # While there are any, the worker starts nothing else.
        self._worker = worker
        self._claims: asyncio.Queue[Claim] = asyncio.Queue()
        self._unstarted: set[Claim] = set()

    def add(self, claim: Claim) -> None:
        self.unfinished += 1
        self._unstarted.add(claim)
        self._claims.put_nowait(claim)

    def return_unstarted(self) -> None:
        while self._unstarted:
            job = self._unstarted.pop()
            self._worker.feeds[job.lane].settle(job, put_back(job))

    async def run(self) -> NoReturn:
        while True:
            claim = await self._claims.get()
            try:
                await self._run_alone(claim)
            finally:
                self.unfinished -= 1
                self._worker.hint_of_work()

    async def _run_alone(self, job: Claim) -> None:
        worker = self._worker

        def others_have_ended() -> bool:
            return all(it.state != RUNNING or it in self._unstarted for it in worker.held.values())

        def has_ended_or_needs_others() -> bool:
            saved = job.state != RUNNING and not worker.link.busy
            return saved or worker.host.any_job_awaits()

        await _wait(others_have_ended, worker.settings.lease / 4)
        with suppress(StoreError):  # Then a crash does not count, and the job gets another try.
            await worker.link.outbox.ask("last_try", id=job.id, token=job.token)
        if job in self._unstarted:
            self._unstarted.remove(job)
            worker.feeds[job.lane].inbox.append(job)
            worker.host.wake(job.lane)
            await _wait(has_ended_or_needs_others, worker.settings.lease)


async def _wait(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(_LOOK_INTERVAL)
