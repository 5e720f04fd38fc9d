"""What becomes of a job whose attempt did not succeed."""

from typing import NamedTuple

from aiopq.jobs.record import LOWEST, Record
from aiopq.jobs.retry import Fail, Retry, RetryAfter
from aiopq.jobs.states import DEAD, QUEUED, RETRYING, SCHEDULED, Reason, State

CRASHES_TO_SUSPECT, CRASHES_TO_DIE = 2, 4

_LONGEST_ERROR = 10_000
_UNKNOWN_TASK_DELAY = 5.0


class Verdict(NamedTuple):
    """The next state of a job, which a backend applies as it is."""

    state: State
    attempt: int
    reason: Reason
    error: str | None = None
    delay: float = 0
    demote: int = 0
    cause: BaseException | None = None


def decide(
    job: Record, reason: Reason, error: BaseException, retry: Retry, now: float, epoch: float
) -> Verdict:
    text = describe_error(error)
    if reason not in ("failed", "timeout"):  # The task's code was never called.
        return Verdict(DEAD, job.attempt - 1, reason, text, cause=error)
    worthwhile = reason == "timeout" or isinstance(error, (RetryAfter, retry.on))
    if job.attempt >= retry.attempts or not worthwhile or isinstance(error, Fail):
        return Verdict(DEAD, job.attempt, reason, text, cause=error)
    delay = error.delay(epoch) if isinstance(error, RetryAfter) else None
    if delay is None:
        delay = retry.backoff(job.attempt)
    if job.more.is_expired(now + delay):
        text = f"it expires before its retry is due; its last attempt failed with {text}"
        return Verdict(DEAD, job.attempt, "expired", text, cause=error)
    demote = min(retry.demote, job.priority - LOWEST)
    return Verdict(RETRYING, job.attempt, reason, text, delay, demote, error)


def put_back(job: Record, delay: float = 0) -> Verdict:
    """Return a job at no cost, because this process will not finish it."""
    return Verdict(SCHEDULED if delay else QUEUED, job.attempt - 1, "shutdown", delay=delay)


def leave_for_another_worker(job: Record) -> Verdict:
    return Verdict(SCHEDULED, job.attempt - 1, "unknown_task", delay=_UNKNOWN_TASK_DELAY)


def stranded(job: Record) -> Verdict:
    error = "the scheduler stopped before the job could finish"
    return Verdict(DEAD, job.attempt, "shutdown", error)


def lost_dependency(job_id: str, state: str) -> Verdict:
    return Verdict(DEAD, 0, "dependency", f"it runs after job {job_id}, which is {state}")


def describe_error(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = "<str() of the exception failed>"
    if isinstance(error, BaseExceptionGroup):
        text += f" [{'; '.join(map(describe_error, error.exceptions[:10]))}]"
    text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    # No store can hold a lone surrogate.
    return text[:_LONGEST_ERROR].encode(errors="backslashreplace").decode()
