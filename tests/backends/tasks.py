"""The tasks that every process of a test knows."""

import asyncio
import os
from contextvars import ContextVar

from opentelemetry import trace

import aiopq

request_id = ContextVar("request_id", default="")


class Journal:
    """What the jobs of all processes have done, in a file that survives their crashes."""

    def __init__(self, directory):
        self.directory = directory
        self._file = directory / "journal"
        self._file.touch()

    def write(self, event, label=""):
        with self._file.open("a") as file:
            file.write(f"{event} {label} {os.getpid()}\n")

    def labels(self, event, process=None):
        entries = (line.split(" ") for line in self._file.read_text().split("\n")[:-1])
        return [
            label
            for kind, label, pid in entries
            if kind == event and (process is None or int(pid) == process.pid)
        ]

    def release(self, label):
        (self.directory / f"released-{label}").touch()

    async def released(self, label):
        """Wait for the release of a label, or of all that this process holds."""
        while not any((self.directory / f"released-{it}").exists() for it in (label, os.getpid())):
            await asyncio.sleep(0.01)


class Tasks:
    """A scheduler, and the tasks on it."""

    def __init__(self, scheduler, journal):
        self.scheduler = scheduler
        self.journal = journal
        for name in ("note", "echo", "hold", "fail", "crash", "context", "inflate"):
            setattr(self, name, scheduler.task(getattr(self, f"_{name}"), name=name))
        self.follow = scheduler.task(self._follow, name="follow", retry=aiopq.Retry(base=0.01))
        self.alone = scheduler.task(self._hold, name="alone")
        self.alone.limit(aiopq.Limit("one at a time", concurrency=1))

    async def _note(self, label: str, seconds: float = 0) -> str:
        self.journal.write("start", label)
        await asyncio.sleep(seconds)
        self.journal.write("end", label)
        return label

    async def _echo(self, text: str) -> str:
        return text

    async def _inflate(self, size: int) -> str:
        return "x" * size

    async def _hold(self, label: str) -> int:
        """Run until released, and return the id of the process."""
        self.journal.write("start", label)
        aiopq.current_job().progress(1, 4)
        try:
            await self.journal.released(label)
        except asyncio.CancelledError:
            self.journal.write("interrupted", label)
            raise
        return os.getpid()

    async def _fail(self, label: str) -> str:
        """Fail the first time."""
        self.journal.write("start", label)
        if self.journal.labels("start").count(label) == 1:
            raise ValueError(f"{label} broke")
        return label

    async def _crash(self) -> None:
        self.journal.write("crash")
        os._exit(1)

    async def _follow(self, script: list[str]) -> str:
        """Each run takes the next step."""
        step = script[len(self.journal.labels("step"))]
        self.journal.write("step")
        if step == "crash":
            os._exit(1)
        if step == "fail":
            raise ValueError("as the script says")
        return step

    async def _context(self) -> tuple[str, int]:
        return request_id.get(), trace.get_current_span().get_span_context().trace_id
