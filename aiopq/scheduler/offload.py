"""Runs plain functions off the loop, through anyio."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio
from anyio.lowlevel import RunVar

from aiopq.jobs.record import Record
from aiopq.scheduler.current import CURRENT
from aiopq.scheduler.threads import THREADS

# The jobs whose attempt is in a thread just now, where nothing can stop it.
IN_THREADS: set[Record] = set()

_processes: RunVar[anyio.CapacityLimiter] = RunVar("aiopq.processes")


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def in_thread(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    async def call(*args: Any, **kwargs: Any) -> Any:
        work, job = partial(function, *args, **kwargs), CURRENT.get()
        if job:
            _ = job.id  # Made on first use, and that must happen on the loop.
            IN_THREADS.add(job)
        try:
            value = await THREADS.get().run(work)
        finally:
            IN_THREADS.discard(job)
        if not inspect.iscoroutine(value):
            return value
        # A plain decorator around an async function hides what it is.
        if job and job.more.interrupted:
            value.close()
            raise asyncio.CancelledError
        return await value

    return call


def in_process(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    import anyio.to_process  # Slow to import, and seldom needed

    if "<" in getattr(function, "__qualname__", "<"):
        raise ValueError(
            f"another process could not import {function!r}; "
            "with run_in='process', define it at the top level of a module"
        )
    path = f"{function.__module__}:{function.__qualname__}"

    async def call(*args: Any, **kwargs: Any) -> Any:
        limiter = _limiter(_processes, os.cpu_count() or 1)
        return await anyio.to_process.run_sync(
            _call_by_path, path, args, kwargs, cancellable=True, limiter=limiter
        )

    return call


def _call_by_path(path: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    import pkgutil  # Only the other process needs it.

    # Pickle would refuse the function, because its name now belongs to the Task.
    return pkgutil.resolve_name(path)(*args, **kwargs)


def _limiter(variable: RunVar[anyio.CapacityLimiter], tokens: float) -> anyio.CapacityLimiter:
    if (limiter := variable.get(None)) is None:
        variable.set(limiter := anyio.CapacityLimiter(tokens))
    return limiter
