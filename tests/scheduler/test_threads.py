import asyncio
import functools
import sys
import threading
from contextvars import ContextVar

import anyio.to_thread
import pytest

import aiopq
from tests.scheduler.probes import (
    PATIENCE,
    Holder,
    echo_task,
    failure_of,
    reaches,
    results,
    state_of,
    until,
)

request_id = ContextVar("request_id")


@pytest.fixture
def released():
    """Ends the threads that wait for it, however the test goes."""
    yield (event := threading.Event())
    event.set()


@pytest.mark.representative
@pytest.mark.both_loops
async def test_a_plain_function_runs_in_a_thread_that_knows_its_job(start, released):
    scheduler = await start(carry=[request_id])

    @scheduler.task
    def work() -> tuple[int, str, str]:
        aiopq.current_job().progress(1, 2)
        released.wait(PATIENCE)
        return threading.get_ident(), aiopq.current_job().id, request_id.get()

    async def shows_progress():
        return (await job.status()).progress == aiopq.Progress(1, 2)

    request_id.set("r1")
    job = await work.submit()
    await until(shows_progress)
    released.set()
    thread, *seen = await job
    assert thread != threading.get_ident()
    assert seen == [job.id, "r1"]


async def test_threads_take_nothing_from_the_limiter_of_the_host(start):
    scheduler = await start(workers=50)
    all_there = threading.Barrier(51, timeout=PATIENCE)

    @scheduler.task
    def meet() -> None:
        all_there.wait()

    jobs = await meet.submit_many([()] * 50)
    await until(lambda: all_there.n_waiting == 50)
    assert anyio.to_thread.current_default_thread_limiter().borrowed_tokens == 0
    await anyio.to_thread.run_sync(all_there.wait)
    await results(jobs)


@pytest.mark.parametrize("misdeed", [sys.exit, lambda: next(iter([]))], ids=["exit", "next"])
async def test_whatever_a_thread_raises_is_a_failure(scheduler, misdeed):
    @scheduler.task
    def work() -> None:
        misdeed()

    assert (await failure_of(await work.submit())).reason == "failed"


async def test_a_thread_that_timed_out_keeps_its_slot_and_is_retried_once_it_ends(start, released):
    scheduler = await start(workers=1)
    attempts = []

    @scheduler.task(timeout=0.2, retry=aiopq.Retry(base=0))
    def slow() -> int:
        attempts.append(aiopq.current_job().attempt)
        released.wait(PATIENCE)
        return attempts[-1]

    job, behind = await slow.submit(), await echo_task(scheduler).submit()
    with pytest.raises(TimeoutError):
        await behind.result(timeout=0.3)
    assert attempts == [1]
    released.set()
    assert await results([job, behind]) == [2, 0]


@pytest.mark.parametrize("end", ["timeout", "cancel"])
async def test_the_end_of_a_job_is_known_before_its_thread_ends(start, released, end):
    scheduler = await start(workers=1)
    began = threading.Event()

    @scheduler.task(timeout=0.02 if end == "timeout" else None)
    def slow() -> str:
        began.set()
        released.wait(PATIENCE)
        return "too late"

    job, behind = await slow.submit(), await echo_task(scheduler).submit()
    await until(began.is_set)
    if end == "cancel":
        await job.cancel()
    final = await reaches(job, "dead" if end == "timeout" else "cancelled")
    assert await state_of(behind) == "queued"
    released.set()
    await results([behind])
    assert await state_of(job) == final.state


async def test_join_does_not_wait_for_the_thread_of_a_finished_job(scheduler, released):
    @scheduler.task(timeout=0.01)
    def slow() -> None:
        released.wait(2 * PATIENCE)

    await failure_of(await slow.submit())
    holder = Holder(scheduler)
    await holder.occupy()
    asyncio.get_running_loop().call_later(0.02, holder.release)
    await results([scheduler.join()])
    released.set()


async def test_a_thread_can_await_children_on_one_worker(start):
    scheduler = await start(workers=1, capacity=1)

    @scheduler.task
    def child() -> str | None:
        return aiopq.current_job().tenant

    @scheduler.task
    def parent() -> list[str | None]:
        return [job.result_sync(PATIENCE) for job in child.submit_many_sync([()] * 3)]

    assert await results([await parent.options(tenant="acme").submit()]) == [["acme"] * 3]


async def test_an_async_function_behind_a_plain_decorator_runs_and_can_be_interrupted(scheduler):
    holder = Holder(scheduler)

    @scheduler.task(name="wrapped")
    @functools.wraps(holder.task.__wrapped__)
    def wrapper(*args):
        return holder.task(*args)

    holder.release("quick")
    assert await results([await wrapper.submit("quick")]) == ["quick"]
    job = await wrapper.submit("slow")
    await until(lambda: holder.running)
    await job.cancel()
    await until(lambda: holder.interrupted == ["slow"])


async def test_a_timeout_interrupts_the_middleware_around_a_thread(scheduler):
    @scheduler.middleware
    async def hang_once(job, call_next):
        if job.attempt == 1:
            await asyncio.Event().wait()
        return await call_next()

    @scheduler.task(timeout=0.2, retry=aiopq.Retry(base=0))
    def work() -> int:
        return aiopq.current_job().attempt

    assert await results([await work.submit()]) == [2]
