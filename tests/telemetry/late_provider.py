"""Sets the global providers while schedulers run, which a process can do only once."""

import asyncio
import json
from unittest import mock

from opentelemetry import metrics, trace

import aiopq
from tests.telemetry.conftest import Metrics, Spans

scheduler = aiopq.Scheduler(name="global")


@scheduler.task(name="work")
async def work():
    pass


async def main():
    spans, meters = Spans(), Metrics()
    async with scheduler:
        with mock.patch.object(trace.NoOpTracer, "start_span") as start_span:
            await (await work.submit())
            await (await work.options(delay=0.001).submit())
        await scheduler.pause()
        early = await work.submit()
        trace.set_tracer_provider(spans.provider)
        metrics.set_meter_provider(meters.provider)
        await scheduler.resume()
        await early
        await (await work.submit())
        async with aiopq.Scheduler(name="named", meter_provider=meters.provider):
            return {
                "no-op spans": start_span.call_count,
                "traces": spans.traces(),
                "consumed": [
                    it.value for it in meters.points("messaging.client.consumed.messages")
                ],
                "gauges": sorted(meters.values("aiopq.queue.size", by="messaging.aiopq.scheduler")),
            }


print(json.dumps(asyncio.run(main())))
