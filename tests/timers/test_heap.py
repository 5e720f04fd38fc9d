"""`DeadlineHeap`, in real time."""

import asyncio
import gc
import math
import random
import time
import weakref
from datetime import timedelta

import anyio
import pytest

from aiopq import DeadlineHeap

pytestmark = pytest.mark.both_loops

YEAR = 365 * 86400


class Payload:
    pass


async def waiting_getter(heap):
    getter = asyncio.create_task(heap.get())
    await asyncio.sleep(0)
    return getter


@pytest.fixture
def frozen_time(monkeypatch):
    """Makes heaps for which time is the number in the returned list, while the loop's runs on."""

    def frozen_time():
        now = [0.0]
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: now[0])
            return DeadlineHeap(), now

    return frozen_time


async def test_items_leave_by_deadline_then_by_arrival_and_cancelled_ones_never(frozen_time):
    (heap, now), draw = frozen_time(), random.Random(0)
    entries = [(draw.randrange(10), Payload()) for _ in range(1000)]
    timers = {item: heap.add(item, delay) for delay, item in entries}
    for item in draw.sample(list(timers), 900):
        assert timers.pop(item).cancel()
    now[0] = 10
    expected = [item for _, item in sorted(entries, key=lambda it: it[0]) if item in timers]
    assert [await heap.get() for _ in range(len(heap))] == expected


async def test_a_thousand_incomparable_items_with_one_deadline_leave_in_arrival_order(frozen_time):
    heap, _ = frozen_time()
    items = [Payload() for _ in range(1000)]
    for item in items:
        heap.add(item)
    assert [await heap.get() for _ in items] == items


@pytest.mark.parametrize("later", [[], [100 * YEAR], [timedelta(days=365_000)]], ids=str)
async def test_an_earlier_insert_wakes_the_getter(later):
    heap = DeadlineHeap()
    for delay in later:
        heap.add("later", delay)
    getter = await waiting_getter(heap)
    heap.add("sooner", 0.002)
    assert await getter == "sooner"
    assert len(heap) == len(later)


async def test_nothing_comes_early():
    heap, draw = DeadlineHeap(), random.Random(0)
    for _ in range(50):
        delay = draw.uniform(0, 0.003)
        heap.add(time.monotonic() + delay, delay)
        assert await heap.get() <= time.monotonic()


async def test_a_loop_that_wakes_early_neither_fires_early_nor_spins(monkeypatch):
    loop, naps = asyncio.get_running_loop(), []
    call_later = loop.call_later

    def hasty(delay, callback):
        naps.append(delay)
        return call_later(delay - 0.001 if delay > 0.002 else delay, callback)

    monkeypatch.setattr(loop, "call_later", hasty)
    heap = DeadlineHeap()
    heap.add(time.monotonic() + 0.03, 0.03)
    assert await heap.get() <= time.monotonic()
    assert 1 <= len(naps) <= 5


async def test_a_sleeping_getter_does_not_poll_and_later_inserts_leave_it_asleep(monkeypatch):
    reads, monotonic = [], time.monotonic
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: reads.append(None) or monotonic())
        heap = DeadlineHeap()
    heap.add("first", YEAR)
    getter = await waiting_getter(heap)
    heap.add("second", 2 * YEAR)
    assert reads
    reads.clear()
    await asyncio.sleep(0.05)
    assert not reads
    getter.cancel()


async def test_cancel_says_whether_the_item_was_still_there():
    heap = DeadlineHeap()
    taken, cancelled = heap.add("taken"), heap.add("cancelled")
    await heap.get()
    assert [taken.cancel(), cancelled.cancel(), cancelled.cancel()] == [False, True, False]
    assert len(heap) == 0


async def test_a_getter_sleeps_past_an_item_that_is_cancelled_meanwhile():
    heap = DeadlineHeap()
    timer = heap.add("cancelled", 0.02)
    heap.add("kept", 0.03)
    getter = await waiting_getter(heap)
    timer.cancel()
    assert await getter == "kept"


async def test_several_getters_share_the_items():
    heap = DeadlineHeap()
    getters = [await waiting_getter(heap) for _ in range(6)]
    for item in range(6):
        heap.add(item, item % 3 / 500)
    assert sorted(await asyncio.gather(*getters)) == list(range(6))


async def test_a_getter_that_is_cancelled_as_its_item_arrives_leaves_it_to_the_next():
    heap = DeadlineHeap()
    first, second = await waiting_getter(heap), await waiting_getter(heap)
    heap.add("item")
    first.cancel()
    assert await second == "item"
    assert first.cancelled()


async def test_getters_that_anyio_cancels_take_nothing():
    heap = DeadlineHeap()
    async with anyio.create_task_group() as group:
        group.start_soon(heap.get)
        with anyio.move_on_after(0.002):
            await heap.get()
        group.cancel_scope.cancel()
        heap.add("item")
    assert len(heap) == 1 and await heap.get() == "item"


async def test_cancelled_timers_and_getters_are_freed():
    heap, payloads = DeadlineHeap(), weakref.WeakSet()
    heap.add("stays on top", YEAR / 2)
    gc.collect()
    objects = len(gc.get_objects())
    for number in range(10_000):
        payloads.add(payload := Payload())
        heap.add(payload, YEAR).cancel()
        if number % 10 == 0:
            (await waiting_getter(heap)).cancel()
    del payload
    assert not payloads
    await asyncio.sleep(0.001)
    gc.collect()
    assert len(gc.get_objects()) - objects < 500
    assert len(heap) == 1


@pytest.mark.parametrize(
    ("delay", "error"),
    [
        (-1, ValueError),
        (timedelta(seconds=-1), ValueError),
        (math.nan, ValueError),
        (math.inf, ValueError),
        ("5", TypeError),
        (None, TypeError),
    ],
)
def test_a_bad_delay_is_refused(delay, error):
    heap = DeadlineHeap()
    with pytest.raises(error, match="delay must be"):
        heap.add("item", delay)
    assert len(heap) == 0
