"""Delays, timeouts and expiry."""

import asyncio
import time
import traceback
from datetime import UTC, datetime, timedelta, timezone

import pytest

import aiopq
from tests.scheduler.probes import (
    Holder,
    echo_task,
    failing_task,
    failure_of,
    noting_task,
    paused,
    reaches,
    results,
    state_of,
)

CENTURY = timedelta(days=36525)


@pytest.mark.representative
@pytest.mark.both_loops
async def test_a_delayed_job_never_runs_early(scheduler, backend):
    @scheduler.task
    async def lateness(due: float) -> float:
        return time.monotonic() - due

    jobs = [
        await lateness.options(delay=delay).submit(time.monotonic() + delay)
        for delay in (0.0004 * n for n in range(1, 100, 3))
    ]
    grain = 0 if backend == "memory" else 0.001  # A store may count in milliseconds.
    assert min(await results(jobs)) >= -grain


@pytest.mark.both_loops
async def test_zero_past_and_century_long_delays_work(scheduler):
    echo, now = echo_task(scheduler), datetime.now(timezone(timedelta(hours=-7)))
    distant = [
        await echo.options(**it).submit() for it in ({"delay": CENTURY}, {"at": now + CENTURY})
    ]
    soon = {"delay": 0}, {"at": now - CENTURY}, {"at": now + timedelta(seconds=0.03)}
    await results([await echo.options(**options).submit() for options in soon])
    assert datetime.now(UTC) >= soon[-1]["at"] - timedelta(milliseconds=1)
    for job in distant:
        status = await reaches(job, "scheduled")
        assert abs(status.due_at - (now + CENTURY)) < timedelta(seconds=20)


def test_a_loop_that_wakes_early_neither_runs_a_job_early_nor_spins():
    class HastyLoop(asyncio.SelectorEventLoop):
        timers = 0

        def call_later(self, delay, *args, **kwargs):
            self.timers += 1
            return super().call_later(delay - 0.001 if delay > 0.001 else delay, *args, **kwargs)

    async def main():
        async with aiopq.Scheduler() as scheduler:
            now = scheduler.task(time.monotonic)
            for _ in range(10):
                due = time.monotonic() + 0.005
                assert await (await now.options(delay=0.005).submit()) >= due
        return asyncio.get_running_loop().timers

    with asyncio.Runner(loop_factory=HastyLoop) as runner:
        assert runner.run(main()) < 80


@pytest.mark.representative
@pytest.mark.both_loops
async def test_a_timeout_interrupts_the_attempt_and_shows_where_it_was(scheduler):
    holder = Holder(scheduler, timeout=0.02)
    failure = await failure_of(await holder.task.submit())
    assert failure.reason == "timeout"
    assert "timeout of 0.02 s" in failure.letter.error
    assert holder.interrupted == ["held"]
    assert "in _hold" in "".join(traceback.format_exception(failure))


async def test_a_submit_can_set_or_lift_the_timeout(scheduler):
    @scheduler.task(timeout=0.01)
    async def nap() -> None:
        await asyncio.sleep(0.05)

    await results([await nap.options(timeout=timeout).submit() for timeout in (None, 60)])
    job = await Holder(scheduler).task.options(timeout=timedelta(milliseconds=10)).submit()
    assert (await failure_of(job)).reason == "timeout"


async def test_a_job_that_swallows_its_timeout_has_still_timed_out(scheduler):
    @scheduler.task(timeout=0.01)
    async def defiant() -> str:
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "too late"

    assert (await failure_of(await defiant.submit())).reason == "timeout"


async def test_a_timeout_of_the_task_s_own_is_an_ordinary_failure(scheduler):
    @scheduler.task(timeout=60)
    async def impatient() -> None:
        async with asyncio.timeout(0):
            await asyncio.Event().wait()

    assert (await failure_of(await impatient.submit())).reason == "failed"


async def test_a_timeout_covers_one_attempt_and_not_the_time_in_the_queue():
    scheduler = aiopq.Scheduler(workers=1)

    @scheduler.task(timeout=10, retry=aiopq.Retry(attempts=2, base=0))
    async def work():
        await clock.sleep(9)
        return 1 // (aiopq.current_job().attempt - 1)

    async with scheduler.testing() as clock:
        jobs = await work.submit_many([()] * 3)
        await clock.advance(54)
        assert [await state_of(job) for job in jobs] == ["done"] * 3


@pytest.mark.representative
async def test_a_job_past_its_latest_start_is_skipped(scheduler):
    note, starts = noting_task(scheduler)
    async with paused(scheduler):
        limits = 0.01, datetime.now(UTC) - timedelta(seconds=1)
        stale = [await note.options(expires=expires).submit("stale") for expires in limits]
        limits = 3600, datetime.now(UTC) + timedelta(hours=1)
        fresh = [await note.options(expires=expires).submit("fresh") for expires in limits]
        await asyncio.sleep(0.03)
        assert (await scheduler.stats())["default"].stale_entry_ratio == 0.5
    await results(fresh)
    for job in stale:
        letter = (await failure_of(job)).letter
        assert (letter.reason, letter.attempts) == ("expired", 0)
    assert starts == ["fresh", "fresh"]


async def test_expiry_counts_from_when_the_job_is_due_and_does_not_stop_a_run():
    scheduler = aiopq.Scheduler(workers=1)

    @scheduler.task(expires=10)
    async def work():
        await clock.sleep(8)

    async with scheduler.testing() as clock:
        jobs = await work.options(delay=100).submit_many([()] * 3)
        await clock.advance(200)
        assert [await state_of(job) for job in jobs] == ["done", "done", "dead"]


async def test_a_retry_does_not_start_past_the_expiry():
    scheduler = aiopq.Scheduler()
    fail = failing_task(scheduler, expires=5, retry=aiopq.Retry(attempts=9, jitter=False))
    async with scheduler.testing() as clock:
        job = await fail.submit()
        await clock.advance(60)
        letter = (await failure_of(job)).letter
    assert (letter.reason, letter.attempts) == ("expired", 3)
    assert "ValueError: broken" in letter.error


async def test_a_job_whose_retry_would_be_too_late_dies_at_once_and_frees_its_key(scheduler):
    fail = failing_task(scheduler, expires=600, retry=aiopq.Retry(base=3600)).options(key="k")
    job = await fail.submit()
    letter = (await failure_of(job)).letter
    assert (letter.reason, letter.attempts) == ("expired", 1)
    assert "ValueError: broken" in letter.error
    assert (await fail.submit()).id != job.id
