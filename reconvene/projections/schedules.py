"""When a window is open, for any given time. Times are seconds since the epoch, and nothing here reads a clock."""

from bisect import bisect_right
from datetime import datetime
from functools import cache, lru_cache
from math import inf
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from reconvene.domain.errors import InputError, Where, unknown

OVERLAPS_FOLLOWED = 16
"""Windows that overlap may never close, so the end that is given for them can be earlier than the true one."""

_zones = cache(available_timezones)


class Phase(NamedTuple):
    """`until` is when it closes if it is open, and otherwise when it opens."""

    is_open: bool
    until: float


class Schedule(NamedTuple):
    """A window in one time zone."""

    cron: str
    seconds: float
    zone: str

    def phase(self, time: float) -> Phase:
        end = _end(self, int(time // 60))
        if end <= time:
            return Phase(False, _next_start(self, int(time // 60)))
        for _ in range(OVERLAPS_FOLLOWED):
            end = max(end, _end(self, int(end // 60)))
        return Phase(True, end)

    def in_words(self, time: float) -> str:
        if time == inf:
            return "no time in the next 50 years"
        return f"{datetime.fromtimestamp(time, ZoneInfo(self.zone)):%a %Y-%m-%d %H:%M} {self.zone}"


@lru_cache(maxsize=16_384)
def _next_start(schedule: Schedule, minute: int) -> float:
    """The first after that minute's beginning. In an hour that repeats, cronsim also gives earlier ones."""
    starts = CronSim(schedule.cron, datetime.fromtimestamp(minute * 60, ZoneInfo(schedule.zone)))
    return next((start for each in starts if (start := each.timestamp()) > minute * 60), inf)


@lru_cache(maxsize=16_384)
def _end(schedule: Schedule, minute: int) -> float:
    """That of the last window to have opened by that minute, unless it is long over."""
    minutes = range(minute - int(schedule.seconds // 60) - 1, minute + 1)
    if _next_start(schedule, minutes[0]) > minute * 60:
        return -inf
    last = bisect_right(minutes, minute * 60.0, key=lambda each: _next_start(schedule, each))
    return minutes[last] * 60 + schedule.seconds


def check_cron(cron: str, where: Where) -> None:
    if len(cron.split()) != 5:
        fields = "minute, hour, day of the month, month and day of the week"
        raise InputError(f"a cron line has five fields: {fields}", where=where)
    try:
        first = next(CronSim(cron, datetime(2000, 1, 1)), None)
    except (CronSimError, ValueError, TypeError, AssertionError) as error:
        raise InputError(f"{cron[:60]!r} is not a cron line: {str(error).lower()}", where=where) from None
    if first is None:
        raise InputError(f"{cron[:60]!r} names no day that exists", where=where)


def check_zone(zone: str, where: Where) -> None:
    """`localtime` would mean one zone to the controller, and another to a command on another machine."""
    if zone == "localtime" or zone not in _zones():
        raise unknown("time zone", zone[:60], sorted(_zones() - {"localtime"}), where=where)
