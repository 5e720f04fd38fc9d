import asyncio
import gc
import logging
import weakref

import pytest

import aiopq
from tests.scheduler.probes import (
    AT_ONCE,
    echo_task,
    failing_task,
    failure_of,
    paused,
    results,
    until,
)


@pytest.mark.representative
async def test_a_letter_has_all_that_it_takes_to_run_the_job_again(scheduler):
    @scheduler.task(name="send", retry=AT_ONCE)
    async def send(url: str, *, body: str) -> None:
        raise ConnectionError("refused")

    job = await send.options(tenant="acme", priority=3).submit("http://a", body="b")
    letter = (await failure_of(job)).letter
    assert await scheduler.dead.list() == [letter] == [await scheduler.dead.get(job.id)]
    assert (letter.id, letter.task, letter.tenant, letter.priority) == (job.id, "send", "acme", 3)
    assert (letter.args, letter.kwargs) == (("http://a",), {"body": "b"})
    assert (letter.attempts, letter.reason) == (3, "failed")
    assert letter.error == "ConnectionError: refused"


async def test_a_final_failure_is_logged_once_with_its_traceback_and_no_arguments(
    scheduler, caplog
):
    @scheduler.task(retry=AT_ONCE)
    async def log_in(password: str) -> None:
        raise PermissionError("denied")

    secret = "hunter" + "2"
    job = await log_in.submit(secret)
    await failure_of(job)
    await scheduler.stop()
    [record] = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert (record.name, record.levelname) == ("aiopq", "ERROR")
    assert job.id in record.getMessage()
    assert "in log_in" in caplog.text
    assert secret not in caplog.text


async def test_any_text_in_an_error_makes_a_letter_of_bounded_size(scheduler, caplog):
    caplog.set_level(logging.CRITICAL, "aiopq")  # xdist cannot pass a lone surrogate on.

    @scheduler.task
    async def fail() -> None:
        raise ExceptionGroup("several", [ValueError("%s \0 \ud800 ☃"), KeyError("x" * 100_000)])

    job = await fail.submit()
    await failure_of(job)
    error = (await scheduler.dead.get(job.id)).error
    assert "ValueError: %s" in error
    assert "☃" in error
    assert len(error) < 20_000


@pytest.mark.representative
async def test_letters_are_filtered_and_paged(scheduler):
    first, second = failing_task(scheduler, "first"), failing_task(scheduler, "second")
    async with paused(scheduler):
        a = await first.options(tenant="acme").submit()
        b = await second.options(tenant="acme").submit()
        c = await first.submit()
        d = await second.options(after=c).submit()
    for job in a, b, c, d:
        await failure_of(job)

    async def found(**filters):
        return [letter.id for letter in await scheduler.dead.list(**filters)]

    assert await found(task="first") == await found(task=first) == [a.id, c.id]
    assert await found(tenant="acme") == [a.id, b.id]
    assert await found(reason="dependency") == [d.id]
    assert await found(task="second", tenant="acme", reason="failed") == [b.id]
    assert await found(limit=3) == [a.id, b.id, c.id]
    await scheduler.dead.purge(b.id)
    assert await found(limit=1, after=b.id) == [c.id]


@pytest.mark.representative
async def test_a_replay_runs_the_same_job_with_fresh_attempts(scheduler):
    attempts = []

    @scheduler.task(retry=AT_ONCE)
    async def recover(text: str, *, end: str) -> str:
        attempts.append(aiopq.current_job().attempt)
        if len(attempts) < 8:
            raise ValueError
        return text + end

    job = await recover.options(tenant="acme", priority=4).submit("fine", end="!")
    await failure_of(job)
    await failure_of(await scheduler.dead.replay(job.id))
    replayed = await scheduler.dead.replay(job.id)
    assert await results([replayed, scheduler.job(job.id)]) == ["fine!"] * 2
    assert attempts == [1, 2, 3, 1, 2, 3, 1, 2]
    [status] = await scheduler.jobs()
    assert (status.id, status.state, status.tenant, status.priority) == (job.id, "done", "acme", 4)
    assert await scheduler.dead.list() == []


async def test_a_replay_of_an_expired_job_runs(scheduler):
    async with paused(scheduler):
        job = await echo_task(scheduler, expires=0.001).submit(7)
        await asyncio.sleep(0.01)
    assert (await failure_of(job)).reason == "expired"
    async with paused(scheduler):
        replayed = await scheduler.dead.replay(job.id)
        await asyncio.sleep(0.01)
    assert await results([replayed]) == [7]


async def test_of_two_replays_at_once_one_is_refused(scheduler):
    job = await failing_task(scheduler).submit()
    await failure_of(job)
    await scheduler.pause()
    replays = scheduler.dead.replay(job.id), scheduler.dead.replay(job.id)
    outcomes = await asyncio.gather(*replays, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {aiopq.Job, aiopq.JobNotFound}
    assert (await scheduler.stats())["default"].queued == 1


@pytest.mark.representative
async def test_a_purge_removes_a_letter_and_nothing_else(scheduler):
    dead, done = await failing_task(scheduler).submit(), await echo_task(scheduler).submit()
    await failure_of(dead)
    await done
    assert (await scheduler.stats()).dead_letters == 1
    purged = [await scheduler.dead.purge(job.id) for job in (dead, dead, done)]
    assert purged == [True, False, False]
    assert [status.id for status in await scheduler.jobs()] == [done.id]
    assert (await scheduler.stats()).dead_letters == 0
    for job in dead, done:
        with pytest.raises(aiopq.JobNotFound, match="no dead letter"):
            await scheduler.dead.replay(job.id)


async def test_a_letter_holds_no_frames(scheduler, caplog):
    caplog.set_level(logging.CRITICAL, "aiopq")  # A captured log record would hold them.
    alive = weakref.WeakSet()

    @scheduler.task
    async def fail() -> None:
        alive.add(_local := asyncio.Event())
        raise ValueError

    job_id = (await fail.submit()).id
    await until(lambda: scheduler.dead.get(job_id))
    await results([await echo_task(scheduler).submit()])
    gc.collect()
    assert not alive


async def test_memory_keeps_the_newest_ten_thousand_letters_and_counts_the_rest(caplog):
    caplog.set_level(logging.CRITICAL, "aiopq")
    async with aiopq.Scheduler(workers=1) as scheduler:
        await failing_task(scheduler).submit_many((str(n),) for n in range(10_005))
    stats = await scheduler.stats()
    assert (stats.dead_letters, stats.dropped_letters) == (10_000, 5)
    assert (await scheduler.dead.list(limit=1))[0].args == ("5",)
