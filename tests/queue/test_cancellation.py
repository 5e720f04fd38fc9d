"""A wait can be cancelled at any moment, by any means."""

import asyncio
import gc
import time
import tracemalloc
import weakref

import anyio
import pytest
import uvloop
from hypothesis import given
from hypothesis import strategies as st

import aiopq
from aiopq import HIGH, BoundedPriorityQueue
from tests.queue.model import POLICIES, drain, priorities, seeded, settle, tenants

both_loops = pytest.mark.both_loops


class Payload:
    pass


async def by_task(coroutine, offer):
    offer(asyncio.current_task().cancel)
    return await coroutine


async def by_timeout(coroutine, offer):
    async with asyncio.timeout(None) as scope:
        offer(lambda: scope.reschedule(0))
        return await coroutine


async def by_cancel_scope(coroutine, offer):
    with anyio.CancelScope() as scope:
        offer(scope.cancel)
        return await coroutine


async def by_task_group(coroutine, offer):
    results = [None]

    async def child():
        results.append(await coroutine)

    async with anyio.create_task_group() as group:
        offer(group.cancel_scope.cancel)
        group.start_soon(child)
    return results[-1]


@pytest.fixture(params=[by_task, by_timeout, by_cancel_scope, by_task_group])
def cancellable(request, begin):
    """Starts a wait, and returns its task with the function that cancels it."""

    async def cancellable(coroutine):
        offered = []
        task = await begin(request.param(coroutine, offered.append))
        await settle()
        return task, offered[0]

    return cancellable


def result_of(task):
    return None if task.cancelled() or task.exception() else task.result()


@both_loops
@pytest.mark.parametrize("cancel_first", [True, False])
async def test_a_getter_cancelled_as_an_item_arrives_takes_it_or_passes_it_on(
    cancellable, begin, cancel_first
):
    queue = BoundedPriorityQueue(1)
    first, cancel = await cancellable(queue.get())
    second = await begin(queue.get())
    for step in [cancel, lambda: queue.put_nowait("item")][:: 1 if cancel_first else -1]:
        step()
    await settle()
    assert first.done() and queue.empty()
    assert [result_of(it) for it in (first, second) if it.done()] in (["item"], [None, "item"])


@both_loops
@pytest.mark.parametrize("put_after", [0.01, 0.03], ids=["put first", "timeout first"])
async def test_an_item_that_meets_a_timeout_is_delivered_once_or_keeps_its_place(begin, put_after):
    queue = BoundedPriorityQueue(2)
    getter = await begin(queue.get(timeout=0.02))
    asyncio.get_running_loop().call_later(put_after, lambda: [*map(queue.put_nowait, "ab")])
    time.sleep(0.04)  # Both timers are now due in one turn.
    await asyncio.wait([getter])
    await settle()
    assert (result_of(getter), drain(queue)) in [("a", ["b"]), (None, ["a", "b"])]


@both_loops
@pytest.mark.parametrize("cancel_first", [True, False])
async def test_the_room_of_a_cancelled_producer_goes_to_the_next_and_not_to_a_newcomer(
    policy, begin, cancel_first
):
    queue = BoundedPriorityQueue(1, policy)
    queue.put_nowait("old")
    first = await begin(queue.put("first"))
    await begin(queue.put("second"))
    for step in [first.cancel, queue.get_nowait][:: 1 if cancel_first else -1]:
        step()
    with pytest.raises(aiopq.QueueFull):
        queue.put_nowait("newcomer", HIGH)
    await begin(queue.put("newcomer"))
    assert [await queue.get(), await queue.get()] == ["second", "newcomer"]
    assert first.cancelled() and not queue.full()


@both_loops
@pytest.mark.parametrize("cancel_first", [True, False])
async def test_a_producer_cancelled_as_room_comes_free_adds_its_item_only_if_it_returns(
    cancellable, begin, cancel_first
):
    async def put(item):
        await queue.put(item)
        return item

    queue = BoundedPriorityQueue(1)
    queue.put_nowait("old")
    first, cancel = await cancellable(put("first"))
    await begin(put("second"))
    for step in [cancel, queue.get_nowait][:: 1 if cancel_first else -1]:
        step()
    await settle()
    assert drain(queue) == [result_of(first) or "second"]


@both_loops
async def test_a_cancelled_join_does_not_end_a_later_one(begin):
    queue = BoundedPriorityQueue(1)
    queue.put_nowait("a")
    joiner = await begin(queue.join())
    queue.clear()
    joiner.cancel()
    queue.put_nowait("b")
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await queue.join()


