"""Waits that can be cancelled at any moment.

Each waiter has a future of its own that carries nothing: asyncio can still cancel a task after
its future is done, and whatever the future carried would then be lost.
"""

import asyncio
from asyncio import get_running_loop
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable

from aiopq.queue.order import Order
from aiopq.queue.policies import Policy, new_order


def _is_awaited(future: asyncio.Future[None]) -> bool:
    """A queue can outlive a loop that closed without cancelling its tasks."""
    return not future.done() and not future.get_loop().is_closed()


def wake_all(futures: Iterable[asyncio.Future[None]]) -> None:
    for future in futures:
        if _is_awaited(future):
            future.set_result(None)


class Waiters(OrderedDict[asyncio.Future[None], None]):
    """Tasks that wait for a change, first come first woken. Each must check again on waking."""

    async def wait(self, *, first: bool = False) -> None:
        future = get_running_loop().create_future()
        self[future] = None
        if first:
            self.move_to_end(future, last=False)
        try:
            await future
        except BaseException:
            self.pop(future, None)
            if future.done() and not future.cancelled():
                self.wake_one()
            raise

    def wake_one(self) -> None:
        while self:
            future, _ = self.popitem(last=False)
            if _is_awaited(future):
                return future.set_result(None)
        return None

    def wake_all(self) -> None:
        wake_all(self)
        self.clear()


class _Ticket:
    __slots__ = ("future", "waiting")

    def __init__(self) -> None:
        self.future: asyncio.Future[None] = get_running_loop().create_future()
        self.waiting = True


class Room:
    """Counts free places, and gives them to blocked producers in the order of a policy.

    A place that comes free is reserved for a waiter at once, so `free` is never positive while
    anyone waits and a newcomer cannot barge in. It is negative while the room is overfilled.
    """

    __slots__ = ("_closed", "_policy", "free", "tickets")

    def __init__(self, size: int, policy: Policy) -> None:
        self.free = size
        self.tickets: Order[_Ticket] | None = None  # None while nobody waits
        self._policy = policy
        self._closed: Callable[[], Exception] | None = None

    async def acquire(self, priority: float, tenant: Hashable) -> None:
        """Take a place, waiting for one if need be."""
        if self.free > 0 or self._closed:
            self.free -= 1
        else:
            await self._wait(priority, tenant)
        if self._closed:
            self.free += 1
            raise self._closed()

    def release(self) -> None:
        self.free += 1
        if self.tickets:
            self.call_waiters()

    def call_waiters(self) -> None:
        """Hand out the free places."""
        while self.tickets and self.tickets.size and (self.free > 0 or self._closed):
            ticket = self.tickets.pop()
            ticket.waiting = False
            if _is_awaited(ticket.future):
                self.free -= 1
                ticket.future.set_result(None)
        if self.tickets and not self.tickets.size:
            self.tickets = None

    def close(self, error: Callable[[], Exception]) -> None:
        """Make all waits, now and later, raise."""
        self._closed = error
        self.call_waiters()

    async def _wait(self, priority: float, tenant: Hashable) -> None:
        ticket = _Ticket()
        tickets = self.tickets or new_order(self._policy)
        tickets.push(ticket, priority, tenant)
        self.tickets = tickets
        try:
            await ticket.future
        except BaseException:
            if ticket.waiting:
                tickets.remove(ticket, priority, tenant)
                self.call_waiters()
            elif ticket.future.done() and not ticket.future.cancelled():
                self.release()
            raise
