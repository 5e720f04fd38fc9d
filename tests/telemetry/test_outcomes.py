"""However an attempt ends, its span ends once, and span and metric name the same error."""

import asyncio
import sys
import threading
from contextlib import suppress

import anyio
import pytest
from opentelemetry.trace import StatusCode

import aiopq

pytestmark = pytest.mark.both_loops

CANCELLED = "asyncio.exceptions.CancelledError"


@pytest.fixture
def assert_outcome(spans, metrics):
    def assert_outcome(error, name="process job", metric="messaging.process.duration"):
        [span] = [span for span in spans.ended if span.name == name]
        assert span.attributes.get("error.type") == error
        assert span.status.status_code == (StatusCode.ERROR if error else StatusCode.UNSET)
        if metric:
            points = [
                (point.attributes.get("error.type"), point.count)
                for point in metrics.points(metric)
                if point.attributes["messaging.destination.name"] == name.split()[1]
            ]
            assert points == [(error, 1)]

    return assert_outcome


async def succeed():
    await asyncio.sleep(0)


async def give_up():
    raise aiopq.Fail("no use")


async def leave():
    sys.exit()


async def hang():
    await asyncio.Event().wait()


async def fail_in_a_task_group():
    async with anyio.create_task_group() as group:
        group.start_soon(hang)
        group.start_soon(give_up)


def fail_in_a_thread():
    raise KeyError


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (succeed, None),
        (give_up, "aiopq.jobs.retry.Fail"),
        (leave, "SystemExit"),
        (fail_in_a_task_group, "ExceptionGroup"),
        (fail_in_a_thread, "KeyError"),
    ],
)
async def test_an_attempt_that_ends_by_itself(observed, assert_outcome, function, error):
    async with observed() as scheduler:
        await scheduler.task(function, name="job").submit()
    assert_outcome(error)


async def test_a_timeout(observed, assert_outcome):
    async with observed() as scheduler:
        await scheduler.task(hang, name="job", timeout=0.005).submit()
    assert_outcome("TimeoutError")


@pytest.mark.parametrize("by", ["cancel", "stop", "cancel scope"])
async def test_an_interrupted_attempt(observed, assert_outcome, by):
    scheduler, begun = observed(grace=0), asyncio.Event()

    @scheduler.task(name="job")
    async def long():
        begun.set()
        await hang()

    with anyio.CancelScope() as scope:
        async with scheduler:
            job = await long.submit()
            await begun.wait()
            if by == "cancel scope":
                scope.cancel()
            else:
                await (job.cancel() if by == "cancel" else scheduler.stop())
    assert_outcome(CANCELLED)


async def test_a_thread_works_inside_its_span_even_past_its_timeout(
    observed, spans, assert_outcome
):
    scheduler, release = observed(), threading.Event()

    @scheduler.task(name="job", timeout=0.005)
    def slow():
        release.wait(10)
        with spans.start("query"):
            pass

    async with scheduler:
        with pytest.raises(aiopq.JobFailed):
            await (await slow.submit())
        release.set()
    assert_outcome("TimeoutError")
    attempt = ("process job", ["dead_letter job", "query"])
    assert spans.traces() == [("send job", ["dispatch job", attempt])]


async def test_a_forced_stop_ends_the_span_of_a_job_that_will_not_end(observed, assert_outcome):
    scheduler, begun, release = observed(), asyncio.Future(), asyncio.Event()

    @scheduler.task(name="job")
    async def stubborn():
        begun.set_result(asyncio.current_task())
        while not release.is_set():
            with suppress(asyncio.CancelledError):
                await release.wait()

    await scheduler.start()
    await stubborn.submit()
    attempt = await begun
    await scheduler.stop(grace=0)
    release.set()
    await attempt
    assert_outcome("shutdown", metric=None)


async def test_a_hook_that_the_stop_cuts_short(observed, assert_outcome):
    async with observed(hook_grace=0.005) as scheduler:

        @scheduler.on_dead
        async def slow(letter):
            await hang()

        await scheduler.tasks["fail"].submit()
    assert_outcome(CANCELLED, "hook slow", metric=None)


@pytest.mark.parametrize(("wait", "error"), [(0, "aiopq.errors.QueueFull"), (None, CANCELLED)])
async def test_a_submit_that_is_refused_or_given_up(observed, assert_outcome, wait, error):
    scheduler = observed(capacity=1, workers=0)
    async with scheduler.testing():
        await scheduler.tasks["fail"].submit()
        with suppress(aiopq.QueueFull), anyio.move_on_after(0.005):
            await scheduler.tasks["work"].options(wait=wait).submit()
    assert_outcome(error, "send work", "messaging.client.operation.duration")
