"""How something that keeps trying says why."""

import logging

log = logging.getLogger("reconvene")


class Setbacks:
    """Warns of a failure when its cause is new, and tells when the failures end."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._cause = ""

    def note(self, error: Exception | str) -> None:
        if str(error) != self._cause:
            self._cause = str(error)
            log.warning("%s: %s; trying again", self._activity, error)

    def clear(self) -> None:
        if self._cause:
            self._cause = ""
            log.info("%s works again", self._activity)
