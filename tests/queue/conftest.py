import asyncio
from concurrent.futures import Future
from threading import Thread

import pytest

import aiopq


@pytest.fixture(params=[aiopq.Fair(), aiopq.Frontier(), aiopq.Strict()], ids=repr)
def policy(request):
    return request.param


@pytest.fixture
async def begin():
    """Starts a coroutine, and returns its task once it waits or has ended."""
    tasks = []

    async def begin(coroutine):
        tasks.append(asyncio.create_task(coroutine))
        await asyncio.sleep(0)
        return tasks[-1]

    yield begin
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.fixture
def in_thread():
    """Starts a call on a daemon thread, so that one that hangs fails only its own test."""

    def in_thread(call, *args, **kwargs):
        outcome = Future()

        def run():
            try:
                outcome.set_result(call(*args, **kwargs))
            except Exception as error:
                outcome.set_exception(error)

        Thread(target=run, daemon=True).start()
        return outcome

    return in_thread
