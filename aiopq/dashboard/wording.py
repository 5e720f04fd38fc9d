"""Numbers, times and errors as people read them."""

import re
from datetime import UTC, datetime

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))
_LONGEST_HEADLINE = 200


def number(value: float) -> str:
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    for size, unit in _UNITS:
        if (amount := seconds / size) >= 1:
            return f"{number(round(amount, 1 if amount < 10 else 0))} {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


def relative(instant: datetime) -> str:
    ahead = (instant - datetime.now(UTC)).total_seconds()
    if abs(ahead) < 1:
        return "now"
    span = duration(round(abs(ahead)))
    return f"in {span}" if ahead > 0 else f"{span} ago"


def headline(error: str) -> str:
    line = error.partition("\n")[0]
    return line if len(line) <= _LONGEST_HEADLINE else line[:_LONGEST_HEADLINE] + "…"


def split_at_ids(text: str) -> list[str]:
    """Every second piece is the id of a job."""
    return re.split(r"\b([0-9a-f]{32})\b", text) if text.startswith("job") else [text]
