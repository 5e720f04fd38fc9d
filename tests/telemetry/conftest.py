"""The real SDK, kept in memory. After each test, every span has ended and it has logged nothing."""

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import aiopq


class Spans(SpanProcessor):
    def __init__(self):
        self.started, self.ended = [], []
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        self.start = self.provider.get_tracer("test").start_as_current_span

    def on_start(self, span, parent_context=None):
        self.started.append(span)

    def on_end(self, span):
        self.ended.append(span)

    def named(self, name):
        return [span for span in self.started if span.name == name]

    def one(self, name):
        [span] = self.named(name)
        return span

    def traces(self):
        """Each trace as an outline: a span's name, or a pair of that and its children."""

        def below(parent):
            return [
                (span.name, children) if (children := below(span.context.span_id)) else span.name
                for span in self.started
                if (span.parent and span.parent.span_id) == parent
            ]

        return below(None)


class Metrics:
    def __init__(self):
        self._reader = InMemoryMetricReader()
        self.provider = MeterProvider([self._reader], shutdown_on_exit=False)

    def collect(self):
        data = self._reader.get_metrics_data()
        scopes = data.resource_metrics[0].scope_metrics if data else []
        return {metric.name: metric for scope in scopes for metric in scope.metrics}

    def points(self, name):
        metric = self.collect().get(name)
        return list(metric.data.data_points) if metric else []

    def values(self, name, by):
        return {point.attributes.get(by): point.value for point in self.points(name)}


@pytest.fixture(autouse=True)
def opentelemetry_logs_nothing(caplog):
    yield
    records = caplog.get_records("call")
    assert not [it.getMessage() for it in records if it.name.startswith("opentelemetry")]


@pytest.fixture
def spans():
    yield (spans := Spans())
    assert sorted(it.context.span_id for it in spans.ended) == sorted(
        it.context.span_id for it in spans.started
    )


@pytest.fixture
def metrics():
    return Metrics()


@pytest.fixture
def observed(spans, metrics):
    """Makes stopped schedulers that report to both, with the tasks `work` and `fail`."""

    async def work(*args, **kwargs):
        pass

    async def fail(*args, **kwargs):
        raise ValueError("no luck")

    def observed(make=aiopq.Scheduler, **options):
        providers = {"tracer_provider": spans.provider, "meter_provider": metrics.provider}
        scheduler = make(**providers | options)
        for function in work, fail:
            scheduler.task(function, name=function.__name__)
        return scheduler

    return observed
