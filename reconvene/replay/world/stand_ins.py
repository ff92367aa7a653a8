"""A few bytes in place of content that a simulation lacks, or that is too large to send in every run.

Every machine and the store hold them from the start, under the hash of the real content, so none is transferred.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from reconvene.domain.content import Blob, blobs_of, pieces
from reconvene.domain.limits import KIB
from reconvene.domain.manifest import Entry, encode
from reconvene.domain.spec import File, Stack, Step
from reconvene.replay.world.content import Blobs

REAL_BYTES = 1024 * KIB
REAL_BLOBS = 100
"""A stack with no more content than this is uploaded and transferred as it is."""


class StandIns:
    def __init__(self, store: Blobs) -> None:
        self.held: dict[str, bytes] = {}
        self._store = store

    def add(self, steps: Iterable[Step]) -> None:
        for action in (action for step in steps for action in step.do):
            for blob in blobs_of(action):
                data = stand_in(blob)
                if not isinstance(action, File):
                    self._put(inner := Blob.of(data), data)
                    data = encode([Entry("stand-in", "file", 0o644, inner.size, inner.sha256)])
                self._put(blob, data)

    def lightened(self, stack: Stack) -> Stack:
        """The stack, with stand-ins for its content if that is much."""
        if _is_light(stack):
            return stack
        self.add(stack.steps.values())
        return replace(stack, attached=None)

    def replace_with(self, stack: Stack) -> None:
        """Hold the real content of a stack that is already installed, if that is little."""
        for blob, opener in stack.attached.openers.items() if stack.attached and _is_light(stack) else ():
            self.held[blob.sha256] = self._store.held[blob.sha256] = b"".join(
                pieces(blob, opener, REAL_BYTES)
            )

    def _put(self, blob: Blob, data: bytes) -> None:
        if blob.sha256 not in self._store.held:
            self.held[blob.sha256] = self._store.held[blob.sha256] = data


def _is_light(stack: Stack) -> bool:
    blobs = stack.attached.openers if stack.attached else {}
    return len(blobs) <= REAL_BLOBS and sum(each.size for each in blobs) <= REAL_BYTES


def stand_in(blob: Blob) -> bytes:
    return f"a stand-in for {blob.sha256}".encode()
