"""Jobs with the OpenTelemetry SDK on: every span is sampled and batched, then only counted."""

from collections.abc import Sequence

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from benchmarks.systems import Subject
from benchmarks.trial import Figures
from benchmarks.workloads import check, throughput


class CountingExporter(SpanExporter):
    spans = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.spans += len(spans)
        return SpanExportResult.SUCCESS


async def jobs(subject: Subject, size: int) -> Figures:
    exporter, provider = CountingExporter(), TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=1_000_000))
    trace.set_tracer_provider(provider)
    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
    figures = await throughput.jobs(subject, size, traced=True)
    provider.force_flush()
    check(exporter.spans > size, f"{size:,} jobs made only {exporter.spans:,} spans")
    return figures
