"""An application for `aiopq worker`, or to run as a script, that times its own backlog."""

import asyncio
import itertools
import os
import time

import uvloop

import aiopq

SIZE = int(os.environ["BENCHMARK_SIZE"])

scheduler = aiopq.Scheduler(os.environ["BENCHMARK_URL"])
runs = itertools.count(1)


@scheduler.task(name="job")
async def job(a: int, b: int) -> None:
    if next(runs) in (1, SIZE):
        print("\nstarted", time.monotonic(), flush=True)


async def embed() -> None:
    async with scheduler:
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(embed())
