"""The gauges. A meter keeps one callback per gauge, so that one serves all schedulers."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cache, partial

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from aiopq.backends.port import Backend
from aiopq.errors import Error
from aiopq.jobs.settings import Settings
from aiopq.jobs.views import Stats
from aiopq.queue.threads import running_loop

_GAUGES = {
    "size": ("{job}", "Queued, blocked and retrying jobs"),
    "capacity_ratio": ("1", "The share of the capacity that is in use"),
    "top_priority_age": ("s", "How long the next job by priority has waited"),
    "oldest_age": ("s", "How long the oldest queued job has waited"),
    "stale_entry_ratio": ("1", "The share of queued jobs that are past their expiry"),
}
_PATIENCE = 2.0
_ONE_COLLECTION = 0.1


class _Source:
    """One running scheduler's figures, for whichever thread collects them."""

    def __init__(self, settings: Settings, backend: Backend) -> None:
        self.settings = settings
        self._backend = backend
        self._loop = asyncio.get_running_loop()
        self._latest = Stats({})
        self._asked = 0.0

    def read(self) -> Stats:
        if running_loop() is self._loop:
            return self._backend.snapshot()
        if time.monotonic() > self._asked + _ONE_COLLECTION and self._loop.is_running():
            asked = asyncio.run_coroutine_threadsafe(self._backend.stats(), self._loop)
            with suppress(Error, TimeoutError, CancelledError):  # The last figures beat none.
                self._latest = asked.result(_PATIENCE)
            self._asked = time.monotonic()
        return self._latest


_sources: list[_Source] = []


@contextmanager
def gauges_of(settings: Settings, backend: Backend) -> Iterator[None]:
    _register_gauges(settings.meter_provider)
    _sources.append(source := _Source(settings, backend))
    try:
        yield
    finally:
        _sources.remove(source)


@cache
def _register_gauges(provider: MeterProvider | None) -> None:
    meter = metrics.get_meter("aiopq", meter_provider=provider)  # The global one binds late.
    for figure, (unit, about) in _GAUGES.items():
        callbacks = [partial(_observe, provider, figure)]
        meter.create_observable_gauge(f"aiopq.queue.{figure}", callbacks, unit, about)


def _observe(
    provider: MeterProvider | None, figure: str, _: CallbackOptions
) -> Iterator[Observation]:
    default = metrics.get_meter_provider()  # A scheduler may also have named this one.
    for source in list(_sources):
        if (source.settings.meter_provider or default) is not (provider or default):
            continue
        for lane, stats in source.read().lanes.items():
            labels = {
                "messaging.aiopq.scheduler": source.settings.name,
                "messaging.aiopq.lane": lane,
            }
            yield Observation(getattr(stats, figure), labels)
