"""Runs programs as a user would: in processes of their own, from the project's root."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.rig.ports import HOST, reserved_port
from tests.rig.redis_servers import PATIENCE, wait_until

ROOT = Path(__file__).parents[2]


class Program:
    def __init__(self, process, log):
        self.process = process
        self._log = log

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, text, times=1):
        def seen_or_ended():
            return self.output.count(text) >= times or self.process.poll() is not None

        wait_until(seen_or_ended, repr(text))
        assert self.output.count(text) >= times, self.output

    def wait(self):
        return self.process.wait(PATIENCE)


@contextmanager
def running(module, *args, store="memory://"):
    environment = {**os.environ, "AIOPQ_URL": store, "PYTHONUNBUFFERED": "1", "no_proxy": HOST}
    with TemporaryDirectory() as directory, open(log := Path(directory, "log"), "w") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", module, *args],
            cwd=ROOT,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            yield Program(process, log)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def output_of(module):
    with running(module) as program:
        assert program.wait() == 0, program.output
        return program.output


@contextmanager
def uvicorn(app, *flags, workers=1, store="memory://"):
    """Give the server and its URL, once all of its workers answer."""
    with reserved_port() as port:
        flags = f"--host={HOST}", f"--port={port}", f"--workers={workers}", *flags
        with running("uvicorn", app, *flags, store=store) as server:
            server.wait_for("Uvicorn running")
            server.wait_for("Application startup complete", times=workers)
            yield server, f"http://{HOST}:{port}"
