"""Sets up OpenTelemetry from its standard variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opentelemetry import metrics, trace

from aiopq.extras import needs_extra


@contextmanager
def exporting() -> Iterator[list[str]]:
    """Yield the signals that are exported, and flush them at the end."""
    signals = [signal for signal in ("traces", "metrics") if _exporter(signal) != "none"]
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    set_up_already = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    if not signals or disabled or set_up_already:
        yield []
        return
    _configure(signals)
    providers: list[Any] = [trace.get_tracer_provider(), metrics.get_meter_provider()]
    try:
        yield signals
    finally:
        for provider in providers:
            provider.shutdown()


def _exporter(signal: str) -> str:
    """An endpoint is enough to ask for OTLP."""
    given, signal = os.environ.get, signal.upper()
    endpoint = given(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT") or given(
        "OTEL_EXPORTER_OTLP_ENDPOINT"
    )
    return given(f"OTEL_{signal}_EXPORTER") or ("otlp" if endpoint else "none")


def _configure(signals: list[str]) -> None:
    with needs_extra("otel"):
        import opentelemetry.exporter.otlp.proto.http  # noqa: F401

        # The SDK offers this to distributions, and has no other reader of all its variables.
        from opentelemetry.sdk._configuration import _OTelSDKConfigurator

    os.environ.setdefault("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
    for signal in signals:
        os.environ[f"OTEL_{signal.upper()}_EXPORTER"] = _exporter(signal)
    try:
        _OTelSDKConfigurator().configure()  # type: ignore[no-untyped-call]
    except RuntimeError as error:
        raise ValueError(
            f"the OTEL_* variables ask for what is not installed: {error} "
            "(for gRPC, pip install opentelemetry-exporter-otlp-proto-grpc)"
        ) from error
