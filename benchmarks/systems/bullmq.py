"""bullmq on Redis: concurrency 10, `removeOnComplete`, and a pool, not one connection."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from bullmq import Job, Queue, Worker
from redis.asyncio import Redis

from benchmarks.systems import Body, Submit, System, asynchronous, fill_pool, in_background


class Bullmq(System):
    def __init__(self, url: str, body: Body, *, room: int = 0) -> None:
        run = asynchronous(body)

        async def process(job: Job, token: str) -> None:
            await run(*job.data)

        pooled = partial(Redis.from_url, url, decode_responses=True, max_connections=1000)
        defaults = {"removeOnComplete": True}
        self._queue = Queue("jobs", {"connection": pooled(), "defaultJobOptions": defaults})
        settings = {"connection": pooled(), "concurrency": 10, "autorun": False}
        self._worker = Worker("jobs", process, settings)
        self.submit = self.options()

    async def open(self) -> None:
        await fill_pool(self._queue.client.ping)
        await fill_pool(self._worker.client.ping)

    async def start(self) -> None:
        in_background(self._worker.run())

    def options(self, *, priority: int = 0, delay: float = 0, key: str | None = None) -> Submit:
        given = {
            "priority": priority,
            "delay": round(delay * 1000),
            "deduplication": key and {"id": key},
        }
        options = {name: value for name, value in given.items() if value}
        return lambda a, b: self._queue.add("job", [a, b], options)

    async def submit_many(self, calls: Sequence[tuple[Any, Any]]) -> None:
        await self._queue.addBulk([{"name": "job", "data": call} for call in calls])
