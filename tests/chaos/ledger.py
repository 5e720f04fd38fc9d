"""What happened, in files that the scheduler knows nothing of.

Each process has a file, and each event is one line and one `write`, which outlives a SIGKILL.
A line is the time, the event and its words. The monotonic clock is the same in all processes.
"""

import os
import time


class Ledger:
    def __init__(self, directory, process):
        self.directory = directory
        self.process = process
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        self._file = os.open(_path(directory, process), flags, 0o644)

    def note(self, event, *words):
        line = f"{time.monotonic():.6f} {event} {' '.join(map(str, words))}\n"
        os.write(self._file, line.encode())


def events_of(directory, process):
    with open(_path(directory, process)) as lines:
        for line in lines:
            if line.endswith("\n"):  # A SIGKILL can tear the last one.
                at, event, *words = line.split()
                yield float(at), event, words


def processes_in(directory):
    return sorted(path.stem for path in directory.glob("*.ledger"))


def _path(directory, process):
    return directory / f"{process}.ledger"
