"""Workers that are killed, frozen or slow."""

import asyncio
import os
import signal
from contextlib import nullcontext

import pytest

import aiopq
from tests.backends.contents import write_lock
from tests.backends.deployment import LEASE, eventually, exit_code, letter_of, outcomes
from tests.rig.redis_servers import wait_until
from tests.scheduler.probes import state_of

pytestmark = pytest.mark.stores_only


@pytest.fixture
def app_options():
    return {"lease": LEASE}


@pytest.fixture
def freeze(backend, database):
    """Stops a process, but not inside a write to SQLite, which would lock all others out."""

    def freeze(process):
        with write_lock(database) if backend == "sqlite" else nullcontext():
            os.kill(process.pid, signal.SIGSTOP)

    return freeze


def keep_a_worker_running(app):
    async def supervise():
        while True:
            await exit_code(app.launch())

    app.callback(asyncio.create_task(supervise()).cancel)


def thaw(process):
    os.kill(process.pid, signal.SIGCONT)


@pytest.mark.representative
async def test_jobs_outlive_their_worker_and_the_worker_that_recovers_them(app):
    web, first = await app.client(), await app.worker()
    jobs = await web.hold.submit_many([(label,) for label in "abc"])
    await app.started(*"abc")
    second = await app.worker()
    first.kill()
    await app.started(*"abc", times=2)
    third = await app.worker()
    app.journal.release(third.pid)
    second.kill()
    assert await outcomes(*jobs) == [third.pid] * 3
    assert [(await job.status()).attempt for job in jobs] == [1, 1, 1]


async def test_a_recovered_job_keeps_its_priority(app):
    web, worker = await app.client(), await app.worker(workers=1)
    await web.hold.options(priority=aiopq.HIGH).submit("urgent")
    await app.started("urgent")
    worker.kill()
    await web.note.submit_many([("bulk", 0.02)] * 1000)
    await app.worker(workers=1)
    await app.started("urgent", times=2)
    assert len(app.journal.labels("start")) < 500


async def test_a_job_that_kills_its_process_is_quarantined_and_its_neighbours_finish(app):
    web, labels = await app.client(), [str(n) for n in range(20)]
    healthy = await web.note.submit_many([(label, 0.02) for label in labels[:10]])
    poison = await web.crash.submit()
    healthy += await web.note.submit_many([(label, 0.02) for label in labels[10:]])
    keep_a_worker_running(app)
    assert (await letter_of(poison)).reason == "crashed"
    assert await outcomes(*healthy) == labels
    assert len(app.journal.labels("crash")) <= 4


async def test_a_job_that_has_run_without_a_crash_is_cleared_of_the_earlier_ones(app):
    web = await app.client()
    job = await web.follow.submit([*["crash"] * 3, "fail", "crash", "finish"])
    keep_a_worker_running(app)
    assert await outcomes(job) == ["finish"]


async def test_long_and_delayed_jobs_outlast_many_leases_and_run_once(app):
    for _ in range(2):
        await app.worker()
    web = await app.client()
    long = await web.note.submit("long", 10 * LEASE)
    delayed = await web.note.options(delay=10 * LEASE).submit("delayed")
    await outcomes(long, delayed)
    assert app.journal.labels("start") == ["long", "delayed"]


def add_verdict(tasks):
    """A task whose first run blocks the loop, and so has its outcome before any renewal."""

    @tasks.scheduler.task(name="verdict")
    async def verdict(label: str) -> int:
        tasks.journal.write("start", label)
        is_first = tasks.journal.labels("start").count(label) == 1
        if is_first:
            wait_until(lambda: tasks.journal.labels("thawed"), "the test")
        else:
            await tasks.journal.released(label)
        if is_first and label == "failure":
            raise ValueError("too late")
        return os.getpid()

    tasks.verdict = verdict
    tasks.scheduler.on_dead(lambda letter: tasks.journal.write("hook", letter.id))


@pytest.mark.parametrize("label", ["result", "failure"])
async def test_the_outcome_of_a_worker_that_slept_past_its_lease_is_refused(app, freeze, label):
    web, sleeper = await app.client(add_verdict), await app.worker(add_verdict)
    job = await web.verdict.submit(label)
    await app.started(label)
    freeze(sleeper)
    heir = await app.worker(add_verdict)
    await app.started(label, times=2)
    app.journal.write("thawed")
    thaw(sleeper)
    sleeper.terminate()  # It delivers its outcome before it exits.
    assert await exit_code(sleeper) == 0
    assert await state_of(job) == "running"
    app.journal.release(label)
    assert await outcomes(job) == [heir.pid]
    assert app.journal.labels("hook") == []


async def test_a_worker_whose_renewal_is_refused_cancels_its_attempt(app, freeze):
    web, sleeper = await app.client(), await app.worker()
    job = await web.hold.submit("a")
    await app.started("a")
    freeze(sleeper)
    heir = await app.worker()
    await app.started("a", times=2)
    thaw(sleeper)
    await eventually(lambda: app.journal.labels("interrupted", sleeper))
    app.journal.release("a")
    assert await outcomes(job) == [heir.pid]


async def test_a_lapsed_lease_holds_as_long_as_nobody_reclaims_the_job(app, freeze):
    web, worker = await app.client(), await app.worker()
    job = await web.hold.submit("a")
    await app.started("a")
    freeze(worker)
    await asyncio.sleep(2 * LEASE)
    thaw(worker)
    await outcomes(await web.echo.submit("it is awake"))
    app.journal.release("a")
    assert await outcomes(job) == [worker.pid]
    assert app.journal.labels("start") == ["a"]


async def test_a_crash_frees_the_limit_and_the_key_of_a_job(app):
    web, worker = await app.client(), await app.worker()
    held, parked = await web.alone.options(key="k").submit("a"), await web.alone.submit("b")
    await app.started("a")
    worker.kill()
    await held.cancel()  # Its worker will never say that the attempt has ended.
    heir = await app.worker()
    app.journal.release(heir.pid)
    again = await web.alone.options(key="k").submit("c")
    assert await outcomes(parked, again) == [heir.pid] * 2
    assert app.journal.labels("start") == ["a", "b", "c"]


async def test_a_recovered_job_does_not_wait_for_its_own_permit(app):
    web, worker = await app.client(), await app.worker()
    jobs = [await web.alone.submit(label) for label in "ab"]
    await app.started("a")
    worker.kill()
    heir = await app.worker()
    app.journal.release(heir.pid)
    assert await outcomes(*jobs) == [heir.pid] * 2
