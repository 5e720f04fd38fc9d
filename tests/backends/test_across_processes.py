"""The test's process submits and steers. Other processes run the jobs."""

import asyncio
import time

import pytest
from opentelemetry.sdk.trace import TracerProvider

import aiopq
from tests.backends.deployment import eventually, exit_code, letter_of, outcomes
from tests.backends.tasks import request_id
from tests.scheduler.probes import state_of

pytestmark = pytest.mark.stores_only


@pytest.mark.representative
async def test_status_progress_and_result_reach_a_process_that_knows_only_the_id(app):
    worker, web, other = await app.worker(), await app.client(), await app.client()
    job = other.scheduler.job((await web.hold.options(tenant="acme").submit("a")).id)

    async def has_progress():
        return (await job.status()).progress == aiopq.Progress(1, 4)

    await eventually(has_progress)
    [listed] = await other.scheduler.jobs(state="running")
    assert (listed.id, listed.task, listed.tenant, listed.attempt) == (job.id, "hold", "acme", 1)
    app.journal.release("a")
    assert await outcomes(job) == [worker.pid]
    assert await state_of(job) == "done"


async def test_workers_share_the_jobs_and_run_each_once(app):
    workers = [await app.worker(workers=5) for _ in range(3)]
    web, labels = await app.client(), [str(n) for n in range(300)]
    assert await outcomes(*await web.note.submit_many([(it, 0.01) for it in labels])) == labels
    assert sorted(app.journal.labels("start")) == sorted(labels)
    assert all(app.journal.labels("start", worker) for worker in workers)
    assert (await web.scheduler.stats())["default"].workers == 15


@pytest.mark.representative
async def test_a_cancel_interrupts_the_job_long_before_its_lease_is_renewed(app):
    await app.worker(workers=1, lease=600)
    web = await app.client()
    job = await web.hold.submit("a")
    await app.started("a")
    assert await job.cancel()
    with pytest.raises(aiopq.JobCancelled):
        await job
    assert await outcomes(await web.echo.submit("next")) == ["next"]
    assert app.journal.labels("interrupted") == ["a"]


async def test_a_pause_holds_for_other_processes_and_a_new_priority_too(app):
    web = await app.client()
    await web.scheduler.pause()
    await app.worker(workers=1, lanes={"open": 1})
    jobs = [await web.note.submit(label) for label in "abc"]
    probe = await app.client(lanes={"open": 0})
    await outcomes(await probe.echo.options(lane="open").submit("the worker has looked"))
    assert await probe.scheduler.job(jobs[2].id).reprioritize(aiopq.HIGH)
    assert app.journal.labels("start") == []
    await probe.scheduler.resume()
    await outcomes(*jobs)
    assert app.journal.labels("start") == ["c", "a", "b"]


async def test_a_process_that_knows_no_task_lists_replays_and_purges(app, start):
    await app.worker()
    web = await app.client()
    first, second = await web.fail.submit("a"), await web.fail.submit("b")
    assert "a broke" in (await letter_of(first)).error
    await letter_of(second)

    operator = await start(workers=0, create=False)
    assert [letter.args for letter in await operator.dead.list()] == [("a",), ("b",)]
    assert await outcomes(await operator.dead.replay(first.id)) == ["a"]
    assert await operator.dead.purge(second.id)
    assert await web.scheduler.dead.list() == []
    assert await web.scheduler.status(second.id) is None


def record_spans(tasks):
    tasks.scheduler.configure(tracer_provider=TracerProvider())


async def test_the_trace_and_the_carried_variables_travel_with_each_job(app):
    await app.worker(record_spans, workers=1)
    web, tracer = await app.client(record_spans), TracerProvider().get_tracer("web")

    async def request(name):
        request_id.set(name)
        with tracer.start_as_current_span("request") as span:
            assert await (await web.context.submit()) == (name, span.get_span_context().trace_id)

    await outcomes(asyncio.gather(*map(request, "abc")))


async def test_a_worker_elsewhere_makes_room_for_a_waiting_submit(app):
    web = await app.client(capacity=2)
    jobs = [await web.note.submit(label) for label in "ab"]
    with pytest.raises(aiopq.QueueFull):
        await web.note.options(wait=0.05).submit("refused")
    waiting = asyncio.create_task(web.note.submit("c"))
    await app.worker(capacity=2)
    assert await outcomes(*jobs, *await outcomes(waiting)) == ["a", "b", "c"]