@both_loops
@pytest.mark.parametrize(
    ("wait", "policy"),
    [("get", aiopq.Fair()), ("put", aiopq.Fair()), ("put", aiopq.Frontier())],
    ids=str,
)
async def test_ten_thousand_cancelled_waits_leave_nothing_behind(wait, policy, begin):
    queue, payloads = BoundedPriorityQueue(1, policy), weakref.WeakSet()

    def new_wait(number):
        if wait == "get":
            return queue.get()
        payloads.add(payload := Payload())
        return queue.put(payload, number % 3, f"tenant {number % 2}")

    if wait == "put":
        queue.put_nowait("old")
    survivor = await begin(new_wait(0))
    gc.collect()
    objects = len(gc.get_objects())
    tasks = [asyncio.create_task(new_wait(number)) for number in range(10_000)]
    await settle()
    while tasks:
        tasks.pop(len(tasks) // 2).cancel()
    await settle()
    gc.collect()
    assert len(gc.get_objects()) - objects < 500
    assert len(payloads) == (wait == "put")
    queue.get_nowait() if wait == "put" else queue.put_nowait("new")
    await survivor


@pytest.mark.parametrize("varies", ["priority", "tenant"])
def test_levels_and_tenants_that_are_gone_are_forgotten(policy, varies):
    queue = BoundedPriorityQueue(2, policy)
    queue.put_nowait("stays", -1)
    tracemalloc.start()
    try:
        for number in range(3000):
            queue.put_nowait(number, **{varies: number})
            queue.get_nowait()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 500_000  # Keeping them all takes over 2 MB.


timeouts = st.sampled_from([None, None, 0])
steps = st.one_of(
    st.tuples(st.just("put"), priorities, tenants, timeouts),
    st.tuples(st.just("get"), timeouts),
    st.tuples(st.just("cancel"), st.integers(0, 20)),
    st.sampled_from([("put_nowait",), ("get_nowait",), ("turn",), ("turn",), ("settle",)]),
)


class Crowd:
    """Uses a queue from many tasks, and holds it to a set of the items that should be inside."""

    def __init__(self, queue):
        self._queue = queue
        self._inside = set()
        self._tasks = {}

    async def play(self, script):
        queue = self._queue
        for number, (action, *args) in enumerate(script):
            match action:
                case "put":
                    self._tasks[asyncio.create_task(self._put(number, *args))] = action
                case "get":
                    self._tasks[asyncio.create_task(self._get(*args))] = action
                case "cancel" if waiting := self._waiting("put", "get"):
                    waiting[args[0] % len(waiting)].cancel()
                case "put_nowait" if not queue.full():
                    queue.put_nowait(number)
                    self._inside.add(number)
                case "get_nowait" if not queue.empty():
                    self._inside.remove(queue.get_nowait())
                case "turn":
                    await asyncio.sleep(0)
                case "settle":
                    await self._check_at_rest()
            assert len(queue) == len(self._inside) <= queue.maxsize
        await self._check_at_rest()
        queue.close()
        for outcome in await asyncio.gather(*self._tasks, return_exceptions=True):
            expected = TimeoutError | aiopq.QueueClosed | asyncio.CancelledError | None
            assert isinstance(outcome, expected)
        assert set(drain(queue)) == self._inside

    async def _check_at_rest(self):
        """No wake-up was lost and no place has leaked."""
        waiting = None
        while waiting != (waiting := self._waiting("put", "get")):
            await settle()
        assert self._queue.full() == (len(self._inside) == self._queue.maxsize)
        assert self._queue.full() or not self._waiting("put")
        assert self._queue.empty() or not self._waiting("get")

    def _waiting(self, *actions):
        return [task for task, does in self._tasks.items() if does in actions and not task.done()]

    async def _put(self, item, *options):
        await self._queue.put(item, *options)
        self._inside.add(item)

    async def _get(self, timeout):
        self._inside.remove(await self._queue.get(timeout))


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@seeded
@given(st.integers(1, 3), st.one_of(*POLICIES.values()), st.lists(steps, min_size=40, max_size=100))
def test_random_puts_gets_timeouts_and_cancels_lose_and_add_nothing(run, maxsize, policy, script):
    run(Crowd(BoundedPriorityQueue(maxsize, policy)).play(script))
