"""Runs plain functions in other processes, through anyio."""

import asyncio
import math
import os
import pickle
import sys
import traceback
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import anyio
from anyio.lowlevel import RunVar

HAS_CPU = ContextVar("aiopq.has_cpu", default=False)

_cpus: RunVar[asyncio.Semaphore] = RunVar("aiopq.cpus")


class RemoteTraceback(Exception):
    """Where an exception came from in its process, as text. Pickle drops the frames."""


def in_process(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    if "<" in getattr(function, "__qualname__", "<"):
        raise ValueError(
            f"another process could not import {function!r}; "
            "with run_in='process', define it at the top level of a module"
        )
    path = f"{function.__module__}:{function.__qualname__}"
    # The other process knows a script, and so its classes, by this name alone.
    if script := sys.modules.get("__main__"):
        sys.modules.setdefault("__mp_main__", script)
    return lambda *args, **kwargs: with_cpu(partial(_call_afar, path, args, kwargs))


async def with_cpu(work: Callable[[], Awaitable[Any]]) -> Any:
    """Wait until a CPU is free for a process, unless the caller has one already."""
    if HAS_CPU.get():
        return await work()
    if (cpus := _cpus.get(None)) is None:
        _cpus.set(cpus := asyncio.Semaphore(os.cpu_count() or 1))
    async with cpus:
        token = HAS_CPU.set(True)
        try:
            return await work()
        finally:
            HAS_CPU.reset(token)


async def _call_afar(path: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    unlimited = anyio.CapacityLimiter(math.inf)  # The default one is the host's.
    outcome, frames = await anyio.to_process.run_sync(
        _call_by_path, path, args, kwargs, cancellable=True, limiter=unlimited
    )
    if frames:
        raise outcome from RemoteTraceback(frames)
    return outcome


# In the other process


def _call_by_path(path: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, str]:
    """The result, or the exception and its traceback.

    None is raised, since anyio would end the process on `SystemExit` and yet give it the next job.
    """
    import pkgutil  # Only this process needs it.

    # anyio talks through the standard streams, which a program that the task starts would inherit.
    pipes, nowhere = _streams()
    for stream in range(len(pipes)):
        os.dup2(nowhere, stream)
    try:
        # Pickle would refuse the function, because its name now belongs to the Task.
        return pkgutil.resolve_name(path)(*args, **kwargs), ""
    except BaseException as error:
        return _portable(error), f"\n{traceback.format_exc()}"
    finally:
        for stream, pipe in enumerate(pipes):
            os.dup2(pipe, stream)


@cache
def _streams() -> tuple[list[int], int]:
    return [os.dup(stream) for stream in range(3)], os.open(os.devnull, os.O_RDWR)


def _portable(error: BaseException) -> BaseException:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__qualname__}: {error}")
    return error
