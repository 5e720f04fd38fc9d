"""The gauges. A meter keeps one callback per gauge, so that one serves all schedulers."""

import asyncio
import time
from collections.abc import Iterator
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

    def __init__(self, name: str, backend: Backend) -> None:
        self.name = name
        self._backend = backend
        self._loop = asyncio.get_running_loop()
        self._latest = Stats({})
        self._asked = 0.0

    def read(self) -> Stats:
        if running_loop() is self._loop:
            return self._backend.snapshot()
        if time.monotonic() > self._asked + _ONE_COLLECTION and self._loop.is_running():
            with suppress(Error, TimeoutError):  # The last figures are better than none.
                asked = asyncio.run_coroutine_threadsafe(self._backend.stats(), self._loop)
                self._latest = asked.result(_PATIENCE)
            self._asked = time.monotonic()
        return self._latest


@contextmanager
def gauges_of(settings: Settings, backend: Backend) -> Iterator[None]:
    sources, source = _sources_of(settings.meter_provider), _Source(settings.name, backend)
    sources.append(source)
    try:
        yield
    finally:
        sources.remove(source)


@cache
def _sources_of(provider: MeterProvider | None) -> list[_Source]:
    sources: list[_Source] = []
    meter = metrics.get_meter("aiopq", meter_provider=provider)  # The global one binds late.
    for figure, (unit, about) in _GAUGES.items():
        callbacks = [partial(_observe, sources, figure)]
        meter.create_observable_gauge(f"aiopq.queue.{figure}", callbacks, unit, about)
    return sources


def _observe(sources: list[_Source], figure: str, _: CallbackOptions) -> Iterator[Observation]:
    for source in list(sources):
        for lane, stats in source.read().lanes.items():
            attributes = {"messaging.aiopq.scheduler": source.name, "messaging.aiopq.lane": lane}
            yield Observation(getattr(stats, figure), attributes)
