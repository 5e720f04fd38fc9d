import asyncio

import pytest

import aiopq
from tests.scheduler.probes import Holder, echo_task, results, state_of, until


@pytest.mark.representative
async def test_a_lane_runs_as_many_jobs_as_it_has_slots(start):
    scheduler = await start(workers=3)
    running = most = 0
    full = asyncio.Event()

    @scheduler.task
    async def work() -> None:
        nonlocal running, most
        running += 1
        most = max(most, running)
        if running == 3:
            full.set()
        await full.wait()
        await asyncio.sleep(0.001)
        running -= 1

    await results(await work.submit_many([()] * 40))
    assert most == 3


@pytest.mark.representative
async def test_a_busy_and_full_lane_does_not_hold_up_another(start):
    scheduler = await start(workers=1, capacity=1, lanes={"express": 1})
    echo, quick = echo_task(scheduler), echo_task(scheduler, "quick", lane="express")
    await Holder(scheduler).occupy()
    stuck = await echo.submit()
    jobs = [await quick.submit(1), await echo.options(lane="express").submit(2)]
    assert await results(jobs) == [1, 2]
    assert await state_of(stuck) == "queued"


async def test_a_scheduler_without_workers_only_submits(start):
    scheduler = await start(workers=0, lanes={"side": 1})
    echo = echo_task(scheduler)
    job = await echo.submit()
    await results([await echo.options(lane="side").submit()])
    assert await state_of(job) == "queued"


@pytest.mark.representative
async def test_a_paused_lane_finishes_what_runs_and_starts_nothing(start):
    scheduler = await start(lanes={"side": 1})
    echo, holder = echo_task(scheduler), Holder(scheduler)
    running = await holder.occupy()
    await scheduler.pause(lane="default")
    waiting = await echo.submit(1)
    holder.release()
    await results([running, await echo.options(lane="side").submit()])
    stats = await scheduler.stats()
    assert (stats["default"].paused, stats["side"].paused) == (True, False)
    assert await state_of(waiting) == "queued"

    await scheduler.resume(lane="default")
    assert await results([waiting]) == [1]


async def test_pause_and_resume_without_a_name_mean_every_lane(start):
    scheduler = await start(lanes={"side": 1})
    holder = Holder(scheduler)
    await scheduler.pause()
    await scheduler.pause()
    jobs = [await holder.task.options(lane=lane).submit(lane) for lane in ("default", "side")]
    with pytest.raises(TimeoutError):
        await jobs[0].result(timeout=0.03)
    assert holder.starts == []
    await scheduler.resume()
    await until(lambda: len(holder.running) == 2)


async def test_a_child_runs_in_the_lane_of_its_own_task(start):
    scheduler = await start(lanes={"side": 1})

    @scheduler.task
    async def child() -> str:
        return aiopq.current_job().lane

    @scheduler.task(lane="side")
    async def parent() -> str:
        return await (await child.submit())

    assert await results([await parent.submit()]) == ["default"]
