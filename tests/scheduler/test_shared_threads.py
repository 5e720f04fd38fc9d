"""Plain jobs share threads, and none of them can tell."""

import asyncio
import gc
import subprocess
import sys
import threading
import time
import weakref
from contextvars import ContextVar

import anyio
import pytest

import aiopq
from tests.scheduler.probes import PATIENCE, failure_of, results, until

pytestmark = pytest.mark.both_loops

note = ContextVar("note", default=None)


async def test_every_slot_can_block_while_quick_jobs_pass():
    async with aiopq.Scheduler(workers=41) as scheduler:
        quick = scheduler.task(lambda n: n, name="quick")
        all_there = threading.Barrier(41, timeout=PATIENCE)
        meet = scheduler.task(all_there.wait, name="meet")
        for _ in range(3):  # With new threads, then with idle ones
            blocked, passing = [], []
            for n in range(40):
                blocked.append(await meet.submit())
                passing += await quick.submit_many([(n,)] * 5)
            assert await results(passing) == [n for n in range(40) for _ in range(5)]
            await results([*blocked, await meet.submit()])


async def test_a_job_reaches_its_loop_through_anyio_and_leaves_no_context_behind():
    async def whereabouts():
        return asyncio.get_running_loop(), note.get()

    def work(n):
        found = note.get()
        note.set(n)
        return found, anyio.from_thread.run(whereabouts)

    async with aiopq.Scheduler(workers=1) as scheduler:
        jobs = await scheduler.task(work).submit_many([(n,) for n in range(10)])
    assert await results(jobs) == [(None, (asyncio.get_running_loop(), n)) for n in range(10)]


async def test_a_cancel_scope_of_a_middleware_reaches_that_job_and_no_other():
    scheduler, scopes = aiopq.Scheduler(workers=1), []

    @scheduler.middleware
    async def scoped(job, call_next):
        with anyio.CancelScope() as scope:
            scopes.append(scope)
            return await call_next()
        return "cancelled"

    @scheduler.task
    def work(cancel):
        if cancel:
            anyio.from_thread.run_sync(scopes[-1].cancel)
        for _ in range(PATIENCE * 1000 if cancel else 1):
            anyio.from_thread.check_cancelled()
            time.sleep(0.001)
        return "finished"

    async with scheduler:
        jobs = await work.submit_many([(False,), (True,), (False,)])
    assert await results(jobs) == ["finished", "cancelled", "finished"]


@pytest.mark.parametrize("begun", [True, False])
async def test_a_cancelled_attempt_leaves_no_thread_at_work(begun):
    scheduler, events, release = aiopq.Scheduler(), [], threading.Event()

    @scheduler.middleware
    async def impatient(job, call_next):
        call = asyncio.ensure_future(call_next())
        await (until(lambda: events) if begun else asyncio.sleep(0))
        for _ in range(3):
            call.cancel()
            await asyncio.wait([call], timeout=0.005)
        events.append("given up" if call.done() else "still waiting")
        release.set()
        await asyncio.wait([call])
        return call.cancelled()

    @scheduler.task
    def work():
        events.append("begun")
        release.wait(PATIENCE)

    async with scheduler:
        assert await results([await work.submit()]) == [True]
    assert events == (["begun", "still waiting"] if begun else ["given up"])


async def test_a_job_fails_if_the_system_has_no_thread_for_it(monkeypatch):
    async def refuse(*args, **kwargs):
        raise RuntimeError("can't start new thread")

    async with aiopq.Scheduler() as scheduler:
        work = scheduler.task(lambda: "done", name="work")
        with monkeypatch.context() as patch:
            patch.setattr(anyio.to_thread, "run_sync", refuse)
            for job in await work.submit_many([()] * 3):
                assert "can't start new thread" in (await failure_of(job)).letter.error
        assert await results([await work.submit()]) == ["done"]


async def test_threads_hold_no_job_and_retire_when_idle_or_stopped():
    outside = asyncio.all_tasks()
    async with aiopq.Scheduler(keep=0) as scheduler:
        await asyncio.sleep(0)
        idle = len(asyncio.all_tasks())
        work = scheduler.task(lambda payload: None, name="work")

        @scheduler.middleware
        async def remember(job, call_next):
            note.set(job.args)
            return await call_next()

        payload = weakref.ref(given := threading.Event())
        await results([await work.submit(given)])
        del given
        await until(lambda: gc.collect() >= 0 and payload() is None)
        assert len(asyncio.all_tasks()) > idle
        await until(lambda: len(asyncio.all_tasks()) == idle)
        await results([await work.submit(None)])
    assert asyncio.all_tasks() == outside


async def test_a_loop_can_end_without_a_stop():
    script = """if True:
        import asyncio, aiopq
        scheduler = aiopq.Scheduler()
        work = scheduler.task(lambda: "done", name="work")

        async def main():
            await scheduler.start()
            print(await (await work.submit()))

        asyncio.run(main())
        """
    command = [sys.executable, "-X", "dev", "-c", script]
    run = await asyncio.to_thread(subprocess.run, command, capture_output=True, timeout=PATIENCE)
    assert (run.stdout, run.stderr) == (b"done\n", b"")
