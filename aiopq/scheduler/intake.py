"""The way in for every job that needs more than a place in a queue."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar

from aiopq import checks
from aiopq.backends.port import Admission
from aiopq.errors import NotRunning, QueueFull, StoreUnavailable
from aiopq.jobs.limits import DEBOUNCE, GateName
from aiopq.jobs.record import Extras, Record
from aiopq.scheduler.current import CURRENT
from aiopq.scheduler.options import PLAIN

if TYPE_CHECKING:
    from aiopq.scheduler.core import Core
    from aiopq.scheduler.engine import Engine

J = TypeVar("J", bound=Record)

_UNSET = object()
_UNBOUNDED = Admission(bounded=False)


class Intake:
    def __init__(self, core: Core, engine: Engine, default_wait: float | None) -> None:
        self._core = core
        self._engine = engine
        self._lanes = core.settings.slots
        self._carry = core.settings.carry
        self._usual = Admission(bounded=True, wait=default_wait)

    def receive(self, jobs: Sequence[Record], options: dict[str, Any]) -> bool:
        """Write into jobs of one task all that the caller gives them, and say if `capacity` binds.

        It does not bind a delayed job, nor a child, which could be waiting for its parent's slot.
        """
        engine = self._engine
        if engine.stopping:
            engine.check_accepting()
        parent = CURRENT.get() and engine.current_job()
        carried = self._carried() if self._carry else None
        plain = PLAIN.issuperset(options)
        for job in jobs:
            if parent:
                if options.get("priority") is None:
                    job.priority = parent.priority
                if job.tenant is None:
                    job.tenant = parent.tenant
            if not plain:
                self._apply(job, options)
            if job.definition.limits:
                _add_gates(job)
            if carried:
                job.extend().carried = carried
        if parent and "wait" not in options:
            return False
        return plain or not jobs[0].more.detached

    async def admit(self, jobs: list[J], options: dict[str, Any], bounded: bool) -> list[J]:
        """Hand received jobs to the backend. Where a key is taken, its holder stands in."""
        core, first = self._core, jobs[0]
        backend = core.backend
        if first.lane not in self._lanes:  # configure() can drop one.
            checks.one_of("lane", first.lane, self._lanes)
        for job in jobs:
            backend.check(job)
        admission = self._usual if bounded else _UNBOUNDED
        admit = backend.admit
        if bounded and "wait" in options:
            admission = Admission(bounded=True, wait=options["wait"])
            if self._engine.current_job():
                admit = self._admit_child
        observer = core.telemetry.observer()
        accepted: list[Any] = []
        try:
            if observer:
                with observer.sending(jobs, accepted):
                    await admit(jobs, admission, accepted)
            else:
                await admit(jobs, admission, accepted)
        except (QueueFull, StoreUnavailable, NotRunning) as error:
            error.accepted = accepted
            if isinstance(error, QueueFull):
                backend.rejected(first.lane)
                if observer:
                    observer.rejected(first)
            raise
        return accepted

    def prepare(self, job: Record, options: dict[str, Any]) -> None:
        """Get a schedule's job ready. It takes nothing from the caller but its options."""
        self._apply(job, options)
        if job.definition.limits:
            _add_gates(job)
        self._core.backend.check(job)

    def _apply(self, job: Record, options: dict[str, Any]) -> None:
        extras = job.extras = Extras()
        for name in options:
            value = options[name]
            if name == "timeout":
                extras.timeout = value or 0  # None lifts the task's timeout.
            elif value is None or name in PLAIN:
                continue
            elif name == "key":
                extras.key = value
            elif name == "after":
                extras.after = self._own_jobs(value)
            else:
                extras.timed = True
                if name == "delay":
                    extras.delay, extras.detached = value, value > 0
                elif name == "at":
                    extras.at = value.timestamp()
                    extras.detached = value.timestamp() > self._core.backend.epoch()
                elif name == "debounce":
                    _debounce(job, options.get("key"), value)
                elif isinstance(value, datetime):
                    extras.expires_at = value.timestamp()
                else:
                    extras.expires_in = value

    def _own_jobs(self, jobs: tuple[Record | str, ...]) -> tuple[Record | str, ...]:
        for job in jobs:
            if not isinstance(job, str) and job.definition.owner is not self._core:
                raise ValueError(f"after= names {job!r}, which belongs to another scheduler")
        return jobs

    async def _admit_child(
        self, jobs: Sequence[Record], admission: Admission, accepted: list[Record]
    ) -> None:
        try:
            await self._core.backend.admit(jobs, admission, accepted)
        except NotRunning:
            if not self._engine.current_job():
                raise
            # A stop ends every wait for room, but it still takes children.
            await self._core.backend.admit(jobs, _UNBOUNDED, accepted)

    def _carried(self) -> dict[str, Any]:
        values = ((variable.name, variable.get(_UNSET)) for variable in self._carry)
        return {name: value for name, value in values if value is not _UNSET}


def _debounce(job: Record, key: str | None, quiet: float) -> None:
    if key is None:
        raise ValueError("debounce= needs key=, to say which submits are one and the same")
    extras = job.extend()
    extras.debounce = extras.delay = quiet
    extras.detached = True
    extras.gates = ((DEBOUNCE.name, json.dumps([job.definition.name, job.tenant, key])),)


def _add_gates(job: Record) -> None:
    gates: tuple[GateName, ...] = ()
    for limit, key_of in job.definition.limits:
        key: object = ""
        try:
            if key_of:
                key = key_of(*job.args, **job.kwargs) if job.kwargs else key_of(*job.args)
            text = key if type(key) is str else _as_text(key)
            gate = limit.name, text and checks.label("its key", text)
        except Exception as error:
            raise ValueError(
                f"the key function of the limit {limit.name!r} failed on the arguments of "
                f"{job.definition.name}, so the job was not submitted: {error!r}"
            ) from error
        if gate not in gates:
            gates += (gate,)
    extras = job.extend()
    extras.gates = gates + extras.gates


def _as_text(key: object) -> str:
    kind = type(key)
    if kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:
        raise TypeError(f"a {kind.__name__} has no text of its own; return a str or a number")
    return key if isinstance(key, str) else str(key)
