"""Lets other threads use an object that belongs to an event loop."""

import asyncio
import concurrent.futures
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from aiopq.errors import QueueEmpty, QueueFull, WrongContext

T = TypeVar("T")


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def run_from_thread(
    loop: asyncio.AbstractEventLoop, call: Callable[[], Coroutine[Any, Any, T]], name: str
) -> T:
    """Block this thread while the loop runs the call, in a copy of this thread's context."""
    if running_loop() is loop:
        raise WrongContext(
            f"{name}_sync() would block the loop that has to serve it; use `await {name}()` here"
        )
    future = asyncio.run_coroutine_threadsafe(call(), loop)
    try:
        return future.result()
    finally:
        future.cancel()  # Ctrl-C must not leave the call running.


class Owner:
    """Knows which loop a queue belongs to: the first to use it, until that loop is closed.

    While there is none, threads use the queue directly, under a lock.
    """

    def __init__(self) -> None:
        self.loop = running_loop()
        self._changed = threading.Condition()

    def claim(self) -> None:
        """Take the queue for the running loop, if there is one, or let waiting threads look."""
        loop = running_loop()
        with self._changed:
            if loop and self.loop and self.loop is not loop and self.loop.is_running():
                raise WrongContext(
                    "this queue belongs to another event loop; "
                    "from another thread, use put_sync() and get_sync()"
                )
            self.loop = loop or self.loop
            self._changed.notify_all()

    def call(
        self,
        name: str,
        waiting: Callable[[float | None], Coroutine[Any, Any, T]],
        nowait: Callable[[], T],
        timeout: float | None,
    ) -> T:
        deadline = None if timeout is None else time.monotonic() + timeout

        def time_left() -> float | None:
            return None if deadline is None else max(deadline - time.monotonic(), 0)

        while True:
            with self._changed:
                if self.loop is None or self.loop.is_closed():
                    self.loop = None
                    try:
                        return nowait()
                    except (QueueFull, QueueEmpty):
                        if not self._changed.wait(time_left()):
                            raise TimeoutError(f"{name}_sync() timed out") from None
                        continue
                loop = self.loop
            try:
                return run_from_thread(loop, lambda: waiting(time_left()), name)
            except concurrent.futures.CancelledError:
                continue  # The loop is shutting down; the queue outlives it.
