"""A moment in a fleet's past, as a person or a program names it."""

import re
from datetime import UTC, datetime, timedelta

from reconvene.adapters.documents.scalars import duration
from reconvene.domain.errors import InputError

Moment = int | str | datetime | timedelta
"""A position, a time, or how long ago. Text may be any of the three."""


def moment(given: Moment) -> int | datetime:
    """A position, or a time with its zone. One that names no zone is local."""
    try:
        found = _parsed(given.strip()) if isinstance(given, str) else given
        if isinstance(found, timedelta):
            found = datetime.now(UTC) - found
        if isinstance(found, datetime):
            return found.astimezone()
    except (InputError, ValueError, OverflowError, OSError):
        pass
    else:
        if isinstance(found, int):
            if found < 0:
                raise InputError("a position cannot be negative")
            return found
    raise InputError(
        f"{given!r:.80} is not a log position, a time such as 2026-03-10T14:00 or 2026-03-10T14:00Z, "
        "or a span such as 2h"
    )


def _parsed(text: str) -> int | datetime | timedelta:
    if re.fullmatch(r"[-+]?[0-9]+", text):
        return int(text)
    if re.match(r"[0-9]{4}(-|[0-9]{4}T)", text) or not text[-1:].isalpha():
        return datetime.fromisoformat(text)
    return timedelta(seconds=duration(text))
