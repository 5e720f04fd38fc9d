"""When a schedule ticks: at a fixed interval, or by a cron expression.

Cron and time zones are slow to import, so they load on first use.
"""

import math
from dataclasses import dataclass
from datetime import datetime, tzinfo

from aiopq import checks

_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


@dataclass(frozen=True)
class Rule:
    """Either `every`, or `cron` with `tz`. Instants are seconds since the epoch."""

    every: float | None = None
    cron: str | None = None
    tz: str | None = None

    def next_tick(self, now: float, previous: float | None = None) -> float:
        """The first tick after `now`. An interval keeps the phase of the `previous` tick."""
        if self.every is not None:
            start = now if previous is None else previous
            tick = start + (math.floor((now - start) / self.every) + 1) * self.every
            return tick if tick > now else tick + self.every  # Rounding may land on `now`.
        from zoneinfo import ZoneInfo

        from cronsim import CronSim

        ticks = CronSim(str(self.cron), datetime.fromtimestamp(now, ZoneInfo(str(self.tz))))
        # In the second pass of a repeated hour, cronsim may begin with instants of the first.
        return next(at for tick in ticks if (at := tick.timestamp()) > now)


def interval_rule(every: checks.Duration) -> Rule:
    seconds = checks.positive_seconds("every", every)
    if seconds < 0.001:
        raise ValueError(f"every must be at least a millisecond, not {every!r}")
    return Rule(every=seconds)


def cron_rule(expression: str, tz: str | tzinfo) -> Rule:
    from cronsim import CronSimError

    text = " ".join(checks.label("the cron expression", expression).lower().split())
    rule = Rule(cron=_ALIASES.get(text, text), tz=_zone_name(tz))
    advice = "write minute, hour, day, month and weekday, as in '30 2 * * mon'"
    if len(str(rule.cron).split()) != 5:
        # Cron dialects disagree on where a sixth field goes.
        raise ValueError(
            f"the cron expression {expression!r} must have five fields: {advice}; "
            "for seconds, use every()"
        )
    try:
        rule.next_tick(datetime.now().timestamp())
    except CronSimError as error:
        raise ValueError(f"invalid cron expression {expression!r}: {error}; {advice}") from None
    except StopIteration:
        raise ValueError(f"the cron expression {expression!r} matches no date") from None
    return rule


def _zone_name(tz: str | tzinfo) -> str:
    from zoneinfo import ZoneInfo, available_timezones

    name = str(tz).strip()
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        zones = {zone.lower(): zone for zone in available_timezones()}
    if zone := zones.get(name.lower().replace(" ", "_")):
        return zone
    raise ValueError(f"unknown time zone {name!r}; use an IANA name such as 'Europe/Berlin'")
