"""Makes plain functions run in other processes, one for each CPU at most."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from anyio.lowlevel import RunVar

if TYPE_CHECKING:
    from aiopq.scheduler.core import Core

HAS_CPU = ContextVar("aiopq.has_cpu", default=False)

_cpus: RunVar[asyncio.Semaphore] = RunVar("aiopq.cpus")


def in_process(core: Core, function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    from aiopq.scheduler.process_pool import call_afar  # Slow to import, and seldom needed

    if "<" in getattr(function, "__qualname__", ""):
        raise ValueError(
            f"another process could not import {function!r}; "
            "with run_in='process', define it at the top level of a module"
        )
    return lambda *args, **kwargs: with_cpu(partial(call_afar, core, function, args, kwargs))


async def with_cpu(work: Callable[[], Awaitable[Any]]) -> Any:
    """Wait until a CPU is free for a process, unless the caller has one already."""
    if HAS_CPU.get():
        return await work()
    if (cpus := _cpus.get(None)) is None:
        _cpus.set(cpus := asyncio.Semaphore(_usable_cpus()))
    async with cpus:
        token = HAS_CPU.set(True)
        try:
            return await work()
        finally:
            HAS_CPU.reset(token)


def _usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
