"""What each step of a job's life shows as."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import Span, TracerProvider

from aiopq.jobs.decide import Verdict
from aiopq.jobs.record import Record, ready_since
from aiopq.jobs.settings import Settings
from aiopq.jobs.views import DeadLetter
from aiopq.telemetry.attributes import error_type
from aiopq.telemetry.metrics import Instruments
from aiopq.telemetry.spans import Spans, end_span
from aiopq.timers.clock import Clock


class Observer:
    """Feeds whichever of spans and metrics have a provider."""

    def __init__(
        self,
        settings: Settings,
        clock: Clock,
        tracers: TracerProvider | None,
        meters: MeterProvider | None,
    ) -> None:
        self._spans = Spans(tracers, settings) if tracers else None
        self.instruments = Instruments(meters, settings.name) if meters else None
        self._clock = clock

    def sending(self, jobs: Sequence[Record]) -> AbstractContextManager[None]:
        span = self._spans.begin_send(jobs) if self._spans else None
        record = partial(self.instruments.sent, jobs[0], len(jobs)) if self.instruments else None
        return self._operation(span, record)

    def dispatched(self, job: Record, reserved_turn: bool) -> None:
        waited = _time_in_queue(job)
        if self._spans:
            self._spans.dispatch(job, waited, reserved_turn)
        if self.instruments:
            self.instruments.dispatched(job, waited)

    def processing(self, job: Record) -> AbstractContextManager[None]:
        span = self._spans.begin_process(job, _time_in_queue(job)) if self._spans else None
        record = partial(self.instruments.processed, job) if self.instruments else None
        return self._operation(span, record)

    def abandoned(self, job: Record) -> None:
        """The scheduler stops without waiting for this attempt."""
        if span := job.more.span:
            end_span(span, "shutdown")

    def retried(self, job: Record, verdict: Verdict) -> object:
        """Returns the parent for the spans of its hooks, as `died` does."""
        if self.instruments:
            self.instruments.retried(job)
        return self._spans and self._spans.retry(job, verdict)

    def died(self, job: Record, letter: DeadLetter) -> object:
        if self.instruments:
            self.instruments.died(job, letter.reason)
        return self._spans and self._spans.dead_letter(job, letter)

    def rejected(self, job: Record) -> None:
        if self.instruments:
            self.instruments.rejected(job)

    def hook(self, name: str, parent: object) -> AbstractContextManager[None]:
        return self._operation(self._spans.begin_hook(name, parent) if self._spans else None, None)

    @contextmanager
    def _operation(
        self, span: Span | None, record: Callable[[float, str | None], None] | None
    ) -> Iterator[None]:
        # OpenTelemetry's own context managers take a cancellation for success.
        began, error = self._clock.now(), None
        try:
            yield
        except BaseException as raised:
            error = error_type(raised)
            raise
        finally:
            if span:
                end_span(span, error)
            if record:
                record(self._clock.now() - began, error)


def _time_in_queue(job: Record) -> float:
    return max(job.started - ready_since(job), 0)
