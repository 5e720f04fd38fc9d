"""Is checked by mypy, and never run. Each `type: ignore` marks an error that mypy must find."""

import io
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any, assert_type

import aiopq

scheduler = aiopq.Scheduler(workers=4, policy=aiopq.Frontier(3), retry=3)
aiopq.Scheduler(wrokers=4)  # type: ignore[call-arg]


@scheduler.task
async def fetch(url: str, *, tries: int = 1) -> bytes:
    return url.encode() * tries


@scheduler.task
def count(text: str) -> int:
    return len(text)


@scheduler.task(retry=aiopq.Retry(attempts=2), timeout=timedelta(seconds=1))
async def rank(priority: str, key: float, self: bool) -> list[str]:
    return [priority]


@scheduler.task(run_in="process")
def halve(number: int) -> float:
    return number / 2


@scheduler.cron("@daily", tz="Europe/Berlin")
async def report() -> str:
    return "fine"


@scheduler.every(30, priority=aiopq.LOW)
def sweep() -> bool:
    return True


scheduler.task(retry="often")  # type: ignore[call-overload]


async def a_job_has_the_result_type_of_its_task() -> None:
    job = await fetch.submit("url", tries=2)
    assert_type(job, aiopq.Job[bytes])
    assert_type(await job, bytes)
    assert_type(await job.result(timeout=1), bytes)
    assert_type(await (await count.submit("text")), int)
    assert_type(await (await rank.submit(priority="a", key=1, self=True)), list[str])
    assert_type(await (await halve.submit(1)), float)
    assert_type(await (await report.submit()), str)
    assert_type(await (await sweep.submit()), bool)
    assert_type(await count.submit_many([("a",)]), list[aiopq.Job[int]])
    assert_type(count.submit_sync("text").result_sync(), int)


async def wrong_arguments_are_errors() -> None:
    await fetch.submit(1)  # type: ignore[arg-type]
    await fetch.submit()  # type: ignore[call-arg]
    await fetch.submit("url", priority=1)  # type: ignore[call-arg]
    await count.submit(b"text")  # type: ignore[arg-type]
    await rank.submit(priority=1, key=1, self=True)  # type: ignore[arg-type]
    await halve.submit("1")  # type: ignore[arg-type]
    await report.submit(1)  # type: ignore[call-arg]
    count.submit_sync(1)  # type: ignore[arg-type]


async def options_and_limits_keep_the_types() -> None:
    urgent = fetch.options(priority=aiopq.HIGH).options(after=[await count.submit("text")])
    assert_type(await (await urgent.submit("url")), bytes)
    assert_type(await count.limit(aiopq.Limit("cpu", concurrency=1)).submit("a"), aiopq.Job[int])
    await urgent.submit(1)  # type: ignore[arg-type]
    fetch.options(priority="high")  # type: ignore[arg-type]
    fetch.options(dealy=1)  # type: ignore[call-arg]


async def calling_a_task_is_calling_its_function() -> None:
    assert_type(await fetch("url"), bytes)
    assert_type(count("text"), int)
    count(1)  # type: ignore[arg-type]


@asynccontextmanager
async def open_log() -> AsyncIterator[io.StringIO]:
    yield io.StringIO()


log = scheduler.resource(open_log)
assert_type(log.get(), io.StringIO)
log.override("text")  # type: ignore[arg-type]


async def yield_log() -> AsyncIterator[io.StringIO]:
    yield io.StringIO()


assert_type(scheduler.resource(yield_log).get(), io.StringIO)


@scheduler.on_dead
async def alert(letter: aiopq.DeadLetter) -> None: ...


@scheduler.middleware
async def wrap(job: aiopq.RunningJob, call_next: Callable[[], Awaitable[Any]]) -> Any:
    return await call_next()


scheduler.on_retry(alert)  # type: ignore[type-var]


async def the_building_blocks_know_their_items() -> None:
    queue, heap = aiopq.BoundedPriorityQueue[str](1, key=len), aiopq.DeadlineHeap[int]()
    assert_type(await queue.get(), str)
    assert_type([item async for item in queue], list[str])
    assert_type(await heap.get(), int)
    await queue.put(1)  # type: ignore[arg-type]
    heap.add("1")  # type: ignore[arg-type]
