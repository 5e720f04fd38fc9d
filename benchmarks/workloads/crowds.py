"""What aiopq's jobs cost among many stored jobs, parked jobs or schedules."""

import asyncio
import time

import aiopq
from benchmarks.systems import Subject
from benchmarks.trial import Figures
from benchmarks.workloads import check
from benchmarks.workloads.bodies import noop, tally
from benchmarks.workloads.throughput import fill_and_drain, in_batches, numbered, produce

HELD = -1


async def stored(subject: Subject, size: int, crowd: int) -> Figures:
    """Submit `size` jobs on top of the crowd, then run as many from its front."""
    system = await subject.open(noop, room=size + crowd)
    await in_batches(system, numbered(crowd))
    tally.expect(size)
    began = time.perf_counter()
    await produce(subject, system.submit, numbered(size))
    await system.start()
    await tally.wait()
    return {"total": (tally.ended - began) / size * 1e6}


async def parked(subject: Subject, size: int, crowd: int) -> Figures:
    """One job holds a key for ever, and the crowd waits for that key."""
    never = asyncio.Event()

    async def job(a: int, b: int) -> None:
        if b == HELD:
            await never.wait()
        tally.add()

    system = await subject.open(job, limit=1, room=size + crowd + 2)
    await system.start()
    await in_batches(system, [(a, HELD) for a in range(1 + crowd)])
    tally.expect(1)
    await (await system.submit(0, 0))  # it comes last, so the crowd has been passed over
    await system.scheduler.pause()
    submitting = produce(subject, system.submit, numbered(size))
    return await fill_and_drain(subject, system, submitting, size)


async def schedules(subject: Subject, size: int, crowd: int) -> Figures:
    """The crowd is of schedules that are not due, for another task, which has a limit."""
    system = await subject.open(noop)
    scheduler = system.scheduler
    if crowd:

        @scheduler.task
        async def report() -> None:
            pass

        report.limit(aiopq.Limit("reports", concurrency=1))

        async def put(a: int, b: int) -> None:
            await scheduler.schedules.put(f"report-{a}", report, cron="0 0 29 2 *")

        await produce(subject, put, numbered(crowd))
    submitting = produce(subject, system.submit, numbered(size))
    return await fill_and_drain(subject, system, submitting, size) | {"idle": await _idle_cpu()}


async def urgent(subject: Subject, size: int, **options: int) -> Figures:
    """With every slot busy and bulk jobs waiting, count the starts that pass an urgent job."""
    starts, gate = [], asyncio.Event()

    async def job(a: int, b: int) -> None:
        starts.append(a)
        await gate.wait()
        tally.add()

    system = await subject.open(job)
    tally.expect(size + 1)
    await in_batches(system, numbered(size))
    await system.start()
    await asyncio.sleep(0.1)
    starts.clear()
    await (system.options(**options) if options else system.submit)(-1, 0)
    gate.set()
    check(await tally.wait() == size + 1, "a job ran twice")
    return {"starts": starts.index(-1)}


async def _idle_cpu() -> float:
    """Milliseconds of this process's CPU in a second, once the last outcomes are written."""
    await asyncio.sleep(0.2)
    began = time.process_time()
    await asyncio.sleep(1)
    return (time.process_time() - began) * 1e3
