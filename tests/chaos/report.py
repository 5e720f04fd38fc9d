"""Prints a soak's figures and the verdict of each check."""

import math
from collections import Counter

from tests.chaos.checks import CHECKS, repeats

_SHOWN = 5


def report(history):
    """Say whether every check passed."""
    for name, figure in _figures(history):
        print(f"  {name:<18}{figure}")
    passed = True
    for check in CHECKS:
        violations = list(check(history))
        title = check.__name__.replace("_", " ")
        print(f"  FAILED {title}: {len(violations):,}" if violations else f"  ok     {title}")
        for violation in violations[:_SHOWN]:
            print(f"           {violation}")
        passed &= not violations
    return passed


def _figures(history):
    jobs = history.jobs.values()
    outcomes = (job.outcome for job in jobs)
    yield "acknowledged", f"{sum(job.acknowledged < math.inf for job in jobs):,}"
    yield "outcomes", _tally(why if state == "dead" else state for state, why in outcomes if state)
    yield "faults", _tally(history.injected.elements())
    yield "repeated runs", _tally(it.kind if it else "unexplained" for _, _, it in repeats(history))
    yield "ticks", f"{len(history.ticks):,}"
    yield "processes", f"{len(history.exits):,}"
    samples = history.memory.values()
    growth = max((it[-1][0] - it[0][0] for it in samples), default=0)
    peak = max((it[-1][1] for it in samples), default=0)
    yield "memory", f"grew by at most {growth:,} blocks; peak {peak / 2**20:.0f} MiB"
    for when, (entries, size) in history.sizes.items():
        yield f"store, {when}", f"{entries:,} entries, {size / 1024:,.0f} KiB"


def _tally(names):
    counts = Counter(names)
    parts = ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
    return f"{counts.total():,}: {parts}" if counts else "0"
