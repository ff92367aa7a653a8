"""The real clock and real randomness."""

import base64
import os
import random
import time

_ID_BYTES = 10
_random = random.Random()
"""For jitter alone, which needs no call of the system."""


class SystemSources:
    def now(self) -> float:
        return time.time()

    def new_id(self) -> str:
        """80 random bits, as 16 lower-case letters and digits."""
        return base64.b32encode(os.urandom(_ID_BYTES)).decode().lower()

    def random(self) -> float:
        return _random.random()
