"""Picks the backend that a URL names. A store's packages are only imported when it is chosen."""

from typing import Any

from aiopq import checks
from aiopq.backends.local.backend import LocalBackend
from aiopq.backends.port import Backend, Host
from aiopq.jobs.settings import Settings
from aiopq.timers.clock import Clock

_KINDS = {"memory": "memory"}


def check_url(name: str, url: Any) -> str:
    """Return the URL without spaces around it and with its scheme in lower case."""
    if not isinstance(url, str):
        raise TypeError(f"{name} must be a str, not {type(url).__name__}")
    scheme, separator, rest = url.strip().partition("://")
    if not separator:  # The text is not shown: it may hold a password.
        raise ValueError(
            f"{name} has no scheme; write memory://, sqlite:///jobs.db or redis://localhost/0"
        )
    return f"{checks.one_of('URL scheme', scheme, _KINDS)}://{rest}"


def choose_backend(settings: Settings, clock: Clock, host: Host) -> Backend:
    return LocalBackend(settings, clock, host)


def choose_test_backend(settings: Settings, clock: Clock, host: Host) -> Backend:
    return LocalBackend(settings, clock, host)
