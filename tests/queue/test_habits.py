"""What the queue does while nothing goes wrong, and what it says to bad input."""

import asyncio
import math
from datetime import timedelta

import pytest

import aiopq
from aiopq import HIGH, LOW, BoundedPriorityQueue, QueueClosed
from tests.queue.model import drain, settle


def holding(*items, maxsize=None, **options):
    queue = BoundedPriorityQueue(maxsize or len(items), **options)
    for item in items:
        queue.put_nowait(item)
    return queue


def test_it_tells_its_size():
    queue = BoundedPriorityQueue[str](2)
    seen = []
    for item in "ab":
        seen.append((len(queue), queue.qsize(), queue.empty(), queue.full()))
        queue.put_nowait(item)
    assert seen == [(0, 0, True, False), (1, 1, False, False)]
    assert queue.full() and queue.maxsize == 2
    assert repr(queue) == "<BoundedPriorityQueue 2/2>"


def test_full_and_empty_are_also_the_errors_of_asyncio():
    queue = holding("a")
    with pytest.raises(asyncio.QueueFull) as full:
        queue.put_nowait("b")
    assert drain(queue) == ["a"]
    with pytest.raises(asyncio.QueueEmpty) as empty:
        queue.get_nowait()
    assert (full.type, empty.type) == (aiopq.QueueFull, aiopq.QueueEmpty)
    with pytest.raises(aiopq.QueueEmpty):
        queue.peek()


async def test_key_gives_the_priority_unless_the_put_names_one(begin):
    queue = holding("a", "ccc", maxsize=3, key=len)
    await queue.put("zeroed", 0)
    for item in "bb", "dddd":
        await begin(queue.put(item))
    assert [await queue.get() for _ in range(2)] == ["ccc", "a"]
    await settle()
    assert drain(queue) == ["dddd", "bb", "zeroed"]


async def test_getters_are_served_in_the_order_in_which_they_came(begin):
    queue = BoundedPriorityQueue(3)
    getters = [await begin(queue.get()) for _ in range(3)]
    for item in "abc":
        queue.put_nowait(item)
    assert await asyncio.gather(*getters) == list("abc")


async def test_a_getter_whose_item_was_snatched_stays_first(begin):
    queue = BoundedPriorityQueue(3)
    first, second = await begin(queue.get()), await begin(queue.get())
    queue.put_nowait("snatched")
    queue.get_nowait()
    await settle()
    queue.put_nowait("next")
    assert await first == "next"
    assert not second.done()


@pytest.mark.parametrize(
    ("policy", "order"),
    [
        (aiopq.Strict(), "a1 b1 a2 a3 low"),
        (aiopq.Fair(2), "a1 b1 low a2 a3"),
        (aiopq.Frontier(1), "a1 low a2 a3 b1"),
    ],
)
async def test_blocked_producers_get_room_by_the_policy(policy, order, begin):
    queue = holding("first", policy=policy)
    await begin(queue.put("low", LOW))
    for item in "a1", "a2", "a3", "b1":
        await begin(queue.put(item, HIGH, tenant=item[0]))
    assert [await queue.get() for _ in range(6)] == ["first", *order.split()]


async def test_a_newcomer_cannot_take_the_room_of_a_blocked_producer(policy, begin):
    queue = holding("first", policy=policy)
    await begin(queue.put("patient", LOW))
    queue.get_nowait()
    assert queue.full()
    with pytest.raises(aiopq.QueueFull):
        queue.put_nowait("pushy", HIGH)
    with pytest.raises(TimeoutError):
        await queue.put("pushy", HIGH, timeout=0)
    assert drain(queue) == ["patient"]


@pytest.mark.both_loops
@pytest.mark.parametrize("timeout", [0, 0.002, timedelta(milliseconds=2)])
async def test_a_timeout_only_ends_a_call_that_has_to_wait(timeout):
    queue = BoundedPriorityQueue(1)
    await queue.put("a", timeout=timeout)
    with pytest.raises(TimeoutError):
        await queue.put("b", timeout=timeout)
    assert await queue.get(timeout=timeout) == "a"
    with pytest.raises(TimeoutError):
        await queue.get(timeout=timeout)


