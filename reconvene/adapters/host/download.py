"""Fetching a file by URL. Imported only when one is needed, for the sake of the agent's memory.

The SHA-256 alone says whether the bytes are right, so a download may resume from any server. What a bad
range or a changed file has spoilt is thrown away, and fetched again from the start.
"""

import errno
import os
import re
from collections.abc import Generator
from contextlib import closing
from hashlib import file_digest
from io import BufferedRandom
from threading import Event

import anyio

from reconvene.adapters.host.http import Answer, FetchError, get, shown, source_faults
from reconvene.domain.errors import ActionError
from reconvene.domain.limits import KIB
from reconvene.reconciler.setbacks import Setbacks

RETRY_SECONDS: tuple[float, ...] = (0.5, 1.0, 2.0, 4.0)
"""The pause before each further try. A try that gets further begins the list again."""
BLOCK_BYTES = 256 * KIB


async def download(url: str, digest: str, fd: int) -> None:
    """Fill the file `fd` from `url`. Raises `ActionError` unless what arrived has this SHA-256."""
    setbacks = Setbacks(failed := f"cannot download {shown(url)}")
    stalls = rewinds = 0
    # A cancelled fetch may sit in a read for a while yet. Once this is closed, it can write nothing more.
    with open(fd, "r+b", closefd=False) as target, closing(_Transfer(url, digest, target)) as transfer:
        while True:
            had, transfer.rewound = target.tell(), False
            try:
                if await anyio.to_thread.run_sync(transfer.advance, abandon_on_cancel=True):
                    return
                if target.tell() > had:
                    continue
                raise FetchError("the server sent another range than was asked for")
            except FetchError as error:
                if target.tell() > had:
                    stalls = 0
                elif transfer.rewound:
                    rewinds += 1
                else:
                    stalls += 1
                failures = max(stalls, rewinds)
                if error.final or failures > len(RETRY_SECONDS):
                    raise ActionError(f"{failed}: {error}") from None
                setbacks.note(error)
                pause = max(RETRY_SECONDS[max(failures - 1, 0)], error.wait)
            await anyio.sleep(pause)


class _Transfer:
    """What has arrived is all of `target` before its position."""

    def __init__(self, url: str, digest: str, target: BufferedRandom) -> None:
        self._url, self._digest, self._target = url, digest, target
        self._validator: str | None = None
        self._closed = Event()
        self.rewound = False

    def close(self) -> None:
        self._closed.set()

    def advance(self) -> bool:
        """Ask for the rest. Returns whether the file is now whole, since a server may send it in parts."""
        have, headers = self._target.tell(), {}
        if have:
            headers["Range"] = f"bytes={have}-"
            if self._validator:
                headers["If-Range"] = self._validator
        with closing(get(self._url, headers, self._closed)) as answer:
            if answer.status == 416 and have:
                return self._verify(complete=True)
            if not 200 <= answer.status < 300:
                refusal = answer.refusal()
                if have and answer.status in (400, 405, 412, 501):  # it may be the range that is refused
                    self._rewind(0)
                    refusal.final = False
                raise refusal
            start, size = self._extent(answer) if answer.status == 206 else (0, answer.to_come)
            if start < have:
                self._rewind(start)
            if not start:
                self._validator = answer.validator()
            self._receive(answer)
        if size is not None and self._target.tell() < size:
            return False
        return self._verify(complete=size is not None)

    def _extent(self, answer: Answer) -> tuple[int, int | None]:
        """Where a part starts, and the size of the whole if the server knows it."""
        match = re.fullmatch(r"bytes (\d{1,19})-\d+/(\d{1,19}|\*)", answer.header("Content-Range"), re.I)
        if not match or int(match[1]) > self._target.tell():
            why = "the server sent another range than was asked for"
        elif int(match[1]) and self._validator and answer.validator() not in (None, self._validator):
            why = "the file changed on the server"
        else:
            return int(match[1]), None if match[2] == "*" else int(match[2])
        self._rewind(0)
        raise FetchError(why)

    def _receive(self, answer: Answer) -> None:
        disk = os.fstatvfs(self._target.fileno())
        room = self._target.tell() + disk.f_bfree * disk.f_frsize
        for block in _blocks(answer):
            # Or each try would fill the disk to the brim, for the node's services too.
            if disk.f_blocks and self._target.tell() + len(block) + (answer.to_come or 0) > room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._target.write(block)

    def _verify(self, *, complete: bool) -> bool:
        """An answer without a length may have been cut short unseen, so its bytes are kept to go on from."""
        self._target.seek(0)
        seen = file_digest(self._target, "sha256").hexdigest()
        if seen == self._digest:
            return True
        if complete:
            self._rewind(0)
        raise FetchError(f"its sha256 is {seen}, not {self._digest}")

    def _rewind(self, size: int) -> None:
        self._target.seek(size)
        self._target.truncate()
        self.rewound = True


def _blocks(answer: Answer) -> Generator[bytes, None, None]:
    """Only the source's faults become `FetchError`, and not those of whoever writes the blocks."""
    with source_faults():
        while block := answer.read(BLOCK_BYTES):
            yield block
    if answer.to_come:
        raise FetchError("the connection closed before the end")
