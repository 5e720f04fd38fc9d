"""FastAPI's own BackgroundTasks, which runs the job in the request's task after the response."""

from collections.abc import Callable

from fastapi import BackgroundTasks

from benchmarks.systems import Body, System, asynchronous


class Background(System):
    def __init__(self, url: str, body: Body, *, room: int = 0) -> None:
        self._job = asynchronous(body)

    def endpoint(self) -> Callable:
        async def accept(a: int, b: int, background: BackgroundTasks) -> None:
            background.add_task(self._job, a, b)

        return accept
