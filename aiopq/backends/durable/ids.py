"""Ids for stored jobs. They have the form of `make_id`'s, by the store's clock."""

import secrets
from collections.abc import Callable, Iterator

_RANDOM_BYTES, _IDS_PER_DRAW = 9, 256


def new_ids(epoch: Callable[[], float]) -> Iterator[str]:
    """One process's ids always increase."""
    latest = 0
    while True:
        # A system call for each id would be a tenth of a submit's cost.
        drawn = secrets.token_bytes(_RANDOM_BYTES * _IDS_PER_DRAW).hex(" ", _RANDOM_BYTES)
        for random in drawn.split():
            latest = max(latest + 1, int(epoch() * 1_000_000))
            yield f"{latest:014x}{random}"
