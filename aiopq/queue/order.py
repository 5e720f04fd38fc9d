"""What every policy's data structure can do."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Protocol, TypeVar

T = TypeVar("T")

Arrival = Callable[[T], int]  # Gives an item's number in the order of arrival


class Order(Protocol[T]):
    """Unbounded, synchronous, and it never compares items.

    Whoever removes or moves an item must have added that object only once, and must name the
    priority and tenant that it was added with.
    """

    size: int

    @property
    def reserved_turn(self) -> bool:
        """Whether the latest `pop` was a reserved turn."""

    def push(self, item: T, priority: float, tenant: Hashable) -> None: ...

    def insert(self, item: T, priority: float, tenant: Hashable) -> None:
        """Add an item that arrived earlier. One whose arrival is negative goes before all."""

    def pop(self) -> T: ...

    def peek(self) -> T: ...

    def remove(self, item: T, priority: float, tenant: Hashable) -> None: ...

    def move(self, item: T, priority: float, tenant: Hashable, to: float) -> None:
        """Give an item another priority."""

    def top(self) -> T:
        """The item that would be next if no turn were reserved."""

    def groups(self) -> Iterator[tuple[T, int]]:
        """The first item and the size of each group that shares a priority and tenant."""

    def items(self) -> Iterable[T]: ...
