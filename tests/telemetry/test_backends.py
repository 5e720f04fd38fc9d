"""Spans and metrics are the same on every backend."""

import asyncio
from contextlib import suppress

import pytest

import aiopq
from tests.scheduler.probes import failure_of, paused, results, until

ID, TASK = "messaging.message.id", "messaging.destination.name"
RUN = ["dispatch work", "process work"]
OWN_TRACE = ("dispatch work", ["process work"])
TWICE = aiopq.Retry(attempts=2, base=0)


def links_of(span):
    return [link.context.span_id for link in span.links]


async def test_a_job_continues_the_trace_of_its_submitter(observed, make_scheduler, spans):
    async with observed(make_scheduler) as scheduler:
        with spans.start("request") as request:
            job = await scheduler.tasks["work"].options(priority=3, tenant="acme").submit()
        await results([job])
        assert (await job.status()).trace_id == f"{request.context.trace_id:032x}"
    assert spans.traces() == [("request", [("send work", RUN)])]
    assert links_of(spans.one("process work")) == [spans.one("send work").context.span_id]
    expected = {
        ID: job.id,
        "messaging.aiopq.priority_class": "high",
        "messaging.aiopq.tenant_id": "acme",
    }
    for name in "send work", *RUN:
        assert expected.items() <= dict(spans.one(name).attributes).items()


async def test_a_delayed_job_starts_a_new_trace_with_a_link(observed, make_scheduler, spans):
    async with observed(make_scheduler) as scheduler:
        await results([await scheduler.tasks["work"].options(delay=0.01).submit()])
    assert spans.traces() == ["send work", OWN_TRACE]
    assert links_of(spans.one("dispatch work")) == [spans.one("send work").context.span_id]


async def test_retries_a_death_and_a_replay(observed, make_scheduler, spans):
    async with observed(make_scheduler, retry=TWICE) as scheduler:
        await failure_of(job := await scheduler.tasks["fail"].submit())
        await until(lambda: spans.named("dead_letter fail"))
        attempts = [
            *["dispatch fail", ("process fail", ["retry fail"])],
            *["dispatch fail", ("process fail", ["dead_letter fail"])],
        ]
        assert spans.traces() == [("send fail", attempts)]
        await failure_of(await scheduler.dead.replay(job.id))
    send, runs = spans.one("send fail").context, spans.named("process fail")
    assert [it.attributes["messaging.aiopq.retry_count"] for it in runs] == [0, 1, 0, 1]
    assert [it.context.trace_id == send.trace_id for it in runs] == [True, True, False, False]
    assert list(map(links_of, runs)) == [[send.span_id]] * 4


async def test_a_tick_links_to_the_send_of_whoever_made_it(
    observed, make_scheduler, spans, metrics
):
    async with observed(make_scheduler) as first, observed(make_scheduler) as second:
        for scheduler in first, second:
            work = scheduler.tasks["work"].options(tenant="acme")
            await scheduler.schedules.put("often", work, every=0.05)
        await until(lambda: len(spans.named("process work")) >= 3)
    made = {it.attributes[ID]: it for it in spans.named("send work") if ID in it.attributes}
    for run in spans.named("dispatch work"):
        send = made[run.attributes[ID]]
        assert (run.parent, send.parent, links_of(run)) == (None, None, [send.context.span_id])
        assert send.attributes["messaging.aiopq.tenant_id"] == "acme"
    sent = metrics.values("messaging.client.sent.messages", by="error.type")
    assert sent[None] == sum("error.type" not in it.attributes for it in made.values())


@pytest.mark.parametrize("options", [{}, {"debounce": 60}], ids=["key", "debounce"])
async def test_a_merged_submit_names_the_job_that_it_returns(
    observed, make_scheduler, spans, options
):
    async with observed(make_scheduler) as scheduler, paused(scheduler):
        work = scheduler.tasks["work"].options(key="k", **options)
        job, _ = await work.submit(), await work.submit()
        await job.cancel()
    assert [span.attributes[ID] for span in spans.named("send work")] == [job.id] * 2


async def test_the_counters_histograms_and_gauges(observed, make_scheduler, metrics):
    def counts(name):
        return {point.attributes[TASK]: point.count for point in metrics.points(name)}

    async with observed(make_scheduler, capacity=3, retry=TWICE) as scheduler:
        work, fail = scheduler.tasks["work"], scheduler.tasks["fail"]
        async with paused(scheduler):
            jobs, doomed = await work.submit_many([()] * 2), await fail.submit()
            with suppress(aiopq.QueueFull):
                await work.options(wait=0).submit()
            lane = "messaging.aiopq.lane"
            sizes = await asyncio.to_thread(metrics.values, "aiopq.queue.size", lane)
        await results(jobs)
        await failure_of(doomed)
    assert sizes == {"default": 3}
    assert sum(point.value for point in metrics.points("messaging.client.sent.messages")) == 4
    assert metrics.values("messaging.client.consumed.messages", TASK) == {"work": 2, "fail": 2}
    assert counts("messaging.process.duration") == {"work": 2, "fail": 2}
    assert counts("aiopq.time_in_queue") == {"work": 2, "fail": 2}
    assert metrics.values("aiopq.rejections", TASK) == {"work": 1}
    assert metrics.values("aiopq.retries", TASK) == {"fail": 1}
    assert metrics.values("aiopq.poison", TASK) == {"fail": 1}
