"""An application that prints what becomes of its jobs and requests."""

import asyncio

from fastapi import FastAPI, HTTPException

import aiopq

scheduler = aiopq.Scheduler(workers=1, capacity=1, lanes={"express": 1}, grace=0.5)
app = FastAPI(lifespan=scheduler.lifespan)


@scheduler.task(lane="express")
async def short():
    while scheduler.health().running:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    print("the short job has finished")


@scheduler.task
async def long():
    print("a long job has started")
    await asyncio.Event().wait()


@scheduler.on_dead
async def save(letter):
    print(f"saved {letter.id}: {letter.reason}")


@app.post("/submit/{name}")
async def submit(name: str):
    print("submitting")
    try:
        return (await {"short": short, "long": long}[name].submit()).id
    except aiopq.QueueFull:
        raise HTTPException(503) from None


@app.post("/await")
async def await_long():
    await (await long.submit())
