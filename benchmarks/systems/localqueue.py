"""localqueue on SQLite, in its durable mode, with one worker thread."""

from collections.abc import Sequence
from threading import Thread
from typing import Any

from localqueue import DurabilityMode, SimpleQueue, Worker

from benchmarks.systems import BlockingSystem, Body, Submit, sqlite_path


class Localqueue(BlockingSystem):
    def __init__(self, url: str, body: Body, *, room: int = 0) -> None:
        self._queue = SimpleQueue(sqlite_path(url), durability=DurabilityMode.DURABLE)
        self._worker = Worker(self._queue, lambda job: body(*job.data))

    async def start(self) -> None:
        Thread(target=self._worker.run).start()

    def submit_sync(self, a: Any, b: Any) -> int:
        return self._queue.put([a, b])

    def options(self, *, key: str) -> Submit:
        async def submit(a: Any, b: Any) -> None:
            self._queue.put([a, b], job_id=key)

        return submit

    async def submit_many(self, calls: Sequence[tuple]) -> None:
        self._queue.put_many(calls)
