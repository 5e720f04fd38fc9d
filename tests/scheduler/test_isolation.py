import asyncio
import logging
import signal
import subprocess
import sys
import time
from contextvars import ContextVar

import anyio
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import aiopq
from tests.scheduler.probes import AT_ONCE, Holder, echo_task, failure_of, paused, results

request_id = ContextVar("request_id", default="none")
user = ContextVar("user", default="none")


@pytest.mark.representative
@pytest.mark.both_loops
async def test_no_job_sees_the_values_or_the_trace_of_another_request(start):
    provider = TracerProvider()
    scheduler = await start(workers=1, carry=[request_id], tracer_provider=provider)

    @scheduler.task
    async def look() -> tuple[str, str, str]:
        trace_id = trace.get_current_span().get_span_context().trace_id
        seen = request_id.get(), user.get(), hex(trace_id)
        request_id.set("left behind")
        user.set("left behind")
        return seen

    async def request(n):
        if n % 3:
            request_id.set(f"request {n}")
        user.set(f"user {n}")
        with provider.get_tracer("web").start_as_current_span("request") as span:
            job = await look.submit()
        expected = request_id.get(), "none", hex(span.get_span_context().trace_id)
        request_id.set("changed since")
        assert await job == expected

    await asyncio.gather(*map(request, range(30)))


@pytest.mark.both_loops
async def test_each_attempt_has_its_own_task_and_a_copy_of_the_starting_context(start):
    user.set("at the start")
    scheduler = await start(workers=1, carry=[request_id])
    seen, tasks = [], set()

    @scheduler.task(retry=AT_ONCE)
    async def look() -> None:
        seen.append((user.get(), request_id.get()))
        tasks.add(asyncio.current_task())
        user.set("in an attempt")
        request_id.set("in an attempt")
        raise ValueError

    user.set("at the submit")
    request_id.set("carried")
    await failure_of(await look.submit())
    assert seen == [("at the start", "carried")] * 3
    assert len(tasks - {asyncio.current_task()}) == 3


async def test_a_plain_job_neither_runs_in_its_submitter_nor_sees_its_context():
    async with aiopq.Scheduler(workers=1) as scheduler:
        seen = []

        @scheduler.task
        async def look():
            seen.append(user.get())
            user.set("left behind")

        await asyncio.sleep(0)
        user.set("the submitter")
        await look.submit()
        await look.submit()
        assert seen == []
    assert seen == ["none", "none"]


async def await_cancelled_future():
    future = asyncio.Future()
    asyncio.get_running_loop().call_soon(future.cancel)
    await future


async def cancel_own_task():
    asyncio.current_task().cancel()
    await asyncio.sleep(0)


async def call_exit():
    sys.exit(3)


async def exit_later():
    await asyncio.sleep(0)
    sys.exit(3)


async def raise_generator_exit():
    raise GeneratorExit


async def raise_unprintable():
    class Unprintable(BaseException):
        def __str__(self):
            raise RuntimeError

    raise Unprintable


@pytest.mark.both_loops
@pytest.mark.parametrize(
    ("misdeed", "error"),
    [
        (await_cancelled_future, "CancelledError"),
        (cancel_own_task, "CancelledError"),
        (call_exit, "SystemExit: 3"),
        (exit_later, "SystemExit: 3"),
        (raise_generator_exit, "GeneratorExit"),
        (raise_unprintable, "Unprintable"),
    ],
)
async def test_whatever_a_task_raises_is_recorded_and_the_pool_keeps_its_size(
    start, misdeed, error
):
    scheduler = await start(workers=2)
    for job in await scheduler.task(misdeed).submit_many([()] * 3):
        failure = await failure_of(job)
        assert failure.reason == "failed"
        assert error in failure.letter.error

    holder = Holder(scheduler)
    await holder.occupy("a")
    await holder.occupy("b")
    assert (await (await holder.task.submit("c")).status()).state == "queued"


def test_a_keyboard_interrupt_goes_through():
    program = """if True:
        import asyncio, aiopq
        scheduler = aiopq.Scheduler()

        @scheduler.task
        async def interrupt():
            raise KeyboardInterrupt

        async def main():
            async with scheduler:
                await interrupt.submit()

        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print("interrupted")
    """
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=30)
    assert run.stdout.strip() == b"interrupted"


@pytest.mark.both_loops
async def test_a_backlog_that_never_suspends_leaves_the_host_its_turns(start):
    scheduler = await start(workers=5000)
    started = 0

    @scheduler.task
    async def spin() -> None:
        nonlocal started
        started += 1

    async with paused(scheduler):
        await spin.submit_many([()] * 3000)
    longest = 0
    while (before := started) < 3000:
        await asyncio.sleep(0)
        longest = max(longest, started - before)
    assert longest <= 1000


async def test_nothing_global_is_touched(start):
    def globals_now():
        loggers = logging.getLogger(), logging.getLogger("aiopq")
        return (
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
            asyncio.get_running_loop().get_task_factory(),
            asyncio.get_running_loop().get_exception_handler(),
            [(logger.level, list(logger.handlers)) for logger in loggers],
        )

    before = globals_now()
    await (await echo_task(await start()).submit())
    assert globals_now() == before


def test_an_idle_scheduler_in_memory_lets_the_loop_sleep():
    class CountingLoop(asyncio.SelectorEventLoop):
        looks_at_the_clock = 0

        def time(self):
            self.looks_at_the_clock += 1
            return time.monotonic()

    async def main():
        scheduler = aiopq.Scheduler()
        scheduler.every(3600)(asyncio.get_running_loop)
        async with scheduler.lifespan():
            await (await echo_task(scheduler).submit())
            await scheduler.tasks["echo"].options(delay=3600).submit()
            await asyncio.sleep(0.02)
            before = (loop := asyncio.get_running_loop()).looks_at_the_clock
            await asyncio.sleep(0.3)
            return loop.looks_at_the_clock - before

    with asyncio.Runner(loop_factory=CountingLoop) as runner:
        assert runner.run(main()) < 10


@pytest.mark.both_loops
async def test_a_cancelled_anyio_scope_around_a_submitter_leaves_its_job_alone(scheduler):
    holder = Holder(scheduler)
    with anyio.CancelScope() as scope:
        job = await holder.occupy()
        scope.cancel()
        await job
    assert scope.cancelled_caught
    holder.release()
    assert await results([job]) == ["held"]


@pytest.mark.both_loops
async def test_a_cancelled_anyio_task_group_still_stops_its_scheduler_in_full(make_scheduler):
    scheduler = make_scheduler(grace=0)
    holder = Holder(scheduler)

    async def serve(task_status):
        async with scheduler:
            task_status.started()
            await anyio.sleep_forever()

    async with anyio.create_task_group() as group:
        await group.start(serve)
        await holder.occupy()
        group.cancel_scope.cancel()
    assert holder.interrupted == ["held"]
    assert not scheduler.health().running


async def test_a_scope_that_a_job_leaks_does_not_reach_the_next_job(start):
    scheduler = await start(workers=1)

    @scheduler.task
    async def leak() -> None:
        anyio.CancelScope(deadline=anyio.current_time()).__enter__()

    @scheduler.task
    async def use_anyio() -> bool:
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.sleep, 0.01)
        with anyio.move_on_after(0) as scope:
            await anyio.sleep_forever()
        return scope.cancelled_caught

    assert await results([await leak.submit(), await use_anyio.submit()]) == [None, True]
