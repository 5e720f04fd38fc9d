"""A stored job, as the worker that has leased it holds it."""

from aiopq.backends.durable.rows import parse_gate
from aiopq.backends.durable.traces import parse_trace
from aiopq.backends.durable.wire import Stored
from aiopq.jobs.record import Definition, Record
from aiopq.jobs.states import RUNNING

_EXTRAS = frozenset({"trace", "detached", "deadline", "error", "holds"})


class Claim(Record):
    """Its arguments stay in `body` until it starts."""

    __slots__ = ("id", "reserved_turn", "row", "token")

    id: str  # No property: it is known from the start.

    def __init__(self, definition: Definition, stored: Stored, offset: float) -> None:
        """`offset` leads from this process's clock to the store's."""
        row, self.body = stored
        Record.__init__(self, definition, (), None, row["lane"], row["priority"], row.get("tenant"))
        self.row = row
        self.id = self.known_id = row["id"]
        self.state = RUNNING
        self.token = row.get("token", "")
        self.attempt = row.get("attempt", 0)
        self.depth = row.get("depth", 0)
        self.ready = (row.get("ready") or row["submitted"]) / 1000 - offset
        self.reserved_turn = False
        if row.keys().isdisjoint(_EXTRAS):
            return
        extras = self.extend()
        extras.trace = parse_trace(row.get("trace"))
        extras.detached = "detached" in row
        extras.error = row.get("error")
        extras.holds = tuple(map(parse_gate, row.get("holds", ())))
        if "deadline" in row:
            extras.deadline = row["deadline"] / 1000 - offset
