"""Shows the beginning of any value, at a cost that does not depend on its size.

`reprlib` will not do: it sorts whole dicts, and calls the `repr` of whatever it does not know.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

_LONGEST = 2000
_DEEPEST = 8
_SMALL = (type(None), float, complex, Decimal, date, time, timedelta, UUID, PurePath)
_BRACKETS = {list: "[]", deque: "[]", tuple: "()", set: "{}", frozenset: "{}"}


def preview(value: object) -> str:
    text = ""
    try:
        for piece in _pieces(value, _DEEPEST):
            text += piece
            if len(text) > _LONGEST:
                return text[:_LONGEST] + "…"
    except Exception:  # It is a live object, which may be broken or changing in another thread.
        return f"{text}<unreadable>"
    return text


def _pieces(value: Any, depth: int) -> Iterator[str]:
    name = type(value).__name__
    if isinstance(value, Enum):
        yield f"{name}.{value.name}"
    elif isinstance(value, str | bytes | bytearray):
        yield repr(value[:_LONGEST])
    elif isinstance(value, int):
        yield repr(value) if value.bit_length() < _LONGEST else f"<{value.bit_length():,}-bit int>"
    elif isinstance(value, _SMALL):
        yield repr(value)
    elif not depth:
        yield "…"
    elif isinstance(value, dict):
        yield from _joined("{", (_entry(*entry, depth - 1) for entry in value.items()), "}")
    elif ends := next((ends for kind, ends in _BRACKETS.items() if isinstance(value, kind)), None):
        yield from _joined(ends[0], (_pieces(item, depth - 1) for item in value), ends[1])
    elif (named := _fields_of(value)) is not None:
        yield from _joined(f"{name}(", (_field(*field, depth - 1) for field in named), ")")
    else:
        yield f"<{name} object>"


def _fields_of(value: Any) -> Iterable[tuple[str, object]] | None:
    """The fields of a dataclass or a pydantic model, but for those that it keeps from `repr`."""
    kind = type(value)
    if is_dataclass(kind):
        return ((it.name, getattr(value, it.name)) for it in fields(kind) if it.repr)
    if hasattr(kind, "model_fields"):
        return ((name, getattr(value, name)) for name, it in kind.model_fields.items() if it.repr)
    return None


def _entry(key: object, value: object, depth: int) -> Iterator[str]:
    yield from _pieces(key, depth)
    yield ": "
    yield from _pieces(value, depth)


def _field(name: str, value: object, depth: int) -> Iterator[str]:
    yield f"{name}="
    yield from _pieces(value, depth)


def _joined(opening: str, items: Iterable[Iterator[str]], closing: str) -> Iterator[str]:
    yield opening
    for index, item in enumerate(items):
        if index:
            yield ", "
        yield from item
    yield closing
