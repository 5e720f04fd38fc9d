"""Functions that another process can import."""

import os
import time
from pathlib import Path


def whereabouts(n: int, *, factor: int = 1) -> tuple[int, int]:
    return os.getpid(), n * factor


def fail(text: str) -> None:
    raise ValueError(text)


def crash() -> None:
    os._exit(1)


def hang(pid_file: str) -> None:
    Path(pid_file).write_text(str(os.getpid()))
    time.sleep(60)
