"""Starting, joining, starting again, and health."""

import asyncio
import logging

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import aiopq
from tests.scheduler.probes import (
    Holder,
    echo_task,
    failing_task,
    failure_of,
    noting_task,
    results,
    state_of,
    until,
)


@pytest.mark.both_loops
async def test_leaving_a_script_waits_for_every_accepted_job_however_short_the_grace():
    scheduler = aiopq.Scheduler(workers=1, grace=0)
    note, starts = noting_task(scheduler)
    limited = scheduler.task(note.__wrapped__, name="limited")
    limited.limit(aiopq.Limit("slow", rate=1, per=0.02))

    @scheduler.every(3600)
    async def hourly():
        starts.append("tick")

    @scheduler.task(retry=aiopq.Retry(base=0.02))
    async def flaky():
        await note.options(delay=0.01).submit(f"child {1 // (aiopq.current_job().attempt - 1)}")

    async with scheduler:
        delayed = await note.options(delay=0.05).submit("delayed")
        await note.options(after=delayed).submit("blocked")
        await limited.submit_many([("limited",)] * 2)
        await flaky.submit()
    assert sorted(starts) == ["blocked", "child 1", "delayed", "limited", "limited"]


async def test_leaving_a_script_on_an_exception_just_stops():
    with pytest.raises(ZeroDivisionError):
        async with aiopq.Scheduler() as scheduler:
            job = await echo_task(scheduler).options(delay=3600).submit()
            raise ZeroDivisionError
    assert (await failure_of(job)).reason == "shutdown"


@pytest.mark.stores_only
async def test_leaving_a_script_leaves_the_jobs_in_the_store(make_scheduler):
    scheduler = make_scheduler()
    async with scheduler:
        job = await echo_task(scheduler).options(delay=3600).submit()
    async with scheduler:
        assert await state_of(job) == "scheduled"


@pytest.mark.representative
async def test_join_returns_to_all_who_wait_once_nothing_is_unfinished(scheduler):
    await results([scheduler.join()])
    echo = echo_task(scheduler)
    last = await echo.options(after=await echo.options(delay=0.03).submit()).submit()
    await results([asyncio.gather(*(scheduler.join() for _ in range(3)))])
    assert await state_of(last) == "done"


@pytest.mark.parametrize("waiting", [{}, {"delay": 3600}], ids=["queued", "delayed"])
async def test_join_says_why_the_rest_can_never_run(waiting):
    scheduler = aiopq.Scheduler(lanes={"idle": 0})
    echo = echo_task(scheduler).options(**waiting)
    with pytest.raises(aiopq.Deadlock, match="'idle' has no workers"):
        async with scheduler:
            await scheduler.pause("default")
            job = await echo.submit()
            with pytest.raises(aiopq.Deadlock, match="'default' is paused; resume"):
                await scheduler.join()
            await job.cancel()
            job = await echo.options(lane="idle").submit()
    assert (await failure_of(job)).reason == "shutdown"


async def test_a_pause_ends_a_join_that_is_under_way():
    scheduler = aiopq.Scheduler(workers=1)
    holder = Holder(scheduler)
    async with scheduler.lifespan():
        await holder.task.submit_many([(), ()])
        join = asyncio.ensure_future(scheduler.join())
        await until(lambda: holder.running)
        await scheduler.pause()
        holder.release()
        with pytest.raises(aiopq.Deadlock, match="paused"):
            await results([join])


async def test_a_submit_is_refused_before_the_start_and_after_the_stop(make_scheduler):
    scheduler = make_scheduler()
    echo = echo_task(scheduler)
    for _ in range(2):
        with pytest.raises(aiopq.NotRunning, match=r"lifespan=scheduler\.lifespan.*async with"):
            await echo.submit()
        with pytest.raises(aiopq.NotRunning):
            echo.submit_sync()
        assert await scheduler.stop() == []
        async with scheduler:
            assert await (await echo.submit(1)) == 1


