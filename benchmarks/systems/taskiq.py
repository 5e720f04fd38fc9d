"""taskiq on a Redis stream: 100 tasks, prefetch 100, orjson, results only where awaited."""

import asyncio
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import anyio
from redis.asyncio import Redis
from taskiq import SimpleRetryMiddleware
from taskiq.receiver import Receiver
from taskiq.serializers import ORJSONSerializer
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks.systems import SLOTS, Body, System, asynchronous, fill_pool, in_background

CONNECTIONS = 1000
POLL = 0.001


class Taskiq(System):
    def __init__(
        self,
        url: str,
        body: Body,
        *,
        attempts: int = 1,
        timeout: float | None = None,
        run_in: str | None = None,
        results: bool = False,
        traced: bool = False,
        room: int = 0,
    ) -> None:
        shared = {"max_connection_pool_size": CONNECTIONS}
        self._broker = broker = RedisStreamBroker(url, **shared).with_serializer(ORJSONSerializer())
        if results:
            broker.with_result_backend(
                RedisAsyncResultBackend(url, serializer=ORJSONSerializer(), **shared)
            )
        if attempts > 1:
            broker.add_middlewares(SimpleRetryMiddleware(attempts, default_retry_label=True))
        if traced:
            from taskiq.middlewares.opentelemetry_middleware import OpenTelemetryMiddleware

            broker.add_middlewares(OpenTelemetryMiddleware())
        labels = {"timeout": timeout} if timeout else {}
        self.submit = broker.task("job", **labels)(body if run_in else asynchronous(body)).kiq
        self._receiver = Receiver(
            broker,
            executor=ProcessPoolExecutor() if run_in == "process" else None,
            max_async_tasks=SLOTS,
            max_prefetch=SLOTS,
            run_startup=False,
        )

    async def open(self) -> None:
        await anyio.sleep(0)  # its first call imports what the receiver needs
        await self._broker.startup()
        await fill_pool(Redis(connection_pool=self._broker.connection_pool).ping)
        await fill_pool(lambda: self._broker.result_backend.is_result_ready("none"))

    async def start(self) -> None:
        in_background(self._receiver.listen(asyncio.Event()))

    async def result(self, job: Any) -> Any:
        return (await job.wait_result(check_interval=POLL)).return_value
