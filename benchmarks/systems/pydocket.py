"""pydocket on Redis: 100 at once, 1,000 connections, no results, and checks every 5 ms."""

from datetime import timedelta

from docket import ConcurrencyLimit, Docket, Worker

from benchmarks.systems import SLOTS, Body, System, fill_pool, in_background

POLL = timedelta(milliseconds=5)


class Pydocket(System):
    def __init__(self, url: str, body: Body, *, limit: int, room: int = 0) -> None:
        per_key = ConcurrencyLimit("b", max_concurrent=limit)

        async def job(a: int, b: int, concurrency: ConcurrencyLimit = per_key) -> None:
            body(a, b)

        self._docket = Docket(url=f"{url}?max_connections=1000", execution_ttl=timedelta(0))
        self._job = job

    async def open(self) -> None:
        await self._docket.__aenter__()
        async with self._docket.redis() as client:
            await fill_pool(client.ping)
        self._docket.register(self._job)
        self.submit = self._docket.add(self._job)
        self._worker = await Worker(
            self._docket, concurrency=SLOTS, minimum_check_interval=POLL, scheduling_resolution=POLL
        ).__aenter__()

    async def start(self) -> None:
        in_background(self._worker.run_forever())
