"""A worker in another process: how soon it starts a job, and how soon one recovers from a kill.

The worker prints the time at which each job starts; processes on a host share that clock.
"""

import asyncio
import random
import sys
import time
from asyncio.subprocess import PIPE, Process
from statistics import median

from benchmarks.systems import Subject, System
from benchmarks.trial import Figures, Trial
from benchmarks.workloads import check

PATIENCE = 120


def announce(a: int, b: int) -> None:
    print(time.monotonic(), flush=True)


async def hang(a: int, b: int) -> None:
    announce(a, b)
    await asyncio.sleep(3600)


async def serve(subject: Subject, hangs: bool) -> None:
    system = await subject.open(hang if hangs else announce)
    await system.start()
    announce(0, 0)
    await asyncio.sleep(3600)


async def idle_start(subject: Subject, samples: int) -> Figures:
    """From the call of submit to the job's first line, after an uneven rest each time."""
    worker, producer = await _worker(subject, hangs=False), await _producer(subject)
    draw, waits = random.Random(0), []
    for number in range(samples):
        await asyncio.sleep(draw.uniform(0.02, 0.04))
        began = time.monotonic()
        await producer.submit(number, 0)
        waits.append(await announced(worker) - began)
    return {"latency": median(waits) * 1e3}


async def recovery(subject: Subject) -> Figures:
    """From SIGKILL of a job's worker until a second worker, already up, starts the job again."""
    victim, producer = await _worker(subject, hangs=True), await _producer(subject)
    await producer.submit(0, 0)
    await announced(victim)
    heir = await _worker(subject, hangs=True)
    victim.kill()
    killed = time.monotonic()
    return {"recovery": await announced(heir) - killed}


async def announced(worker: Process) -> float:
    """The next time that the worker prints."""
    async with asyncio.timeout(PATIENCE):
        line = await worker.stdout.readline()
    check(line, "the worker exited")
    return float(line)


async def _worker(subject: Subject, hangs: bool) -> Process:
    arguments = Trial(subject.name, "remote:serve", {"hangs": hangs}).arguments(subject.url)
    worker = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=PIPE)
    await announced(worker)
    return worker


async def _producer(subject: Subject) -> System:
    system = subject.build(announce)
    await system.open_to_submit()
    return system