async def test_a_closed_queue_refuses_puts_and_drains():
    queue = holding("a", "b", maxsize=3)
    queue.close()
    queue.close()
    assert queue.closed
    with pytest.raises(QueueClosed):
        await queue.put("c")
    assert [item async for item in queue] == ["a", "b"]
    for call in queue.get_nowait, queue.peek, lambda: queue.put_nowait("c"):
        with pytest.raises(QueueClosed):
            call()


async def test_closing_ends_the_waits_of_getters(begin):
    queue = BoundedPriorityQueue(1)
    getters = [await begin(queue.get()) for _ in range(3)]
    queue.put_nowait("last")
    queue.close()
    last, *errors = await asyncio.gather(*getters, return_exceptions=True)
    assert (last, *map(type, errors)) == ("last", QueueClosed, QueueClosed)


async def test_closing_refuses_blocked_producers_even_one_that_was_just_given_room(begin):
    queue = holding("a")
    producers = [await begin(queue.put(item)) for item in "bc"]
    queue.get_nowait()
    queue.close()
    errors = await asyncio.gather(*producers, return_exceptions=True)
    assert list(map(type, errors)) == [QueueClosed] * 2
    assert queue.empty() and not queue.full()


async def test_join_waits_until_every_item_is_done(begin):
    queue = holding("a", "b")
    joiners = [await begin(queue.join()) for _ in range(2)]
    drain(queue)
    queue.task_done()
    await settle()
    assert not any(joiner.done() for joiner in joiners)
    queue.task_done()
    await asyncio.gather(*joiners, queue.join())
    with pytest.raises(ValueError, match="more times than there were items"):
        queue.task_done()


async def test_clear_returns_the_items_and_counts_them_as_done(begin):
    queue = holding(1, 3, 2, key=int)
    joiner = await begin(queue.join())
    assert queue.clear() == [3, 2, 1]
    await joiner


async def test_clear_makes_room_for_blocked_producers(begin):
    queue = holding("a", "b")
    producers = [await begin(queue.put(item)) for item in "cde"]
    assert queue.clear() == ["a", "b"]
    await settle()
    assert [producer.done() for producer in producers] == [True, True, False]


def test_clear_loses_no_item_that_was_called_done_too_soon():
    queue = holding("a", "b")
    queue.task_done()
    assert queue.clear() == ["a", "b"]


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: BoundedPriorityQueue(0), ValueError, "maxsize must be from 1"),
        (lambda: BoundedPriorityQueue(1.5), TypeError, "maxsize must be an integer"),
        (lambda: BoundedPriorityQueue(1, aiopq.Fair), TypeError, r"policy must be Fair\(\)"),
        (lambda: BoundedPriorityQueue(1, key="priority"), TypeError, "key must be a function"),
        (lambda: aiopq.Fair(-1), ValueError, "max_deferment must be from 0"),
        (lambda: aiopq.Frontier("9"), TypeError, "max_deferment must be an integer"),
    ],
)
def test_a_bad_setting_is_refused(make, error, cause):
    with pytest.raises(error, match=cause):
        make()


@pytest.mark.parametrize("maxsize", [1, 2], ids=["full", "with room"])
@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("priority", math.nan, ValueError),
        ("priority", "high", TypeError),
        ("priority", [1], TypeError),
        ("tenant", ["acme"], TypeError),
        ("tenant", math.nan, ValueError),
        ("timeout", -1, ValueError),
        ("timeout", math.nan, ValueError),
        ("timeout", "1", TypeError),
    ],
)
async def test_a_bad_put_fails_at_once_and_changes_nothing(policy, maxsize, name, value, error):
    queue = holding("a", maxsize=maxsize, policy=policy)
    with pytest.raises(error, match=f"{name} must be"):
        await queue.put("bad", **{name: value})
    assert drain(queue) == ["a"]
    for item in range(maxsize):
        queue.put_nowait(item)
    assert queue.full()


async def test_a_get_with_a_bad_timeout_takes_nothing():
    queue = holding("a")
    with pytest.raises(ValueError, match="timeout must be"):
        await queue.get(timeout=-1)
    assert drain(queue) == ["a"]
