"""Schedules, and when they occur. Instants are seconds since 1970; a wall time is a datetime with no zone."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, model_validator

from conway.settings.schema import find_zone
from conway.settings.strict import UNITS, Duration, Strict

NICKNAMES = {
    "@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *",
}  # fmt: skip
FIELD_OF_KIND = {"cron": "expr", "every": "every", "at": "at"}


FIELD_SIZES = {"minute": 60, "hour": 24, "day": 31, "month": 12, "weekday": 7}
END_OF_TIME = 221_845_392_000  # the year 9000, short of where datetime overflows


def _expression(text: str) -> str:
    expr = NICKNAMES.get(text.strip().lower(), " ".join(text.split()))
    expr = re.sub(r"(?i)(?<!sun)-sun\b", "-7", expr)  # as 0, Sunday could not end a range
    if len(expr.split()) != 5 or len(expr) > 500:
        raise ValueError(f"'{expr[:60]}' needs five fields: minute, hour, day of month, month and day of week")
    try:
        next(CronSim(expr, datetime(2000, 1, 1)))
    except CronSimError as error:
        raise ValueError(f"'{expr}': {str(error).lower()}") from None
    except (StopIteration, ValueError):
        raise ValueError(f"'{expr}' never occurs") from None
    return expr


def check_steps(expr: str) -> None:
    """Refuse a step such as */90, which cron accepts and then runs at the start of every hour."""
    for field, (unit, size) in zip(expr.split(), FIELD_SIZES.items(), strict=True):
        for step in re.findall(r"/(\d+)", field):
            if int(step) > size:
                raise ValueError(
                    f"'{expr}': cron cannot count {step} {unit}s, as it starts again after {size}. "
                    'For an interval use --every, such as --every 90m, or the kind "every"'
                )


def _as_iso(text: str) -> str:
    """Rewrite a year-first time as people type it, such as 2030/6/1 8:00 pm."""
    found = re.fullmatch(r"(?i)(\d{4})[-/](\d\d?)[-/](\d\d?)(?:T|,?\s+)(\d\d?)((?::\d\d){0,2})\s*([ap]m)?\s*(.*)", text)
    if not found:
        return text
    year, month, day, hour, minutes, half, offset = found.groups()
    if half and int(hour) <= 12:
        hour = int(hour) % 12 + (12 if half.lower() == "pm" else 0)
    return f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{minutes}{offset.upper().replace('UTC', 'Z')}"


def read_time(text: str) -> datetime:
    try:
        found = datetime.fromisoformat(_as_iso(text.strip()))
    except ValueError:
        raise ValueError(f"'{text[:60]}' is not an ISO time such as 2030-06-01T08:00") from None
    if not 1971 <= found.year < 9000:
        raise ValueError(f"the year {found.year} is not between 1971 and 8999")
    return found


class Schedule(Strict):
    kind: Literal["cron", "every", "at"]
    expr: Annotated[str, AfterValidator(_expression)] | None = None
    every: Duration | None = None
    at: Annotated[str, AfterValidator(lambda text: read_time(text).isoformat())] | None = None
    tz: Annotated[str, AfterValidator(lambda name: find_zone(name).key)] | None = None

    @model_validator(mode="after")
    def _fits_its_kind(self) -> "Schedule":
        needed = FIELD_OF_KIND[self.kind]
        if [name for name in FIELD_OF_KIND.values() if getattr(self, name) is not None] != [needed]:
            raise ValueError(f"the kind '{self.kind}' takes `{needed}`, and beside it only `tz`")
        if self.every and self.every < 1:
            raise ValueError("the shortest interval is 1s")
        return self

    def zone(self, owners: ZoneInfo) -> ZoneInfo:
        return ZoneInfo(self.tz) if self.tz else owners

    def __str__(self) -> str:
        if self.every:
            unit = next((unit for unit in "wdhm" if self.every % UNITS[unit] == 0), "s")
            return f"every {self.every / UNITS[unit]:.10g}{unit}"
        return self.expr or f"at {self.at}"

    def in_words(self) -> str:
        return f"{CronSim(self.expr, datetime.min).explain()} ({self.expr})" if self.expr else str(self)


def local(instant: float, zone: ZoneInfo) -> str:
    return datetime.fromtimestamp(instant, zone).isoformat(timespec="seconds")


def instant_of(moment: datetime, zone: ZoneInfo) -> float:
    """Return a date and time as an instant.

    A time with no offset is read in the zone: its first pass, or the end of the gap that it falls in.
    """
    if moment.tzinfo:
        return moment.timestamp()
    if passes := _passes(moment, zone):
        return passes[0]
    around = range(*sorted(int(moment.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1)))
    return around.start + bisect_left(around, moment, key=lambda instant: _wall(instant, zone))


def occurrences(schedule: Schedule, owners: ZoneInfo, after: float, anchor: float) -> Iterator[float]:
    """The slots later than `after`. Those of an interval lie a whole number of intervals from `anchor`."""
    while (slot := following(schedule, owners, after, anchor)) is not None:
        yield (after := slot)


def following(schedule: Schedule, owners: ZoneInfo, after: float, anchor: float) -> float | None:
    zone = schedule.zone(owners)
    if after >= END_OF_TIME:
        return None
    if schedule.every:
        step, start = round(schedule.every * 1000), round(anchor * 1000)  # whole numbers do not drift
        return (start + ((round(after * 1000) - start) // step + 1) * step) / 1000
    if schedule.at:
        slot = instant_of(read_time(schedule.at), zone)
        return slot if slot > after else None
    return _next_match(schedule.expr or "", zone, after)


def latest(schedule: Schedule, owners: ZoneInfo, first: float, now: float) -> float:
    """The last of the slots from `first` until now. Looking back in doubling spans makes a long sleep cheap."""
    found, span = first, 1.0
    while found == first and now - span / 2 > first:
        for slot in occurrences(schedule, owners, max(first, now - span), first):
            if slot > now:
                break
            found = slot
        span *= 2
    return found


def _next_match(expr: str, zone: ZoneInfo, after: float) -> float | None:
    """Return the next instant that matches a cron expression.

    The library only matches wall times. Its own handling of zones can step backwards in a repeated hour.
    """
    wall = start = _wall(after, zone)
    # A job for every hour names no time of day, so it keeps its pace through a clock change.
    hourly = len(CronSim(expr, wall).hours) == 24
    if hourly:
        twice = _passes(wall, zone)
        start -= timedelta(seconds=twice[-1] - twice[0])
    found: list[float] = []
    for match in CronSim(expr, start):
        later = [t for t in (_passes(match, zone) if hourly else [instant_of(match, zone)]) if t > after]
        found += later
        if later and match > wall:
            break
    return min(found, default=None)


def _wall(instant: float, zone: ZoneInfo) -> datetime:
    return datetime.fromtimestamp(instant // 1, zone).replace(tzinfo=None, fold=0)


def _passes(wall: datetime, zone: ZoneInfo) -> list[float]:
    """When the zone's clocks show this time: once, twice or never."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return [first] if first == second else [first, second] if first < second else []
