"""Checks of ids and filters."""

import re
from typing import Any

from aiopq import checks
from aiopq.backends.port import Query
from aiopq.checks import optional
from aiopq.jobs.states import REASONS, STATES

LONGEST_PAGE = 100_000


def check_id(value: Any) -> str:
    """Tidy an id as a user may have pasted it. Text that is no id simply matches no job."""
    if not isinstance(value, str):
        raise TypeError(f"a job's id is a str, not {value!r}")
    return value[:100].strip().lower().encode("ascii", "replace").decode()


def _check_cursor(name: str, value: Any) -> str:
    if not re.fullmatch("[0-9a-f]{32}", job_id := check_id(value)):
        raise ValueError(f"{name} must be the id of the previous page's last job, not {value!r}")
    return job_id


_CHECKS: dict[str, checks.Check] = {
    "state": optional(lambda name, value: checks.one_of(name, value, STATES)),
    "reason": optional(lambda name, value: checks.one_of(name, value, REASONS)),
    "task": optional(lambda name, value: checks.label(name, getattr(value, "name", value))),
    "tenant": optional(checks.label),
    "limit": lambda name, value: checks.integer(name, value, 1, LONGEST_PAGE),
    "after": optional(_check_cursor),
}


def make_query(**filters: Any) -> Query:
    return Query(**checks.keywords("a listing", filters, _CHECKS))
