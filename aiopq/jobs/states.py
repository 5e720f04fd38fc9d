"""The states of a job, and the reasons for which it can die."""

from typing import Final, Literal, get_args

State = Literal[
    "scheduled", "blocked", "queued", "running", "retrying", "done", "dead", "cancelled"
]
Reason = Literal[
    "failed",
    "timeout",
    "expired",
    "crashed",
    "unknown_task",
    "undecodable",
    "dependency",
    "shutdown",
]

SCHEDULED: Final = "scheduled"
BLOCKED: Final = "blocked"
QUEUED: Final = "queued"
RUNNING: Final = "running"
RETRYING: Final = "retrying"
DONE: Final = "done"
DEAD: Final = "dead"
CANCELLED: Final = "cancelled"

STATES: Final[tuple[State, ...]] = get_args(State)
REASONS: Final[tuple[Reason, ...]] = get_args(Reason)
FINAL: Final = frozenset({DONE, DEAD, CANCELLED})
UNFINISHED: Final[tuple[State, ...]] = (SCHEDULED, BLOCKED, QUEUED, RUNNING, RETRYING)
WAITING: Final[tuple[State, ...]] = (BLOCKED, QUEUED, RETRYING)  # What `capacity` bounds
