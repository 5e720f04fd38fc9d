"""Imports of the packages that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from aiopq.errors import MissingExtra


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that mends it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is not installed; get it with: pip install 'aiopq[{extra}]'"
        ) from error
