"""Notices an OpenTelemetry SDK, also one that is set up later. Without one, nothing is made."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opentelemetry import metrics, trace
from opentelemetry.metrics import _internal as metrics_internal

from aiopq.jobs.settings import Settings
from aiopq.timers.clock import Clock

if TYPE_CHECKING:
    from aiopq.telemetry.observer import Observer


class Telemetry:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._choose()

    def observer(self) -> Observer | None:
        # No public call says whether a provider is set, and the nearest one reads the
        # environment each time, at a third of a job's cost. The API's own proxies look here too.
        if (
            trace._TRACER_PROVIDER is not self._global_tracers
            or metrics_internal._METER_PROVIDER is not self._global_meters
        ):
            self._choose()
        return self._observer

    def load_configured_providers(self) -> None:
        """Let the API set up any provider that an environment variable names."""
        trace.get_tracer_provider()
        metrics.get_meter_provider()

    def _choose(self) -> None:
        self._global_tracers = trace._TRACER_PROVIDER
        self._global_meters = metrics_internal._METER_PROVIDER
        tracers = self._settings.tracer_provider or self._global_tracers
        meters = self._settings.meter_provider or self._global_meters
        if isinstance(tracers, trace.NoOpTracerProvider):
            tracers = None
        if isinstance(meters, metrics.NoOpMeterProvider):
            meters = None
        self._observer: Observer | None = None
        if tracers is not None or meters is not None:
            from aiopq.telemetry.observer import Observer  # Without an SDK, it is never loaded.

            self._observer = Observer(self._settings, self._clock, tracers, meters)
