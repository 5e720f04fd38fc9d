"""Writes into a job what its options and its task's limits ask for."""

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any

from aiopq import checks
from aiopq.jobs.limits import DEBOUNCE, GateName, Limit
from aiopq.jobs.record import Extras, Record
from aiopq.scheduler.options import PLAIN


def set_terms(job: Record, options: dict[str, Any]) -> bool:
    """Say whether the job is due at once. Its tenant must be settled, since keys go by it."""
    extras = job.extras = job.extras or Extras()
    for limit, key_of in job.definition.limits:
        if (gate := _gate_of(job, limit, key_of)) not in extras.gates:
            extras.gates += (gate,)
    for name in options:
        value = options[name]
        if name == "timeout":
            extras.timeout = value or 0  # None lifts the task's timeout.
        elif value is None or name in PLAIN:
            continue
        elif name == "key":
            extras.key = job.definition.name, job.tenant, value
        elif name == "after":
            extras.after = _own_jobs(job, value)
        else:
            extras.timed = True
            if name == "delay":
                extras.delay, extras.detached = value, value > 0
            elif name == "at":
                extras.at = value.timestamp()
                extras.detached = value.timestamp() > job.definition.owner.backend.epoch()
            elif name == "debounce":
                _debounce(job, extras, options.get("key"), value)
            elif isinstance(value, datetime):
                extras.expires_at = value.timestamp()
            else:
                extras.expires_in = value
    return not extras.detached


def _own_jobs(job: Record, others: tuple[Record | str, ...]) -> tuple[Record | str, ...]:
    for other in others:
        if not isinstance(other, str) and other.definition.owner is not job.definition.owner:
            raise ValueError(f"after= names {other!r}, which belongs to another scheduler")
    return others


def _debounce(job: Record, extras: Extras, key: str | None, quiet: float) -> None:
    if key is None:
        raise ValueError("debounce= needs key=, to say which submits are one and the same")
    extras.debounce = extras.delay = quiet
    extras.detached = True
    extras.gates += ((DEBOUNCE.name, json.dumps([job.definition.name, job.tenant, key])),)


def _gate_of(job: Record, limit: Limit, key_of: Callable[..., object] | None) -> GateName:
    if key_of is None:
        return limit.name, ""
    try:
        key = key_of(*job.args, **job.kwargs) if job.kwargs else key_of(*job.args)
        text = key if type(key) is str else _as_text(key)
        return limit.name, text and checks.label("its key", text)
    except Exception as error:
        raise ValueError(
            f"the key function of the limit {limit.name!r} failed on the arguments of "
            f"{job.definition.name}, so the job was not submitted: {error!r}"
        ) from error


def _as_text(key: object) -> str:
    kind = type(key)
    if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:
        raise TypeError(f"a {kind.__name__} has no text of its own; return a str or a number")
    return key if isinstance(key, str) else str(key)
