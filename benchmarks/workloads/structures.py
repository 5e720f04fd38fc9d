"""The bare queue and the deadline heap, beside what asyncio offers."""

import asyncio
import random
import time

import aiopq
from benchmarks.systems import Subject
from benchmarks.trial import Figures
from benchmarks.workloads import check


async def queue(
    subject: Subject, size: int, depth: int, levels: int | None, policy: str = "Fair"
) -> Figures:
    """Put plus get at a steady depth. Without `levels`, all priorities are distinct."""
    draw = random.Random(0)
    priorities = [draw.randrange(levels) if levels else draw.random() for _ in range(depth + size)]
    items = list(enumerate(priorities))
    if subject.name == "aiopq":
        order = aiopq.Frontier(15) if policy == "Frontier" else getattr(aiopq, policy)()
        queue, churn = aiopq.BoundedPriorityQueue(depth + 1, policy=order), _churn_ours
        for item, priority in items[:depth]:
            queue.put_nowait(item, priority)
    else:
        queue, churn = asyncio.PriorityQueue(depth + 1), _churn_asyncios
        for item, priority in items[:depth]:
            queue.put_nowait((-priority, item))
    del items[:depth]
    began = time.perf_counter()
    await churn(queue, items)
    seconds = time.perf_counter() - began
    check(queue.qsize() == depth, "the queue lost or gained items")
    return {"operation": seconds / size * 1e6}


# Two loops, since a shared one would add a call that costs a good part of what is measured.
async def _churn_ours(queue: aiopq.BoundedPriorityQueue, items: list[tuple[int, float]]) -> None:
    for item, priority in items:
        await queue.put(item, priority)
        await queue.get()


async def _churn_asyncios(queue: asyncio.PriorityQueue, items: list[tuple[int, float]]) -> None:
    for item, priority in items:
        await queue.put((-priority, item))
        await queue.get()


async def timers(subject: Subject, size: int) -> Figures:
    """Add them all, cancel them all, and see one more fire, so that any sweeping up counts."""
    draw = random.Random(0)
    delays = [draw.uniform(60, 3600) for _ in range(size)]
    if subject.name == "aiopq":
        heap = aiopq.DeadlineHeap()
        add, fired = (lambda item, delay: heap.add(item, delay=delay)), heap.get
    else:
        due, call_later = asyncio.Queue(), asyncio.get_running_loop().call_later
        put = due.put_nowait
        add, fired = (lambda item, delay: call_later(delay, put, item)), due.get
    began = time.perf_counter()
    for timer in [add("cancelled", delay) for delay in delays]:
        timer.cancel()
    add("last", 0)
    check(await fired() == "last", "a cancelled timer fired")
    return {"operation": (time.perf_counter() - began) / size * 1e6}
