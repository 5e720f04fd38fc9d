"""What a process notes about itself."""

import asyncio
import gc
import logging
import os
import resource
import sys
import time
from contextlib import asynccontextmanager

_PULSE = 0.05


class _Complaints(logging.Handler):
    """Keeps the errors that no fault should cause. Dead jobs are logged as errors too."""

    def __init__(self, ledger):
        super().__init__(logging.ERROR)
        self._ledger = ledger

    def emit(self, record):
        if " is dead, " not in record.getMessage():
            self._ledger.note("complaint", *self.format(record).split())


@asynccontextmanager
async def watched(ledger, lease):
    """Notes errors, stalls, and what the process holds on the way in and out."""
    logging.getLogger().addHandler(_Complaints(ledger))
    pulse = asyncio.create_task(_note_stalls(ledger, lease))
    descriptors = _descriptors()
    try:
        yield
    finally:
        pulse.cancel()
    await asyncio.sleep(_PULSE)  # Sockets close a turn of the loop later.
    ledger.note("descriptors", descriptors, _descriptors())


def note_memory(ledger):
    gc.collect()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ledger.note(
        "memory", sys.getallocatedblocks(), peak * (1 if sys.platform == "darwin" else 1024)
    )


async def _note_stalls(ledger, lease):
    """A busy machine can hold a process up just as SIGSTOP does."""
    while True:
        before = time.monotonic()
        await asyncio.sleep(_PULSE)
        if (gap := time.monotonic() - before) > lease / 2:
            ledger.note("fault", "stall", ledger.process, gap)


def _descriptors():
    return len(os.listdir("/dev/fd"))
