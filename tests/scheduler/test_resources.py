import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest

import aiopq
from tests.scheduler.probes import echo_task, results, until


def logged_resource(scheduler, name, log):
    @asynccontextmanager
    async def factory():
        log.append(f"open {name}")
        try:
            yield name
        finally:
            log.append(f"close {name}")

    return scheduler.resource(factory)


async def test_resources_open_before_the_workers_and_close_after_jobs_and_hooks(make_scheduler):
    scheduler, log = make_scheduler(), []
    first, second = (logged_resource(scheduler, name, log) for name in "ab")

    @scheduler.task
    async def work() -> None:
        log.append("start")
        await asyncio.sleep(0.02)
        log.append(f"job with {first.get()}")
        raise ValueError

    @scheduler.on_dead
    async def save(letter):
        await asyncio.sleep(0.02)
        log.append(f"hook with {second.get()}")

    for _ in range(2):
        async with scheduler.lifespan():
            await work.submit()
            await until(lambda: "start" in log)
        assert log == [
            *("open a", "open b"),
            *("start", "job with a", "hook with b"),
            *("close b", "close a"),
        ]
        log.clear()
        with pytest.raises(aiopq.NotRunning, match="override"):
            first.get()


async def test_a_resource_that_fails_to_open_fails_the_start_and_closes_the_others(make_scheduler):
    scheduler, log = make_scheduler(), []
    logged_resource(scheduler, "a", log)
    errors = [ConnectionError("no database")]

    @scheduler.resource
    @asynccontextmanager
    async def database():
        if errors:
            raise errors.pop()
        yield

    with pytest.raises(ConnectionError, match="no database"):
        await scheduler.start()
    assert log == ["open a", "close a"]
    async with scheduler:
        assert await (await echo_task(scheduler).submit(1)) == 1


async def test_a_cancelled_start_closes_what_it_had_opened():
    scheduler, log = aiopq.Scheduler(), []
    logged_resource(scheduler, "a", log)

    @scheduler.resource
    @asynccontextmanager
    async def slow():
        yield await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(scheduler.start(), 0.01)
    assert log == ["open a", "close a"]
    assert not scheduler.health().running


async def test_a_resource_that_fails_to_close_fails_the_stop_and_closes_the_others():
    scheduler, log = aiopq.Scheduler(), []
    logged_resource(scheduler, "a", log)

    @scheduler.resource
    @asynccontextmanager
    async def brittle():
        yield
        raise OSError("cannot flush")

    await scheduler.start()
    with pytest.raises(OSError, match="cannot flush"):
        await scheduler.stop()
    assert log == ["open a", "close a"]


async def test_a_task_group_can_be_a_resource_whichever_tasks_start_and_stop():
    scheduler, done = aiopq.Scheduler(), []
    group = scheduler.resource(anyio.create_task_group)

    async def note():
        await anyio.sleep(0.01)
        done.append(True)

    await asyncio.create_task(scheduler.start())
    group.get().start_soon(note)
    await asyncio.create_task(scheduler.stop())
    assert done


async def test_an_override_stands_in_and_the_real_one_stays_closed():
    scheduler, log = aiopq.Scheduler(), []
    resource = logged_resource(scheduler, "real", log)

    @scheduler.task
    async def use():
        return resource.get()

    with resource.override("fake"):
        assert await use() == "fake"
        async with scheduler:
            assert await results([await use.submit()]) == ["fake"]
    assert log == []

    async with scheduler:
        with resource.override("for a while"):
            assert resource.get() == "for a while"
        assert await results([await use.submit()]) == ["real"]


async def test_an_async_generator_is_a_resource():
    scheduler, closed = aiopq.Scheduler(), []

    async def connect(name="plain"):
        yield name
        closed.append(name)

    resources = scheduler.resource(connect), scheduler.resource(lambda: connect("wrapped"))
    async with scheduler:
        assert [resource.get() for resource in resources] == ["plain", "wrapped"]
    assert closed == ["wrapped", "plain"]


@pytest.mark.parametrize("factory", [dict, lambda: (yield), lambda: asyncio.sleep(0)])
async def test_a_factory_that_makes_something_else_is_named_at_the_start(factory):
    scheduler = aiopq.Scheduler()
    scheduler.resource(factory)
    with pytest.raises(TypeError, match=f"{factory.__name__}.* an async def that yields"):
        await scheduler.start()
