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
from aiopq.jobs.record import Record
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
        self._usual = Admission(bounded=True, wait=default_wait)

    async def submit(self, jobs: list[J], options: dict[str, Any]) -> list[J]:
        """Submit jobs of one task. Where a key is taken, its holder stands in for the job."""
        core, first, parent = self._core, jobs[0], self._engine.current_job()
        self._engine.check_accepting()
        if first.lane not in core.settings.slots:  # configure() can drop one.
            checks.one_of("lane", first.lane, core.settings.slots)
        carried = self._carried() if core.settings.carry else None
        for job in jobs:
            if parent:
                _inherit(job, parent, options)
            if carried:
                job.extend().carried = carried
            self.prepare(job, options)
        observer = core.telemetry.observer()
        admission = self._admission(first, options, parent)
        accepted: list[Any] = []
        admit = self._admit_child if parent and admission.bounded else core.backend.admit
        try:
            if observer:
                with observer.sending(jobs):
                    await admit(jobs, admission, accepted)
            else:
                await admit(jobs, admission, accepted)
        except (QueueFull, StoreUnavailable, NotRunning) as error:
            error.accepted = accepted
            if isinstance(error, QueueFull):
                core.backend.rejected(first.lane)
                if observer:
                    observer.rejected(first)
            raise
        return accepted

    def prepare(self, job: Record, options: dict[str, Any]) -> None:
        """Write the options into the job, and refuse it now if it could never be run."""
        if options and not PLAIN.issuperset(options):
            self._apply(job, options)
        if job.definition.limits or options.get("debounce"):
            job.extend().gates = _gates(job)
        self._core.backend.check(job)

    def _apply(self, job: Record, options: dict[str, Any]) -> None:
        extras = job.extend()
        for name, value in options.items():
            if name in PLAIN:
                continue
            if name == "timeout":
                extras.timeout = value or 0  # None lifts the task's timeout.
            elif value is None:
                continue
            elif isinstance(value, datetime):
                setattr(extras, "at" if name == "at" else "expires_at", value.timestamp())
            else:
                setattr(extras, "expires_in" if name == "expires" else name, value)
        if extras.debounce:
            if extras.key is None:
                raise ValueError("debounce= needs key=, to say which submits are one and the same")
            extras.delay = extras.debounce
        if extras.delay or (extras.at is not None and extras.at > self._core.backend.epoch()):
            extras.detached = True
        for other in extras.after:
            if isinstance(other, Record) and other.definition.owner is not self._core:
                raise ValueError(f"after= names {other!r}, which belongs to another scheduler")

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

    def _admission(self, job: Record, options: dict[str, Any], parent: Record | None) -> Admission:
        # A child that waited for room could be waiting for the slot of its own parent.
        if job.more.detached or (parent and "wait" not in options):
            return _UNBOUNDED
        return Admission(bounded=True, wait=options["wait"]) if "wait" in options else self._usual

    def _carried(self) -> dict[str, Any]:
        values = ((variable.name, variable.get(_UNSET)) for variable in self._core.settings.carry)
        return {name: value for name, value in values if value is not _UNSET}


def _inherit(job: Record, parent: Record, options: dict[str, Any]) -> None:
    if options.get("priority") is None:
        job.priority = parent.priority
    if job.tenant is None:
        job.tenant = parent.tenant


def _gates(job: Record) -> tuple[GateName, ...]:
    gates: dict[GateName, None] = {}
    for limit, key_of in job.definition.limits:
        try:
            key = _as_text(key_of(*job.args, **job.kwargs or {})) if key_of else ""
        except Exception as error:
            raise ValueError(
                f"the key function of the limit {limit.name!r} failed on the arguments of "
                f"{job.definition.name}, so the job was not submitted: {error!r}"
            ) from error
        gates[limit.name, key] = None
    if job.more.debounce:
        gates[DEBOUNCE.name, json.dumps([job.definition.name, job.tenant, job.more.key])] = None
    return tuple(gates)


def _as_text(key: object) -> str:
    kind = type(key)
    if kind is not str and kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__:
        raise TypeError(f"a {kind.__name__} has no text of its own; return a str or a number")
    text = key if isinstance(key, str) else str(key)
    return text and checks.label("its key", text)