async def test_a_running_scheduler_cannot_be_started_or_changed(scheduler):
    with pytest.raises(aiopq.AlreadyRunning):
        await scheduler.start()
    for change in scheduler.configure, scheduler.__enter__:
        with pytest.raises(aiopq.AlreadyRunning, match="needs a stopped scheduler"):
            change()
    assert await (await echo_task(scheduler).submit(1)) == 1


@pytest.mark.representative
def test_one_scheduler_serves_one_test_client_after_another(make_scheduler):
    scheduler = make_scheduler(capacity=1)
    app = FastAPI(lifespan=scheduler.lifespan)
    echo = echo_task(scheduler, timeout=60).limit(aiopq.Limit("one", concurrency=1))

    @scheduler.task
    def double(n: int) -> int:
        return 2 * n

    @app.post("/async")
    async def submit(n: int) -> aiopq.Status:
        job = await echo.options(delay=0.01).submit(n)
        await job
        return await job.status()

    @app.post("/sync")
    def submit_sync(n: int) -> int:
        return double.submit_sync(n).result_sync()

    @app.get("/jobs/{job_id}")
    async def status(job_id: str):
        return await scheduler.status(job_id)

    seen = []
    for use_uvloop in False, True, False:
        with TestClient(app, backend_options={"use_uvloop": use_uvloop}) as client:
            seen.append(client.post("/async?n=1").json())
            assert (seen[-1]["state"], seen[-1]["task"]) == ("done", "echo")
            assert client.get(f"/jobs/{seen[0]['id']}").json()["state"] == "done"
            assert client.post("/sync?n=4").json() == 8


def test_a_loop_that_ends_without_a_stop_accounts_for_its_jobs_and_allows_a_new_start():
    scheduler = aiopq.Scheduler()
    holder = Holder(scheduler)

    async def forget_to_stop(label):
        await scheduler.start()
        return await holder.occupy(label)

    for label in "first", "second":
        job = asyncio.run(forget_to_stop(label))
        with pytest.raises(aiopq.JobFailed, match="shutdown"):
            job.result_sync()


async def test_health_follows_the_start_and_the_stop(make_scheduler):
    scheduler = make_scheduler()
    assert not scheduler.health()
    async with scheduler:
        assert scheduler.health() == aiopq.Health(ok=True, running=True, restarts=0, problems=())
        await failure_of(await failing_task(scheduler).submit())
        assert await asyncio.to_thread(scheduler.health)
    assert scheduler.health().problems == ("the scheduler is not running",)


async def test_a_loop_that_fails_is_restarted_and_health_says_so():
    def fail_once(record):
        logger.removeFilter(fail_once)
        raise OSError("the log's disk is full")

    logger = logging.getLogger("aiopq")
    async with aiopq.Scheduler() as scheduler:
        echo = echo_task(scheduler).options(delay=3600)
        first = await echo.submit()
        second = await echo.options(after=first).submit()
        logger.addFilter(fail_once)
        await first.cancel()  # The scheduler's own loop logs the death of the second.
        await failure_of(second)

        assert await results([await echo.options(delay=0.01).submit(1)]) == [1]
        health = scheduler.health()
        assert (health.ok, health.running, health.restarts) == (False, True, 1)
        assert "disk is full" in health.problems[0]


@pytest.mark.parametrize(
    ("workers", "url", "warning"),
    [(0, "", "no job can ever run"), (1, "sqlite:///jobs.db", "AIOPQ_URL"), (1, "memory://", "")],
)
async def test_a_server_in_memory_warns_if_it_seems_meant_for_a_store(
    workers, url, warning, monkeypatch, caplog
):
    monkeypatch.setenv("AIOPQ_URL", url)
    async with aiopq.Scheduler(workers=workers).lifespan(None):
        assert len(caplog.messages) == bool(warning)
        assert warning in caplog.text
