"""The scheduler's timers, in real time."""

import asyncio
import gc
import time
import weakref
from datetime import UTC, datetime, timedelta

import pytest

import aiopq

pytestmark = pytest.mark.both_loops


class Payload:
    pass


@pytest.fixture
async def now():
    """A task that tells the time, on a running scheduler."""
    scheduler = aiopq.Scheduler(max_finished=10)

    @scheduler.task
    async def now(payload=None):
        return time.monotonic()

    async with scheduler.lifespan():
        yield now


async def test_no_job_runs_early(now):
    for delay in [0.0004, 0.001, 0.0015, 0.0024] * 5:
        due = time.monotonic() + delay
        assert await (await now.options(delay=delay).submit()) >= due


async def test_no_wait_for_a_result_times_out_early(now):
    job = await now.options(delay=3600).submit()
    for timeout in [0.0004, 0.0014, 0.0024] * 5:
        due = time.monotonic() + timeout
        with pytest.raises(TimeoutError):
            await job.result(timeout)
        assert time.monotonic() >= due
    await job.cancel()


async def test_jobs_that_are_due_now_or_were_long_ago_pass_one_that_is_a_century_ahead(now):
    distant = await now.options(delay=timedelta(days=36_525)).submit()
    for due in {"delay": 0}, {"at": datetime(1950, 1, 1, tzinfo=UTC)}, {"delay": 0.002}:
        await (await now.options(**due).submit())
    assert (await distant.status()).state == "scheduled"
    await distant.cancel()


async def test_ten_thousand_cancelled_jobs_free_their_arguments_and_timers(now):
    def timers():
        return sum(type(it) is aiopq.Timer for it in gc.get_objects())

    next_year, payloads = now.options(delay=timedelta(days=365)), [Payload() for _ in range(10_000)]
    before = timers()
    jobs = await next_year.submit_many([(payload,) for payload in payloads])
    payloads = weakref.WeakSet(payloads)
    assert len(payloads) == 10_000
    while jobs:
        await jobs.pop().cancel()
    await asyncio.sleep(0)
    assert not payloads
    assert timers() - before < 100
