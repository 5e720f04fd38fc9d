"""What a user of aiojobs writes to see a job as aiopq shows it: three spans and four metrics."""

import time
from collections.abc import Callable
from typing import Any

from opentelemetry import metrics, trace

from benchmarks.systems import Body, Submit

ATTRIBUTES = {"messaging.system": "aiojobs", "messaging.destination.name": "job"}


def traced_submit(spawn: Callable, job: Body) -> Submit:
    tracer, meter = trace.get_tracer(__name__), metrics.get_meter(__name__)
    sent = meter.create_counter("messaging.client.sent.messages")
    consumed = meter.create_counter("messaging.client.consumed.messages")
    waits = meter.create_histogram("time_in_queue")
    durations = meter.create_histogram("messaging.process.duration")

    async def process(parent: Any, submitted: int, a: Any, b: Any) -> None:
        began = time.time_ns()
        tracer.start_span("dispatch job", parent, attributes=ATTRIBUTES, start_time=submitted).end()
        consumed.add(1, ATTRIBUTES)
        waits.record((began - submitted) / 1e9, ATTRIBUTES)
        with tracer.start_as_current_span("process job", parent, attributes=ATTRIBUTES):
            await job(a, b)
        durations.record((time.time_ns() - began) / 1e9, ATTRIBUTES)

    async def submit(a: Any, b: Any) -> None:
        with tracer.start_as_current_span("send job", attributes=ATTRIBUTES) as span:
            await spawn(process(trace.set_span_in_context(span), time.time_ns(), a, b))
        sent.add(1, ATTRIBUTES)

    return submit
