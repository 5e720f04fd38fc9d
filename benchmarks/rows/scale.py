"""aiopq beside itself: what a feature adds to a job, and what grows with a crowd."""

from collections.abc import Iterator

from benchmarks.rows.row import BACKENDS, Row, aiopq, but, itself

PLAIN = aiopq("throughput:jobs", size=10_000)
TENANTS = but(PLAIN, way="tenant", keys=10_000)
PARKED = aiopq("crowds:parked", size=10_000, crowd=100_000)
SCHEDULES = aiopq("crowds:schedules", size=10_000, crowd=10_000)
STORED = aiopq("crowds:stored", size=10_000, crowd=990_000)

PAIRS = "Every second job has a dependency, so twice the cost for those is 0.67x over all."
OWN_COSTS = [
    ("a limit on each of 1,000 keys", {"limit": 1}, 0.5, ""),
    ("a unique key", {"way": "key"}, 0.5, ""),
    ("a dependency", {"way": "pair"}, 2 / 3, PAIRS),
]


def rows(backend: str) -> Iterator[Row]:
    def cost(work: str, *trials: object, **target: object) -> Row:
        return Row(backend, f"cost of a job with {work}", "total", *trials, **target)

    if backend == "memory":
        pending = itself(but(PLAIN, size=1_000_000), "10,000 pending", size=10_000)
        yield cost("1,000,000 pending", *pending, floor=0.5, repeats=1)
    else:
        stored = itself(STORED, "10,000 stored", crowd=0)
        yield cost("1,000,000 stored", *stored, floor=0.5, repeats=1)
        for size in [10_000, 100_000]:
            work = f"longest collector pause while {size:,} drain"
            yield Row(backend, work, "pause", aiopq("footprint:stalls", size=size), repeats=1)
    yield cost("10,000 tenants", *itself(TENANTS, "one tenant", keys=1), floor=0.5, repeats=2)
    for work, feature, floor, note in OWN_COSTS:
        trials = but(PLAIN, **feature), {"a plain job": PLAIN}
        yield cost(work, *trials, floor=floor, note=note, repeats=2)
    parked = itself(PARKED, "none parked", crowd=0)
    yield cost("100,000 parked on another key", *parked, floor=0.8, repeats=1)
    unused = but(SCHEDULES, crowd=1), {"neither": PLAIN}
    yield cost("a limit and a schedule on another task", *unused, floor=0.95)
    schedules = itself(SCHEDULES, "one schedule", crowd=1)
    yield cost("10,000 schedules, none due", *schedules, floor=0.8, repeats=1)
    yield Row(backend, "idle CPU with 10,000 schedules", "idle", *schedules, limit=10, repeats=1)


ROWS = [row for backend in BACKENDS for row in rows(backend)]
