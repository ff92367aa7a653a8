"""Seeded ids, a wall clock that can jump, and a cipher that is quick instead of strong."""

from collections.abc import Callable
from hashlib import sha256
from random import Random

from reconvene.domain.errors import FormatError

EPOCH_SECONDS = 1_800_000_000.0


class SimSources:
    def __init__(self, random: Random, clock: Callable[[], float]) -> None:
        self.skew = 0.0
        self._random = random
        self._clock = clock

    def now(self) -> float:
        return EPOCH_SECONDS + self.skew + self._clock()

    def new_id(self) -> str:
        return f"{self._random.getrandbits(64):016x}"

    def random(self) -> float:
        return self._random.random()


class SimCipher:
    """Hides text from a search and notices a wrong key. It offers no secrecy."""

    def seal(self, key: bytes, text: str) -> str:
        return f"{sha256(key).hexdigest()[:8]}.{text.encode().hex()}"

    def unseal(self, key: bytes, sealed: str) -> str:
        prefix = self.seal(key, "")
        if not sealed.startswith(prefix):
            raise FormatError("a secret was sealed with another key")
        return bytes.fromhex(sealed.removeprefix(prefix)).decode()
