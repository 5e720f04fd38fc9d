"""What a backlog costs the host: memory, stalls of its loop, and pauses of the collector."""

import asyncio
import gc
import sys
import time
import tracemalloc

import psutil

from benchmarks.systems import Subject, System, in_background
from benchmarks.trial import Figures
from benchmarks.workloads.bodies import noop, tally
from benchmarks.workloads.throughput import BATCH, in_batches, numbered


class CollectorPauses:
    def __init__(self) -> None:
        self.total = self.longest = 0.0
        gc.callbacks.append(self._note)

    def _note(self, phase: str, info: dict) -> None:
        if phase == "start":
            self._began = time.perf_counter()
        else:
            pause = time.perf_counter() - self._began
            self.total += pause
            self.longest = max(self.longest, pause)


async def allocated(subject: Subject, size: int) -> Figures:
    """Bytes for each queued job, arguments aside: the size of their tuple is taken off."""
    system = await subject.open(noop, room=size)
    tracemalloc.start()
    await _queue_up(system, size)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    await _drain(system, size)
    return {"bytes": held / size - sys.getsizeof((0, 0))}


async def growth(subject: Subject, size: int) -> Figures:
    """How far resident memory grows after the first tenth of the jobs has finished."""
    system, resident = await subject.open(noop), []
    await system.start()
    for _ in range(max(size // BATCH, 10)):
        tally.expect(BATCH)
        await _queue_up(system, BATCH)
        await tally.wait()
        resident.append(psutil.Process().memory_info().rss)
    return {"growth": (resident[-1] - resident[len(resident) // 10]) / 2**20}


async def collection(subject: Subject, size: int) -> Figures:
    """The pause of one full collection over a backlog, and the objects that it has to visit."""
    system = await subject.open(noop, room=size)
    gc.collect()
    before = len(gc.get_objects())
    await _queue_up(system, size)
    pauses = CollectorPauses()
    gc.collect()
    figures = {"pause": pauses.longest * 1e3, "tracked": (len(gc.get_objects()) - before) / size}
    await _drain(system, min(size, BATCH))
    return figures


async def stalls(subject: Subject, size: int) -> Figures:
    """The longest turn of the loop while a backlog drains, with the collector's part set apart."""
    system = await subject.open(noop, room=size)
    await in_batches(system, numbered(size))
    pauses, longest = CollectorPauses(), 0.0

    async def watch() -> None:
        nonlocal longest
        while True:
            began = time.perf_counter() - pauses.total
            await asyncio.sleep(0)
            longest = max(longest, time.perf_counter() - pauses.total - began)

    in_background(watch())
    tally.expect(size)
    await asyncio.sleep(0)
    await system.start()
    await tally.wait()
    return {"stall": longest * 1e3, "pause": pauses.longest * 1e3}


async def _queue_up(system: System, size: int) -> None:
    """One by one, as `submit_many` could share one tuple of arguments between all the jobs."""
    for _ in range(size):
        await system.submit(0, 0)


async def _drain(system: System, size: int) -> None:
    tally.expect(size)
    await system.start()
    await tally.wait()
