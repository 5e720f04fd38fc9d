"""huey on SQLite: `fsync=True`, one thread, a 1 ms poll, results only where awaited.

It enforces a timeout only in a worker process, so a task with a timeout gets one.
"""

import asyncio
import os
from typing import Any

from huey import SqliteHuey

from benchmarks.systems import BlockingSystem, Body, Submit, sqlite_path

POLL = 0.001


class Huey(BlockingSystem):
    def __init__(
        self,
        url: str,
        body: Body,
        *,
        attempts: int = 1,
        timeout: float | None = None,
        run_in: str = "thread",
        limit: int | None = None,
        results: bool = False,
        room: int = 0,
    ) -> None:
        self._huey = huey = SqliteHuey(filename=sqlite_path(url), fsync=True, results=results)

        def locked(a: Any, b: Any) -> Any:
            with huey.lock_task(str(b)):
                return body(a, b)

        register = huey.task(name="job", retries=attempts - 1, timeout=timeout)
        self.submit_sync = self._task = register({None: body, 1: locked}[limit])
        self._consumer = huey.create_consumer(
            workers=os.cpu_count() if run_in == "process" else 1,
            worker_type="process" if timeout else run_in,
            initial_delay=POLL,
            max_delay=POLL,
            periodic=False,
        )

    async def start(self) -> None:
        self._consumer.start()

    def options(self, *, priority: int | None = None, delay: float | None = None) -> Submit:
        async def submit(a: Any, b: Any) -> None:
            self._task(a, b, priority=priority, delay=delay)

        return submit

    async def submit_pair(self, a: Any, b: Any) -> None:
        self._huey.enqueue(self._task.s(a, b).then(self._task, a, b))

    async def result(self, job: Any) -> Any:
        while (value := job.get()) is None:
            await asyncio.sleep(POLL)
        return value
