"""The limits' gates, and the jobs that are parked at them."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from aiopq.jobs.limits import UNBEATABLE, Bounds, Gate, GateName, Limit, tally
from aiopq.jobs.record import Record, arrival, level_of
from aiopq.queue.order import Order
from aiopq.queue.policies import Frontier, Policy, new_order
from aiopq.timers.clock import Clock
from aiopq.timers.heap import Callbacks, Timer

_RELEASES_PER_TURN = 200


class _Gate(Gate):
    __slots__ = ("queue", "timer")

    def __init__(self, bounds: Bounds) -> None:
        super().__init__(*bounds)
        self.queue: Order[Record] | None = None  # The parked jobs, while there are any
        self.timer: Timer | None = None


class Gates:
    """A gate exists only while it has something to count."""

    def __init__(
        self,
        limits: Mapping[str, Limit],
        policy: Policy,
        clock: Clock,
        arrivals: Callbacks,
        chores: Callbacks,
        on_release: Callable[[Record], None],
    ) -> None:
        self._limits = limits
        self._policy = policy
        self._ranked = not isinstance(policy, Frontier)
        self._clock = clock
        self._arrivals = arrivals
        self._chores = chores
        self._on_release = on_release
        self._gates: dict[GateName, _Gate] = {}
        self._paused: set[str] = set()

    def parked(self) -> Iterator[Record]:
        for gate in self._gates.values():
            yield from gate.queue.items() if gate.queue else ()

    def set_paused(self, lane: str, paused: bool) -> None:
        self._paused = self._paused | {lane} if paused else self._paused - {lane}
        self.review(*(name for name, gate in self._gates.items() if gate.parked))

    def promise(self, job: Record, *, again: bool, rank: int | None = None) -> bool:
        """Promise the job a permit of each of its gates, or else park it.

        A newcomer parks wherever others are parked; it is then the policy that picks.
        """
        extras, now = job.extend(), self._clock.now()
        rank = self._rank(job) if rank is None else rank
        for name in () if again and job.lane in self._paused else extras.gates:
            gate = self._gates.get(name)
            if gate and (
                (gate.queue and not again) or gate.room(rank, now, self._paused, job.lane) <= 0
            ):
                self._park(job, name, again=again)
                return False
        extras.rank = rank
        for name in extras.gates:
            if (gate := self._gates.get(name)) is None:
                gate = self._gates[name] = _Gate(self._limits[name[0]].bounds)
            tally(gate.promises, (rank, job.lane), 1)
        return True

    def claim(self, job: Record, now: float) -> bool:
        """Turn the job's promises into permits or, if one went to a better claim, park it."""
        extras = job.extend()
        assert extras.rank is not None
        for name in extras.gates:
            if self._gates[name].room(extras.rank + 1, now, self._paused) <= 0:
                self._park(job, name, again=True)
                self._withdraw(job)
                return False
        rank, extras.rank, extras.holds = extras.rank, None, extras.gates
        for name in extras.gates:
            gate = self._gates[name]
            gate.start(now)
            tally(gate.promises, (rank, job.lane), -1)
            if gate.rate:
                self._plan(name, gate, now, at_once=self._may_release(gate, now))
        return True

    def release(self, job: Record) -> None:
        """Give back the permits of an attempt that has ended."""
        extras = job.extend()
        holds, extras.holds = extras.holds, ()
        for name in holds:
            self._gates[name].held -= 1
        self.review(*holds)

    def remove(self, job: Record) -> None:
        """Take a waiting job out of its gates' books. They need a review afterwards."""
        extras = job.extend()
        if extras.parked_at:
            gate = self._gates[extras.parked_at]
            assert gate.queue
            gate.queue.remove(job, level_of(job), job.tenant)
            self._unpark(job, gate)
        self._withdraw(job)

    def review(self, *names: GateName) -> None:
        """Let through the parked jobs for which there is room."""
        now = self._clock.now()
        for name in names:
            if (gate := self._gates.get(name)) is None:
                continue
            released = 0
            while (room := self._may_release(gate, now)) and released < _RELEASES_PER_TURN:
                self._release_one(gate)
                released += 1
            self._plan(name, gate, now, at_once=room)

    def _release_one(self, gate: _Gate) -> None:
        parked = gate.queue
        assert parked
        job = parked.pop()
        self._unpark(job, gate)
        if self.promise(job, again=True, rank=UNBEATABLE if parked.reserved_turn else None):
            self._on_release(job)

    def _may_release(self, gate: _Gate, now: float) -> bool:
        if gate.queue is None:
            return False
        return gate.room(self._rank(gate.queue.top()), now, gate.in_the_way(self._paused)) > 0

    def _rank(self, job: Record) -> int:
        return job.priority if self._ranked else UNBEATABLE

    def _park(self, job: Record, name: GateName, *, again: bool) -> None:
        gate = self._gates[name]
        first = gate.queue is None
        parked = gate.queue = gate.queue or new_order(self._policy, arrival)
        add = parked.insert if again or job.more.depth else parked.push
        add(job, level_of(job), job.tenant)
        job.extend().parked_at = name
        tally(gate.parked, job.lane, 1)
        if first:
            self._plan(name, gate, self._clock.now(), at_once=False)

    def _unpark(self, job: Record, gate: _Gate) -> None:
        job.extend().parked_at = None
        tally(gate.parked, job.lane, -1)
        if not gate.parked:
            gate.queue = None

    def _withdraw(self, job: Record) -> None:
        extras = job.extend()
        if extras.rank is not None:
            for name in extras.gates:
                tally(self._gates[name].promises, (extras.rank, job.lane), -1)
            extras.rank = None

    def _plan(self, name: GateName, gate: _Gate, now: float, *, at_once: bool) -> None:
        """Set the time of the gate's next review, or forget a gate that has gone idle."""
        if gate.timer:
            gate.timer.cancel()
        when = now if at_once else None
        if gate.rate and not at_once:
            when = gate.next_change(now, anyone_waits=gate.queue is not None)
        if when is not None:
            timers = self._arrivals if gate.queue else self._chores
            gate.timer = timers.add_at(partial(self.review, name), when)
        elif not (gate.held or gate.promises or gate.queue):
            del self._gates[name]
