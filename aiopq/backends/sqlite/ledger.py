"""What one transaction has read and changed. Changes go out together, in a few statements."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from orjson import dumps, loads

from aiopq.backends.durable.wire import Row
from aiopq.backends.sqlite.tables import Tables, as_json

_ALWAYS_LOADED = "counters", "lanes"


class Ledger:
    def __init__(self, tables: Tables, client: str) -> None:
        self.tables = tables
        self.now: int
        self.now, self.format, loaded, self.has_mail = tables.value("begin_exchange", client)
        self.jobs: dict[str, Row | None] = {}
        self.changed: dict[str, Row] = {}
        self.bodies: dict[int, bytes] = {}
        self._records: dict[str, dict[str, Any]] = defaultdict(dict)
        self._unsaved: dict[tuple[str, str], tuple[int | None, Any]] = {}
        for kind, name, value in loads(loaded):
            self._records[kind][name] = value
        stored = self.record("counters", "all") or {"place": 0, "turn": 0, "retired": 0, "dead": 0}
        self.counters: dict[str, int] = dict(stored)
        self._stored_counters = stored

    def load(self, ids: Iterable[str]) -> None:
        if missing := [job_id for job_id in ids if job_id not in self.jobs]:
            self.jobs.update(dict.fromkeys(missing))
            for job in self.tables.rows("jobs_by_id", as_json(missing)):
                self.jobs[job["id"]] = job

    def job(self, job_id: str) -> Row | None:
        self.load((job_id,))
        return self.jobs[job_id]

    def select(self, statement: str, *values: Any) -> list[Row]:
        """Jobs by an index. Only what has been flushed can be found."""
        found, jobs = self.tables.rows(statement, *values), self.jobs
        return [jobs.setdefault(job["id"], job) or job for job in found]

    def add(self, job: Row, body: bytes) -> None:
        job["number"] = self.next("place")
        self.jobs[job["id"]] = self.changed[job["id"]] = job
        self.bodies[job["number"]] = body

    def delete(self, numbers: list[int]) -> None:
        self.flush_jobs()
        self.tables.apply("delete_jobs", numbers)
        self.tables.apply("delete_bodies", numbers)

    def next(self, counter: str) -> int:
        self.counters[counter] += 1
        return self.counters[counter]

    def load_records(self, kind: str, names: Iterable[str]) -> None:
        known = self._records[kind]
        if missing := [name for name in names if name not in known]:
            known.update(dict.fromkeys(missing))
            if kind not in _ALWAYS_LOADED:
                known.update(self.tables.json("records_by_name", kind, as_json(missing)))

    def record(self, kind: str, name: str) -> Any:
        if name not in self._records[kind]:
            self.load_records(kind, (name,))
        return self._records[kind][name]

    def lanes(self) -> dict[str, Any]:
        return {name: record for name, record in self._records["lanes"].items() if record}

    def due_records(self, kind: str, time: int, most: int) -> list[str]:
        self.flush_records()
        found: dict[str, Any] = self.tables.json("due_records", kind, time, most)
        for name, value in found.items():
            self._records[kind].setdefault(name, value)
        return list(found)

    def save_record(self, kind: str, name: str, value: Any, due: int | None = None) -> None:
        """None deletes it."""
        self._records[kind][name] = value
        self._unsaved[kind, name] = due, value

    def flush_jobs(self) -> None:
        self.tables.put("put_jobs", list(map(_columns, self.changed.values())))
        self.changed.clear()
        if self.bodies:
            self.tables.write_bodies(self.bodies)
            self.bodies.clear()

    def flush_records(self) -> None:
        if self.counters != self._stored_counters:
            self._stored_counters = dict(self.counters)
            self.save_record("counters", "all", self._stored_counters)
        unsaved = self._unsaved.items()
        self.tables.apply("put_records", [(*key, *it) for key, it in unsaved if it[1] is not None])
        self.tables.apply("delete_records", [key for key, it in unsaved if it[1] is None])
        self._unsaved.clear()


def _columns(job: Row) -> tuple[object, ...]:
    get = job.get
    return (
        job["number"],
        job["id"],
        job["task"],
        get("tenant", ""),
        job["state"],
        get("reason"),
        get("queue"),
        get("level"),
        get("arrival"),
        get("deadline"),
        get("alarm"),
        get("lease"),
        get("retired"),
        dumps(job).decode(),
    )
