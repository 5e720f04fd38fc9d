"""What must hold of a history. Each check yields its violations."""

import math
import signal
from bisect import bisect
from collections import Counter, defaultdict
from itertools import pairwise

from aiopq.jobs.decide import CRASHES_TO_DIE
from tests.chaos.app import HOSTS, PACE, TICK

_CLOCK_GRAIN = 0.002  # The stores count whole milliseconds.
_FATES = {"doomed": "failed", "overdue": "timeout", "poison": "crashed"}
_ATTEMPTS = {"flaky": 2, "doomed": 2}
_SPARE_BLOCKS = 30_000  # pydantic's cache of 16,384 strings or, in memory, the kept jobs
_SPARE_ENTRIES = 30  # Counters, the lanes and the schedule
_KEPT = 100_000


def one_final_state(history):
    for job_id, job in history.jobs.items():
        if len(job.outcomes) > 1:
            yield f"job {job_id} ended more than once: {job.outcomes}"
        elif job.unfinished and job.task != "tick":  # One may fire as the last worker stops.
            yield f"job {job_id} ({job.task}) is still {job.unfinished}"
        elif job.outcome[0] in (None, "missing") and not job.unfinished:
            yield f"job {job_id} ({job.task}) reached no final state"
    counted = Counter(job.outcome[0] for job in history.jobs.values())
    for state in "done", "dead", "cancelled":
        if counted[state] != history.totals[state]:
            yield f"the ledger has {counted[state]} {state}, and stats() {history.totals[state]}"


def results_come_from_lease_holders(history):
    for job_id, job in history.jobs.items():
        if not job.outcomes or job.outcome[0] != "done":
            continue
        if not ((winner := job.winner) and winner.returned):
            yield f"job {job_id} has the result of {job.outcome[1]}, which never returned it"
            continue
        for run in job.runs:
            # A process that wakes from a fault may still start what it had claimed before.
            if run.start > winner.start and not history.fault_before(run):
                yield f"job {job_id} has the result of {winner.name}, though {run.name} took over"


def repeats_are_explained(history):
    for job_id, run, fault in repeats(history):
        if not fault:
            yield f"job {job_id} ran again, though no fault touched its run {run.name}"
    for job_id, job in history.jobs.items():
        if any(run.attempt > _ATTEMPTS.get(job.task, 1) for run in job.runs):
            yield f"job {job_id} ({job.task}) was charged an attempt too many"


def repeats(history):
    """Each run of an attempt but the one that counted, with the fault that explains it."""
    for job_id, job in history.jobs.items():
        if len(job.runs) < 2:
            continue
        attempts, winner = defaultdict(list), job.winner
        for run in job.runs:
            attempts[run.attempt].append((run, history.fault_during(run)))
        for runs in attempts.values():
            runs.sort(key=lambda it: (it[0] is winner, it[1] is None, it[0].start))
            yield from ((job_id, *it) for it in runs[:-1])


def fates_are_deserved(history):
    for job_id, job in history.jobs.items():
        state, detail = job.outcome
        if state in ("done", "dead", "cancelled") and not _deserves(history, job, state, detail):
            yield f"job {job_id} ({job.task}) is {state}, {detail}, after {len(job.runs)} run(s)"
        if job.task == "poison" and len(job.runs) > CRASHES_TO_DIE:
            yield f"job {job_id} killed more than {CRASHES_TO_DIE} processes"


def _deserves(history, job, state, detail):
    if state == "done":
        return job.task not in _FATES
    if state == "cancelled":
        return job.cancel_asked
    if detail == "shutdown":
        return any(it.start <= job.concluded for it in history.stops if _before(job, it))
    if detail == "dependency":  # Without an acknowledgement, its parent is unknown.
        orphan = job.term == "after" and history.jobs[job.value].outcome[0] != "done"
        return orphan or (job.acknowledged == math.inf and not job.runs)
    return detail == ("timeout" if job.term == "timeout" else _FATES.get(job.task))


def _before(job, stop):
    return job.acknowledged <= stop.end or job.task == "tick"


def limits_hold(history):
    changes = defaultdict(list)
    for _, job in history.with_term("host"):
        if run := job.winner:
            changes[job.value] += (run.start, 1), (run.end, -1)
    for host, steps in changes.items():
        running = 0
        for at, step in sorted(steps):
            if (running := running + step) > HOSTS.concurrency:
                yield f"{running} lease holders ran for host {host} at {at}"


def rates_hold(history):
    """In memory a new start is a new window."""
    by_start, stops = defaultdict(list), [stop.end for stop in history.stops]
    for job_id, claimed in history.claims.items():
        by_start[bisect(stops, history.jobs[job_id].runs[-1].start)].append(claimed)
    for claims in map(sorted, by_start.values()):
        for first, last in zip(claims, claims[PACE.rate :], strict=False):
            if last - first < PACE.per - _CLOCK_GRAIN:
                yield f"{PACE.rate + 1} paced jobs were claimed within {last - first:.3f} s"


def keys_are_unique(history):
    lives = defaultdict(list)
    for job_id, job in history.with_term("key"):
        if run := job.winner:
            lives[job.value].append((min(job.acknowledged, run.start), run.end, job_id))
    for key, spans in lives.items():
        for (_, end, first), (start, _, second) in pairwise(sorted(spans)):
            if start < end:
                yield f"jobs {first} and {second} had the key {key} at once"


def nothing_starts_early(history):
    for job_id, job in history.with_term("due"):
        if any(run.start < float(job.value) - _CLOCK_GRAIN for run in job.runs):
            yield f"job {job_id} started before its delay was over"
    for job_id, job in history.with_term("after"):
        parent = history.jobs[job.value].winner
        if any(not parent or run.start < parent.end for run in job.runs):
            yield f"job {job_id} started before job {job.value} was done"


def ticks_fire_once(history):
    """Each job needs a period of its own. One on the very edge may have either."""
    edge, taken = _CLOCK_GRAIN / TICK, -math.inf
    for fired in sorted(history.ticks.values()):
        period = max(math.floor(fired - edge), taken + 1)
        if period > fired + edge:
            yield f"tick {taken} fired again"
        else:
            taken = period


def processes_stay_sound(history):
    yield from history.complaints
    for name, code in history.exits.items():
        kinds = {fault.kind.partition("-")[0] for fault in history.faults[name]}
        if code and {1: "poison", -signal.SIGKILL: "kill"}.get(code) not in kinds:
            yield f"{name} exited with {code}"


def nothing_leaks(history):
    for name, (before, after) in history.descriptors.items():
        if after != before:
            yield f"{name} began with {before} file descriptors and ended with {after}"
    for name, samples in history.memory.items():
        if (growth := samples[-1][0] - samples[0][0]) > _SPARE_BLOCKS:
            yield f"{name} ended with {growth} more blocks of memory than it began with"
    if history.kept > _KEPT:
        yield f"the store kept {history.kept} finished jobs"
    if (entries := history.sizes.get("swept", (0, 0))[0]) > _SPARE_ENTRIES:
        yield f"{entries} entries are left in the store once every job is pruned"


CHECKS = (
    one_final_state,
    results_come_from_lease_holders,
    repeats_are_explained,
    fates_are_deserved,
    limits_hold,
    rates_hold,
    keys_are_unique,
    nothing_starts_early,
    ticks_fire_once,
    processes_stay_sound,
    nothing_leaks,
)
