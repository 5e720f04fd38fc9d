"""The spans of a job."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from aiopq.jobs.decide import Verdict
from aiopq.jobs.record import Record
from aiopq.jobs.settings import Settings
from aiopq.jobs.views import DeadLetter
from aiopq.telemetry.attributes import operation, priority_class

# Not the global propagator: that would take the request's baggage along as well.
_W3C = TraceContextTextMapPropagator()


class Spans:
    def __init__(self, provider: TracerProvider, settings: Settings) -> None:
        self._tracer = provider.get_tracer("aiopq")
        self._policy = type(settings.policy).__name__.lower()
        self._always_link = settings.trace == "link"

    def begin_send(self, jobs: Sequence[Record]) -> Span:
        """One span for all the jobs. Its context travels with each."""
        attributes = self._attributes(jobs[0], "send", "send")
        if len(jobs) > 1:
            del attributes["messaging.message.id"]
            attributes["messaging.batch.message_count"] = len(jobs)
        name = f"send {jobs[0].definition.name}"
        span = self._tracer.start_span(name, kind=SpanKind.PRODUCER, attributes=attributes)
        carrier: dict[str, str] = {}
        _W3C.inject(carrier, trace.set_span_in_context(span))
        for job in jobs:
            job.extend().trace = carrier or None
        return span

    def dispatch(self, job: Record, waited: float, reserved_turn: bool) -> None:
        extras, now = job.extend(), time.time_ns()
        parent, links = self._origin(job)
        span = self._tracer.start_span(
            f"dispatch {job.definition.name}",
            parent,
            SpanKind.CLIENT,
            links=() if parent else links,
            start_time=now - int(waited * 1e9),
            attributes={
                **self._attempt_attributes(job, "dispatch", "receive", waited),
                "messaging.aiopq.policy": self._policy,
                "messaging.aiopq.reserved_turn": reserved_turn,
            },
        )
        span.end(now)
        extras.span = None
        if not parent:  # It is the root of a new trace, which the job's further spans continue.
            extras.trace_root = trace.set_span_in_context(span, Context())

    def begin_process(self, job: Record, waited: float) -> Span:
        parent, links = self._origin(job)
        span = job.extend().span = self._tracer.start_span(
            f"process {job.definition.name}",
            parent,
            SpanKind.CONSUMER,
            self._attempt_attributes(job, "process", "process", waited),
            links,
        )
        return _make_current(span)

    def retry(self, job: Record, verdict: Verdict) -> Span:
        details = {"retry_count": verdict.attempt, "retry_delay_ms": verdict.delay * 1000}
        return self._mark(job, "retry", verdict.reason, details)

    def dead_letter(self, job: Record, letter: DeadLetter) -> Span:
        return self._mark(job, "dead_letter", letter.reason, {"attempts": letter.attempts})

    def begin_hook(self, name: str, parent: object) -> Span:
        within = trace.set_span_in_context(parent, Context()) if isinstance(parent, Span) else None
        attributes = {"messaging.system": "aiopq"}
        return _make_current(self._tracer.start_span(f"hook {name}", within, attributes=attributes))

    def _mark(self, job: Record, name: str, reason: str, details: dict[str, Any]) -> Span:
        """A span without duration, below the attempt that led to it if there was one."""
        parent, links = self._origin(job)
        if job.more.span:
            parent = trace.set_span_in_context(job.more.span, Context())
        attributes = self._attributes(job, name, "settle")
        for key, value in {**details, "reason": reason}.items():
            attributes[f"messaging.aiopq.{key}"] = value
        span = self._tracer.start_span(
            f"{name} {job.definition.name}",
            parent,
            SpanKind.CLIENT,
            attributes=attributes,
            links=() if parent else links,
        )
        span.end()
        return span

    def _origin(self, job: Record) -> tuple[Context, list[Link]]:
        """The parent of the job's spans, empty for a new trace, and a link to its submit."""
        more = job.more
        sent = _context_of(tuple(more.trace.items())) if more.trace else Context()
        links = [Link(trace.get_current_span(sent).get_span_context())] if sent else []
        if more.detached or self._always_link:
            sent = Context()
        return more.trace_root or sent, links

    def _attributes(self, job: Record, name: str, kind: str) -> dict[str, Any]:
        attributes: dict[str, Any] = {
            **operation(name, kind, job.definition.name),
            "messaging.message.id": job.id,
            "messaging.aiopq.lane": job.lane,
            "messaging.aiopq.priority": job.priority,
            "messaging.aiopq.priority_class": priority_class(job.priority),
        }
        if job.tenant is not None:
            attributes["messaging.aiopq.tenant_id"] = job.tenant
        return attributes

    def _attempt_attributes(
        self, job: Record, name: str, kind: str, waited: float
    ) -> dict[str, Any]:
        return {
            **self._attributes(job, name, kind),
            "messaging.aiopq.time_in_queue_ms": waited * 1000,
            "messaging.aiopq.retry_count": job.attempt - 1,
        }


@lru_cache(maxsize=256)
def _context_of(carrier: tuple[tuple[str, str], ...]) -> Context:
    """Each of a job's spans asks for it, and parsing it is slow."""
    return _W3C.extract(dict(carrier), Context())


def end_span(span: Span, error: str | None) -> None:
    if span.is_recording():  # A forced stop may have ended it already.
        if error:
            span.set_attribute("error.type", error)
            span.set_status(StatusCode.ERROR)
        span.end()


def _make_current(span: Span) -> Span:
    """It stays current for the rest of the task, whose context ends with it."""
    context.attach(trace.set_span_in_context(span))
    return span
