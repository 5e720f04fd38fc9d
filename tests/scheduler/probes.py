"""Tasks that let a test see and steer what runs, and waits that end on a signal or a deadline."""

import asyncio
import inspect
import time
from collections import defaultdict
from contextlib import asynccontextmanager

import pytest

import aiopq

PATIENCE = 20
AT_ONCE = aiopq.Retry(attempts=3, base=0)


async def until(condition):
    """Poll a plain or async condition, since a store has no signal to give."""
    deadline = time.monotonic() + PATIENCE
    while not (await value if inspect.isawaitable(value := condition()) else value):
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.002)


async def state_of(job):
    return (await job.status()).state


async def reaches(job, state):
    """Wait until the job is in that state, and return its status."""
    deadline = time.monotonic() + PATIENCE
    while (status := await job.status()).state != state:
        assert time.monotonic() < deadline, f"the job is {status.state}, not {state}"
        await asyncio.sleep(0.002)
    return status


async def results(jobs):
    async with asyncio.timeout(PATIENCE):
        return [await job for job in jobs]


async def failure_of(job):
    with pytest.raises(aiopq.JobFailed) as caught:
        await results([job])
    return caught.value


@asynccontextmanager
async def paused(scheduler):
    """All that is submitted inside waits, so that the policy alone decides the order."""
    await scheduler.pause()
    yield
    await scheduler.resume()


def echo_task(scheduler, name="echo", **options):
    async def echo(value: int = 0) -> int:
        return value

    return scheduler.task(echo, name=name, **options)


def failing_task(scheduler, name="fail", **options):
    async def fail(text: str = "broken") -> None:
        raise ValueError(text)

    return scheduler.task(fail, name=name, **options)


def noting_task(scheduler, name="note", **options):
    """A task, and the labels of its jobs in the order in which they start."""
    starts = []

    async def note(label: str) -> None:
        starts.append(label)

    return scheduler.task(note, name=name, **options), starts


async def submit_copies(task, label, count):
    return await task.submit_many([(label,)] * count)


class Holder:
    """A task whose jobs run until the test releases their label."""

    def __init__(self, scheduler, name="hold", **options):
        self.starts = []
        self.running = []
        self.interrupted = []
        self._released = defaultdict(asyncio.Event)
        self.task = scheduler.task(self._hold, name=name, **options)

    async def occupy(self, label="held", **options):
        """Submit a job, and return it once it runs."""
        job = await self.task.options(**options).submit(label)
        await until(lambda: label in self.running)
        return job

    def release(self, label="held"):
        self._released[label].set()

    async def _hold(self, label: str = "held") -> str:
        self.starts.append(label)
        self.running.append(label)
        try:
            await self._released[label].wait()
        except asyncio.CancelledError:
            self.interrupted.append(label)
            raise
        finally:
            self.running.remove(label)
        return label
