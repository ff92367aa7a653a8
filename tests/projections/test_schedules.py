"""When a window is open, against times worked out by hand."""

from datetime import datetime

import pytest

from reconvene.projections.schedules import Schedule

HOUR = 3600


def utc(text):
    return datetime.fromisoformat(f"2027-{text}Z").timestamp()


@pytest.mark.parametrize(
    ("cron", "hours", "time", "is_open", "until"),
    [
        ("0 2 * * 1-5", 2, "01-15 00:59:59", False, "01-15 01:00"),
        ("0 2 * * 1-5", 2, "01-15 01:00", True, "01-15 03:00"),
        ("0 2 * * 1-5", 2, "01-15 02:59:59", True, "01-15 03:00"),
        ("0 2 * * 1-5", 2, "01-15 03:00", False, "01-18 01:00"),
        ("0 23 * * 5", 3, "01-16 00:30", True, "01-16 01:00"),
        # At 01:00 UTC on 28 March, Berlin's clocks go from 02:00 to 03:00.
        ("30 2 * * *", 1, "03-28 00:59", False, "03-28 01:00"),
        ("30 2 * * *", 1, "03-28 01:00", True, "03-28 02:00"),
        ("30 2 * * *", 1, "03-28 02:00", False, "03-29 00:30"),
        ("0 1 * * *", 2, "03-28 01:30", True, "03-28 02:00"),
        # At 01:00 UTC on 31 October, they go from 03:00 back to 02:00.
        ("30 2 * * *", 0.25, "10-31 00:00", False, "10-31 00:30"),
        ("30 2 * * *", 0.25, "10-31 01:15", False, "11-01 01:30"),
        ("30 2 * * *", 0.25, "10-31 01:35", False, "11-01 01:30"),
        ("30 2 * * *", 1, "10-31 01:15", True, "10-31 01:30"),
        ("30 * * * *", 0.25, "10-31 01:15", False, "10-31 01:30"),
        # Windows that overlap or touch are one.
        ("0 2,3,4 * * *", 1.5, "01-15 01:10", True, "01-15 04:30"),
        ("0 2,3 * * *", 1, "01-15 01:10", True, "01-15 03:00"),
        ("0 2,4 * * *", 1, "01-15 01:10", True, "01-15 02:00"),
    ],
)
def test_a_window_in_berlin(cron, hours, time, is_open, until):
    assert Schedule(cron, hours * HOUR, "Europe/Berlin").phase(utc(time)) == (is_open, utc(until))


def test_a_window_that_never_closes():
    is_open, until = Schedule("* * * * *", 24 * HOUR, "UTC").phase(now := utc("01-15 12:00:30"))
    assert is_open and until > now + 24 * HOUR
