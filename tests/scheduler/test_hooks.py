"""Hooks and middleware."""

import asyncio
import threading

import pytest

import aiopq
from tests.scheduler.probes import (
    AT_ONCE,
    Holder,
    echo_task,
    failing_task,
    failure_of,
    results,
    until,
)

MISDEEDS = [ValueError, SystemExit, asyncio.CancelledError, GeneratorExit]


@pytest.mark.representative
async def test_hooks_hear_of_each_retry_and_each_death_once(scheduler):
    notices, letters, threads = [], [], []

    @scheduler.on_retry
    async def note_retry(notice):
        notices.append(notice)

    @scheduler.on_dead
    async def note_death(letter):
        letters.append(letter)

    @scheduler.on_dead
    def block_on_death(letter):
        threads.append(threading.current_thread())

    retry = aiopq.Retry(attempts=3, base=0.005, jitter=False, demote=1)
    job = await failing_task(scheduler, retry=retry).options(tenant="acme").submit()
    failure = await failure_of(job)
    await (await Holder(scheduler).occupy()).cancel()
    await (await echo_task(scheduler).submit())
    await scheduler.stop()

    about = job.id, "fail", "acme", "ValueError: broken"
    assert {(it.id, it.task, it.tenant, it.error) for it in notices} == {about}
    assert [(it.attempt, it.delay, it.priority) for it in notices] == [
        (1, 0.005, -1),
        (2, 0.01, -2),
    ]
    assert letters == [failure.letter]
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()


@pytest.mark.parametrize("error", MISDEEDS)
async def test_a_hook_that_raises_is_logged_and_harms_nothing(scheduler, caplog, error):
    calls = []

    @scheduler.on_retry
    @scheduler.on_dead
    async def broken(news):
        calls.append("broken")
        raise error

    @scheduler.on_dead
    async def sound(letter):
        calls.append("sound")

    await failure_of(await failing_task(scheduler, retry=AT_ONCE).submit())
    await until(lambda: len(calls) == 4)
    assert await results([await echo_task(scheduler).submit(1)]) == [1]
    assert sorted(calls) == ["broken"] * 3 + ["sound"]
    assert caplog.text.count("the hook broken failed") == 3


async def test_a_stuck_hook_holds_up_neither_jobs_nor_other_hooks_and_misses_nothing(start):
    scheduler = await start(workers=1)
    slow, quick, go_on = [], [], asyncio.Event()

    @scheduler.on_dead
    async def stuck(letter):
        await go_on.wait()
        slow.append(letter.id)

    @scheduler.on_dead
    async def prompt(letter):
        quick.append(letter.id)

    jobs = await failing_task(scheduler).submit_many([()] * 150)
    await until(lambda: len(quick) == 150)
    go_on.set()
    await until(lambda: len(slow) == 150)
    assert set(slow) == set(quick) == {job.id for job in jobs}


async def test_a_hook_finds_its_letter_on_record_and_can_replay_it(scheduler):
    replays = []

    @scheduler.on_dead
    async def replay_once(letter):
        replays.append(await scheduler.dead.replay(letter.id))

    @scheduler.task
    async def second_time_lucky() -> int:
        return 1 // len(replays)

    await second_time_lucky.submit()
    await until(lambda: replays)
    assert await results(replays) == [1]


async def test_leaving_a_script_runs_the_jobs_that_its_hooks_submit():
    scheduler = aiopq.Scheduler()
    echo, alerts = echo_task(scheduler), []

    @scheduler.on_dead
    async def alert(letter):
        await asyncio.sleep(0.01)
        alerts.append(await echo.options(delay=0.01).submit(1))

    async with scheduler:
        await failing_task(scheduler).submit()
    assert await results(alerts) == [1]


@pytest.mark.representative
async def test_middleware_wraps_each_attempt_with_the_first_outermost(scheduler):
    calls = []

    @scheduler.middleware
    async def outer(job, call_next):
        calls.append(("outer", job.task, job.attempt, job.args, job.kwargs))
        return await call_next() + 1

    @scheduler.middleware
    async def inner(job, call_next):
        calls.append("inner")
        return await call_next() * 10

    @scheduler.task(name="divide", retry=AT_ONCE)
    def divide(a: int, *, offset: int) -> int:
        return a // (aiopq.current_job().attempt + offset)

    assert await (await divide.submit(4, offset=-1)) == 41
    arguments = (4,), {"offset": -1}
    assert calls == [
        ("outer", "divide", 1, *arguments),
        "inner",
        ("outer", "divide", 2, *arguments),
        "inner",
    ]


async def test_middleware_can_skip_a_task_or_translate_its_error(scheduler):
    @scheduler.middleware
    async def guard(job, call_next):
        if job.tenant == "suspended":
            return None
        try:
            return await call_next()
        except ValueError as error:
            raise aiopq.Fail("hopeless") from error

    fail = failing_task(scheduler, retry=AT_ONCE)
    assert await results([await fail.options(tenant="suspended").submit()]) == [None]
    letter = (await failure_of(await fail.submit())).letter
    assert (letter.error, letter.attempts) == ("Fail: hopeless", 1)


@pytest.mark.parametrize("error", MISDEEDS)
async def test_whatever_middleware_raises_fails_only_its_job(start, error):
    scheduler = await start(workers=1)

    @scheduler.middleware
    async def picky(job, call_next):
        if job.args == (13,):
            raise error
        return await call_next()

    unlucky, lucky = await echo_task(scheduler).submit_many([(13,), (7,)])
    assert error.__name__ in (await failure_of(unlucky)).letter.error
    assert await results([lucky]) == [7]


@pytest.mark.parametrize("returns_it", [True, False])
async def test_middleware_that_forgets_to_await_fails_the_job(returns_it):
    scheduler = aiopq.Scheduler()

    @scheduler.middleware
    def passes_it_on(job, call_next):
        return call_next()

    @scheduler.middleware
    async def forgetful(job, call_next):
        result = call_next()
        return result if returns_it else None

    async with scheduler:
        job = await echo_task(scheduler).submit()
    assert "forgetful did not await call_next()" in (await failure_of(job)).letter.error
