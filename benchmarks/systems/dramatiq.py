"""dramatiq on Redis: a plain `def` actor, its fastest, on 32 threads with a 2 ms timeout."""

from typing import Any

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.systems import BlockingSystem, Body, Submit


class Dramatiq(BlockingSystem):
    def __init__(
        self,
        url: str,
        body: Body,
        *,
        timeout: float | None = None,
        run_in: str = "thread",
        room: int = 0,
    ) -> None:
        self._broker = RedisBroker(url=url)
        options = {"time_limit": timeout * 1000} if timeout else {}
        self._actor = dramatiq.actor(body, actor_name="job", broker=self._broker, **options)
        self._worker = dramatiq.Worker(self._broker, worker_threads=32, worker_timeout=2)
        self.submit_sync = self._actor.send

    async def open(self) -> None:
        self._broker.client.ping()
        self._broker.emit_after("process_boot")

    async def start(self) -> None:
        self._worker.start()

    def options(self, *, delay: float) -> Submit:
        async def submit(a: Any, b: Any) -> None:
            self._actor.send_with_options(args=(a, b), delay=round(delay * 1000))

        return submit

    async def submit_pair(self, a: Any, b: Any) -> None:
        second = self._actor.message_with_options(args=(a, b), pipe_ignore=True)
        dramatiq.pipeline([self._actor.message(a, b), second], broker=self._broker).run()
