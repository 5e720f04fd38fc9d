"""A worker's log, for an application that sets up none of its own."""

import logging

from aiopq.cli.text import diagnostic


class _SafeFormatter(logging.Formatter):
    """Further lines are indented, so that a job's error cannot pass for an entry."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n    ".join(map(diagnostic, super().format(record).split("\n")))


def log_to_stderr(level: str) -> None:
    handler = logging.StreamHandler()
    layout = "%(asctime)s %(levelname)s [%(process)d] %(message)s"
    handler.setFormatter(_SafeFormatter(layout, "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(level=level.upper(), handlers=[handler])