@pytest.mark.parametrize("retention", [{"keep": 0}, {"max_finished": 0}], ids=str)
async def test_only_the_submitters_handle_has_the_result_of_a_pruned_job(app, retention):
    await app.worker(**retention)
    web, other = await app.client(), await app.client()
    job = await web.echo.submit("kept")

    async def is_pruned():
        return await other.scheduler.status(job.id) is None

    await eventually(is_pruned)
    assert await outcomes(job) == ["kept"]
    with pytest.raises(aiopq.JobNotFound):
        await outcomes(other.scheduler.job(job.id))


async def test_a_process_that_only_inspects_prunes_nothing(app):
    web, worker = await app.client(), await app.worker()
    await outcomes(job := await web.echo.submit("kept"))
    worker.terminate()
    await exit_code(worker)
    operator = await app.client(create=False, keep=0, max_finished=0)
    await operator.scheduler.pause()
    assert await state_of(job) == "done"


async def test_a_concurrency_limit_holds_for_all_processes_together(app):
    workers, web = [await app.worker(), await app.worker()], await app.client()
    jobs = [await web.alone.submit(label) for label in "abc"]
    for count, label in enumerate("abc", start=1):
        await app.started(label)
        await outcomes(await web.echo.submit("others pass"))
        assert len(app.journal.labels("start")) == count
        app.journal.release(label)
    assert set(await outcomes(*jobs)) <= {worker.pid for worker in workers}


def limit_the_rate(tasks):
    tasks.note.limit(aiopq.Limit("rate", rate=4, per=0.2))


async def test_a_rate_limit_holds_for_all_processes_together(app):
    for _ in range(2):
        await app.worker(limit_the_rate, workers=2)
    web = await app.client(limit_the_rate)
    await outcomes(*await web.note.submit_many([("a",)] * 16))
    starts = sorted(status.started_at for status in await web.scheduler.jobs())
    assert min((b - a).total_seconds() for a, b in zip(starts, starts[4:], strict=False)) >= 0.2


async def submit_under_keys(url, name):
    scheduler = aiopq.Scheduler(url, name=name, workers=0)

    @scheduler.task(name="note")
    async def note(label: str): ...

    async with scheduler:
        for key in map(str, range(30)):
            await note.options(key=key).submit(key)


async def test_processes_that_race_for_a_key_make_one_job(app):
    web = await app.client()
    rivals = [app.spawn(submit_under_keys, app.url, web.scheduler.settings.name) for _ in range(3)]
    assert [await exit_code(rival) for rival in rivals] == [0, 0, 0]
    assert len(await web.scheduler.jobs()) == 30
    job = await web.note.options(key="7").submit("too late")
    await app.worker()
    assert await outcomes(job) == ["7"]


async def test_debounced_submits_of_several_clients_share_one_run(app):
    clients = {label: await app.client() for label in "abc"}
    jobs = [await it.note.options(key="k", debounce=0.2).submit(n) for n, it in clients.items()]
    await app.worker()
    assert await outcomes(*jobs) == ["c", "c", "c"]
    assert app.journal.labels("start") == ["c"]


async def test_a_job_waits_for_jobs_that_other_processes_submit_and_run(app):
    await app.worker()
    web, other = await app.client(), await app.client()
    held, broken = await web.hold.submit("held"), await web.fail.options(delay=0.2).submit("broken")
    follower = await other.note.options(after=[held.id]).submit("follower")
    doomed = await other.note.options(after=[held.id, broken.id]).submit("doomed")
    assert (await letter_of(doomed)).reason == "dependency"
    assert held.id in (await follower.status()).waiting_for
    app.journal.release("held")
    assert await outcomes(follower) == ["follower"]


async def test_a_name_keeps_applications_on_one_store_apart(app):
    ours = await app.client()
    name = f"{ours.scheduler.settings.name}:{{'other\"}} ü"
    theirs = await app.client(name=name)
    await theirs.scheduler.pause()
    waiting = await theirs.alone.options(key="k").submit("theirs")
    worker = await app.worker()
    app.journal.release("ours")
    assert await outcomes(await ours.alone.options(key="k").submit("ours")) == [worker.pid]
    assert await ours.scheduler.status(waiting.id) is None
    assert [(it.id, it.state) for it in await theirs.scheduler.jobs()] == [(waiting.id, "queued")]


async def test_inspecting_a_name_that_the_store_has_never_seen_is_an_error(app):
    await app.client()
    for _ in range(2):  # The first try must not create it.
        with pytest.raises(aiopq.StoreError, match=r"no aiopq store.*misspelt"):
            await app.client(name="misspelt", create=False)


async def test_a_delay_outlives_the_process_that_asked_for_it(app):
    web, began = await app.client(), time.monotonic()
    job = await web.echo.options(delay=0.3).submit("later")
    await web.scheduler.stop()
    await app.worker()
    assert await outcomes((await app.client()).scheduler.job(job.id)) == ["later"]
    assert time.monotonic() - began >= 0.3
