"""Ids for stored jobs, by the store's clock."""

from collections.abc import Callable, Iterator

from aiopq.jobs.record import make_id


def new_ids(epoch: Callable[[], float]) -> Iterator[str]:
    """One process's ids always increase."""
    latest = 0
    while True:
        latest = max(latest + 1, int(epoch() * 1_000_000))
        yield make_id(latest)
