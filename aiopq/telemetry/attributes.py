"""The attributes that spans and metrics share."""

from collections.abc import Mapping
from functools import lru_cache


def operation(name: str, kind: str, task: str) -> dict[str, str]:
    return {
        "messaging.system": "aiopq",
        "messaging.operation.name": name,
        "messaging.operation.type": kind,
        "messaging.destination.name": task,
    }


@lru_cache(maxsize=1024)
def outcome(name: str, task: str, error: str | None) -> Mapping[str, str]:
    """The attributes of the conventions' own metrics."""
    attributes = operation(name, name, task)
    return {**attributes, "error.type": error} if error else attributes


def priority_class(priority: int) -> str:
    return "high" if priority > 0 else "low" if priority < 0 else "normal"


def error_type(error: BaseException) -> str:
    kind = type(error)
    prefix = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    return prefix + kind.__qualname__
