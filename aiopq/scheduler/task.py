"""Tasks: functions that can be submitted."""

from __future__ import annotations

import functools
from asyncio import get_running_loop
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, Unpack

from aiopq import checks
from aiopq.jobs.limits import Limit
from aiopq.jobs.record import Definition
from aiopq.jobs.settings import DEFAULT_LANE
from aiopq.queue.threads import run_from_thread
from aiopq.scheduler.current import get_current
from aiopq.scheduler.job import Job
from aiopq.scheduler.options import JOB_CHECKS, PLAIN, JobOptions, check_together
from aiopq.scheduler.terms import set_terms

if TYPE_CHECKING:
    from aiopq.scheduler.core import Core

P = ParamSpec("P")
R = TypeVar("R")
Returned = TypeVar("Returned")

# `Job(...)` in two steps: calling a class with slots is a slow trip through C and back.
_allocate, _set_up = object.__new__, Job.__init__


class Submitter(Generic[P, R]):
    """A task with options. It can be kept and used again."""

    def __init__(self, definition: Definition, options: dict[str, Any]) -> None:
        self._core: Core = definition.owner
        self._definition = definition
        self._options = options
        self._priority = 0
        self._tenant: str | None = None
        self._lane = DEFAULT_LANE
        self._has_terms = False
        for name in options:
            if name not in PLAIN:
                self._has_terms = True
            elif (value := options[name]) is None:
                continue
            elif name == "priority":
                self._priority = value
            elif name == "tenant":
                self._tenant = value
            elif name == "lane":
                self._lane = checks.one_of("lane", value, self._core.settings.slots)
        if self._has_terms and len(options) > 1:
            check_together(options)

    def __repr__(self) -> str:
        options = "".join(f" {name}={value!r}" for name, value in self._options.items())
        return f"<Submitter {self.name}{options}>"

    @property
    def name(self) -> str:
        """The task's name."""
        return self._definition.name

    def options(self, **options: Unpack[JobOptions]) -> Submitter[P, R]:
        """The same task with these options on top of its present ones."""
        given = checks.keywords("options()", options, JOB_CHECKS, or_none=True)
        return Submitter(self._definition, self._options | given if self._options else given)

    async def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Hand a job to the scheduler, and return its handle once it is accepted.

        Raises:
            QueueFull: No room came free within `wait`.
            NotRunning: The scheduler has not started, or is stopping.
            StoreUnavailable: The store did not confirm the job in time.
        """
        core, definition = self._core, self._definition
        job: Job[R] = _allocate(Job)
        _set_up(job, definition, args, kwargs or None, self._lane, self._priority, self._tenant)
        bounded = True
        if core.express_loop is not get_running_loop() or get_current():
            bounded = core.here("submit()").intake.receive((job,), self._options)
        if self._has_terms or definition.limits:
            bounded &= set_terms(job, self._options)  # A delayed job passes `capacity`.
        if core.telemetry.observer() is None and (accepted := core.backend.offer(job, bounded)):
            return accepted  # type: ignore[return-value]
        assert core.engine
        return (await core.engine.intake.admit([job], self._options, bounded))[0]

    async def submit_many(self, calls: Iterable[tuple[Any, ...] | list[Any]]) -> list[Job[R]]:
        """Submit a job for each tuple of positional arguments, in order.

        Bad arguments in one call refuse them all. If room runs out or the store goes away midway,
        the exception's `accepted` has the jobs that are in.
        """
        intake = self._core.here("submit_many()").intake
        jobs = []
        for args in calls:
            if not isinstance(args, (tuple, list)):
                raise TypeError(
                    f"submit_many() takes a tuple of arguments for each job, not a "
                    f"{type(args).__name__}; for one argument, write [(x,) for x in values]"
                )
            jobs.append(self._new_job(tuple(args), None))
        if not jobs:
            return []
        bounded = intake.receive(jobs, self._options)
        if self._has_terms or self._definition.limits:
            for job in jobs:
                bounded &= set_terms(job, self._options)
        return await intake.admit(jobs, self._options, bounded)

    def submit_sync(self, /, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        """Like `submit`, but blocks the calling thread, which must not be the loop's."""

        async def submit() -> Job[R]:
            return _with_id(await self.submit(*args, **kwargs))

        return run_from_thread(self._core.started("submit_sync()").loop, submit, "submit")

    def submit_many_sync(self, calls: Iterable[tuple[Any, ...] | list[Any]]) -> list[Job[R]]:
        """Like `submit_many`, but blocks the calling thread, which must not be the loop's."""
        loop, given = self._core.started("submit_many_sync()").loop, list(calls)

        async def submit_many() -> list[Job[R]]:
            return list(map(_with_id, await self.submit_many(given)))

        return run_from_thread(loop, submit_many, "submit_many")

    def _new_job(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Job[R]:
        return Job(self._definition, args, kwargs, self._lane, self._priority, self._tenant)


class Task(Submitter[P, R], Generic[P, R, Returned]):
    """A registered function. Calling it just runs the function, here and now."""

    def __init__(
        self, function: Callable[P, Returned], definition: Definition, options: dict[str, Any]
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(definition, options)
        self._function = function

    def __repr__(self) -> str:
        return f"<Task {self.name}>"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Returned:
        return self._function(*args, **kwargs)

    def limit(self, limit: Limit, key: Callable[..., object] | None = None) -> Self:
        """Put this task's jobs under a limit.

        Args:
            limit: The limit. Tasks share it by its name.
            key: Is called with a job's arguments at submit, and gives the key that the limit
                counts by. Without it, all jobs count together.
        """
        if not isinstance(limit, Limit):
            raise TypeError(f"limit() takes a Limit, not {limit!r}")
        if key is not None and not callable(key):
            raise TypeError(f"key must be a function of the task's arguments, not {key!r}")
        if (known := self._core.limits.setdefault(limit.name, limit)) != limit:
            raise ValueError(
                f"two different limits are named {limit.name!r}: {known} and {limit}; "
                "share one Limit, or rename one"
            )
        self._core.has_limits = True
        self._definition.limits.append((limit, key))
        return self


def _with_id(job: Job[R]) -> Job[R]:
    _ = job.id  # Made on first use, and that must happen on the loop.
    return job
