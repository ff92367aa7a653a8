"""Counts the requests with an unknown token that each address makes."""

import logging
from math import ceil

from reconvene.domain.limits import COUNTED_ADDRESSES, FAILED_LOGINS_PER_MINUTE

_MINUTE_SECONDS = 60

log = logging.getLogger("reconvene")


class FailedLogins:
    def __init__(self) -> None:
        self._minutes: dict[str, tuple[float, int]] = {}
        """When each address's minute ends, and its failures so far. Oldest first."""

    def count(self, address: str, now: float) -> int:
        """Count one more. Returns the seconds for which the address is past the limit, or 0."""
        if address in self._minutes and now >= self._minutes[address][0]:
            del self._minutes[address]
        end, failures = self._minutes.get(address, (now + _MINUTE_SECONDS, 0))
        self._minutes[address] = end, failures + 1
        if len(self._minutes) > COUNTED_ADDRESSES:
            del self._minutes[next(iter(self._minutes))]
        if failures == FAILED_LOGINS_PER_MINUTE:
            log.warning("more than %d failed logins in a minute from %s", failures, address)
        return ceil(end - now) if failures >= FAILED_LOGINS_PER_MINUTE else 0
