"""The queue between threads and loops."""

import asyncio
import time
from concurrent.futures import wait
from contextlib import suppress

import pytest
import uvloop

import aiopq
from aiopq import HIGH, LOW, BoundedPriorityQueue
from tests.queue.model import drain

both_loops = pytest.mark.both_loops
PATIENCE = 10


def blocks(call):
    return not wait([call], timeout=0.03).done


def produce(queue, items):
    for item in items:
        queue.put_sync(item, item % 3)


def consume(queue):
    taken = []
    with suppress(aiopq.QueueClosed):
        while True:
            taken.append(queue.get_sync())
            queue.task_done()
    return taken


def pass_items_between_threads(queue, in_thread):
    consumers = [in_thread(consume, queue) for _ in range(3)]
    producers = [in_thread(produce, queue, range(first, 300, 3)) for first in range(3)]
    for producer in producers:
        producer.result(PATIENCE)
    queue.close()
    return sorted(item for consumer in consumers for item in consumer.result(PATIENCE))


def test_threads_share_a_queue_without_any_loop(in_thread):
    assert pass_items_between_threads(BoundedPriorityQueue(2), in_thread) == list(range(300))


@both_loops
async def test_threads_share_a_queue_that_belongs_to_a_loop(in_thread):
    queue = BoundedPriorityQueue(2)
    assert await asyncio.to_thread(pass_items_between_threads, queue, in_thread) == list(range(300))
    await queue.join()


@both_loops
async def test_a_thread_feeds_the_loop_and_closes_the_queue(in_thread):
    def feed():
        produce(queue, range(0, 60, 3))
        queue.put_nowait(60)
        queue.close()

    queue = BoundedPriorityQueue(30)
    in_thread(feed)
    assert [item async for item in queue] == list(range(0, 61, 3))


@pytest.mark.parametrize("call", ["close", "task_done", "get_nowait", "clear"])
async def test_a_call_from_a_thread_wakes_the_loop_safely(call, begin):
    asyncio.get_running_loop().set_debug(True)  # It now refuses what is not thread-safe.
    queue = BoundedPriorityQueue(1)
    queue.put_nowait("a")
    waiter = await begin(queue.join() if call == "task_done" else queue.put("b"))
    await asyncio.to_thread(getattr(queue, call))
    await asyncio.wait([waiter], timeout=PATIENCE)
    assert waiter.done()


async def test_a_blocked_thread_gets_room_by_the_policy(in_thread, begin):
    queue = BoundedPriorityQueue(1)
    queue.put_nowait("old")
    await begin(queue.put("low", LOW))
    assert await asyncio.to_thread(blocks, in_thread(queue.put_sync, "high", HIGH))
    assert [await queue.get() for _ in range(3)] == ["old", "high", "low"]


def time_out_both_ways(queue):
    with pytest.raises(TimeoutError):
        queue.get_sync(timeout=0.005)
    queue.put_sync("a", timeout=0)
    with pytest.raises(TimeoutError):
        queue.put_sync("b", timeout=0.005)
    return drain(queue)


def test_a_thread_times_out_without_a_loop():
    assert time_out_both_ways(BoundedPriorityQueue(1)) == ["a"]


@both_loops
async def test_a_thread_times_out_beside_a_loop():
    assert await asyncio.to_thread(time_out_both_ways, BoundedPriorityQueue(1)) == ["a"]


def test_waiting_threads_sleep_however_long_their_timeout(in_thread):
    def get():
        began = time.thread_time()
        queue.get_sync(timeout=500 * 365 * 86400)
        return time.thread_time() - began

    queue = BoundedPriorityQueue(2)
    getters = [in_thread(get), in_thread(get)]
    assert not wait(getters, timeout=0.2).done
    for item in "ab":
        queue.put_nowait(item)
    assert sum(getter.result(PATIENCE) for getter in getters) < 0.02


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_waiting_thread_is_served_by_a_loop_that_comes_later(run, in_thread):
    async def put():
        await queue.put("a")
        return await asyncio.wrap_future(getter)

    queue = BoundedPriorityQueue(1)
    getter = in_thread(queue.get_sync)
    assert blocks(getter)
    assert run(put()) == "a"


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_waiting_thread_outlives_the_loop(run, in_thread):
    async def leave_a_getter_behind():
        queue = BoundedPriorityQueue(1)
        getter = in_thread(queue.get_sync)
        await asyncio.sleep(0.005)
        return queue, getter

    for _ in range(5):
        queue, getter = run(leave_a_getter_behind())
        queue.put_sync("a")
        assert getter.result(PATIENCE) == "a"


def test_a_waiting_thread_outlives_a_loop_that_closes_without_cancelling_its_tasks(in_thread):
    queue, loop = BoundedPriorityQueue(1), asyncio.new_event_loop()
    loop.set_exception_handler(lambda loop, error: None)  # It complains of the task that is left.

    async def leave_a_producer_behind():
        await queue.put("a")
        producer = in_thread(queue.put_sync, "b")
        while len(asyncio.all_tasks()) < 2:
            await asyncio.sleep(0)
        await asyncio.sleep(0)
        return producer

    producer = loop.run_until_complete(leave_a_producer_behind())
    loop.close()
    assert [queue.get_sync(PATIENCE), queue.get_sync(PATIENCE)] == ["a", "b"]
    producer.result(PATIENCE)


def test_a_queue_can_be_used_between_the_runs_of_its_loop(in_thread):
    queue = BoundedPriorityQueue(2)
    with asyncio.Runner() as runner:
        runner.run(queue.put("a"))
        assert in_thread(queue.get_sync).result(PATIENCE) == "a"
        queue.put_sync("b")
        assert runner.run(queue.get()) == "b"


def test_a_queue_moves_on_to_the_next_loop():
    async def hand_over():
        return await asyncio.gather(queue.get(), queue.put("a"))

    queue = BoundedPriorityQueue(1)
    assert asyncio.run(hand_over()) == uvloop.run(hand_over()) == ["a", None]


@pytest.mark.parametrize(
    "call", ["put", "put_nowait", "get", "get_nowait", "join", "clear", "close", "task_done"]
)
async def test_a_call_from_another_loop_is_refused_and_changes_nothing(call):
    async def intrude():
        await getattr(queue, call)(*["b"] * call.startswith("put"))

    queue = BoundedPriorityQueue(2)
    queue.put_nowait("a")
    with pytest.raises(aiopq.WrongContext, match=r"another event loop.*put_sync"):
        await asyncio.to_thread(asyncio.run, intrude())
    assert not queue.closed and drain(queue) == ["a"]


@pytest.mark.parametrize("used_before", [True, False])
def test_a_blocking_call_on_the_loop_is_refused(used_before):
    async def block():
        if used_before:
            await queue.join()
        with pytest.raises(aiopq.WrongContext, match=r"use `await get\(\)`"):
            queue.get_sync(timeout=1)
        with pytest.raises(aiopq.WrongContext, match=r"use `await put\(\)`"):
            queue.put_sync("a")

    queue = BoundedPriorityQueue(1)
    asyncio.run(block())
