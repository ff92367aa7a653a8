"""Signals from programs on the agent's own machine.

A sender makes the pipe `NAME.reply`, durably writes `NAME.signal`, and rings by writing to the pipe `bell`.
Named pipes, unlike sockets, put no limit on the length of the folder's path.
"""

import os
import select
import stat
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import anyio
import msgspec

from reconvene.adapters.host.disk import Draft, descriptor, write_all
from reconvene.adapters.host.layout import Layout
from reconvene.domain.errors import InputError, StoreError, WaitTimeoutError
from reconvene.domain.limits import OUTPUTS_BYTES
from reconvene.domain.work import Signal

SIGNAL_BYTES = 2 * OUTPUTS_BYTES
_ACCEPTED, _REJECTED = b"+", b"-"


def _listen(pipe: Path) -> int:
    """Opened for writing too, so that it never reads as ended. The folder's mode says who may use it."""
    with suppress(FileExistsError):
        os.mkfifo(pipe)
        pipe.chmod(0o622)
    return os.open(pipe, os.O_RDWR | os.O_NONBLOCK)


def _tell(pipe: Path, word: bytes) -> None:
    """Write to a pipe, if anyone is listening."""
    with suppress(OSError), descriptor(pipe, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW) as fd:
        if stat.S_ISFIFO(os.fstat(fd).st_mode):
            os.write(fd, word[: select.PIPE_BUF])


async def _hear(fd: int) -> bytes:
    while True:
        await anyio.wait_readable(fd)
        with suppress(BlockingIOError):
            return os.read(fd, select.PIPE_BUF)


class LocalMailbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bell = _listen(folder / "bell")
        self._collected: dict[Path, str] = {}

    def close(self) -> None:
        os.close(self._bell)

    async def collect(self) -> Sequence[Signal]:
        while not (signals := self._take_new()):
            await _hear(self._bell)
        return signals

    def _take_new(self) -> list[Signal]:
        signals = []
        for path in sorted(set(self._folder.glob("*.signal")) - self._collected.keys()):
            try:
                with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
                    signal = msgspec.json.decode(file.read(SIGNAL_BYTES) or b"", type=Signal)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                self._close(path, f"the signal cannot be read: {error}")
            except OSError:
                continue
            else:
                self._collected[path] = signal.id
                signals.append(signal)
        return signals

    async def answer(self, signal: Signal, rejection: str | None) -> None:
        for path in [path for path, each in self._collected.items() if each == signal.id]:
            self._close(path, rejection)

    def _close(self, path: Path, rejection: str | None) -> None:
        reply = path.with_suffix(".reply")
        with suppress(OSError):
            path.unlink()
            self._collected.pop(path, None)
        _tell(reply, _ACCEPTED if rejection is None else _REJECTED + rejection.encode())
        with suppress(OSError):
            reply.unlink()


def _write_signal(path: Path, data: bytes) -> None:
    with closing(Draft(path)) as draft:
        write_all(draft.fd, data)
        os.fchmod(draft.fd, 0o644)  # root may be leaving it for an agent that is not root
        draft.publish(sync=True)


async def leave_signal(dir: str | os.PathLike[str], signal: Signal, timeout: float | None) -> str | None:
    """Give `signal` to the agent of `dir`, and return why it was rejected, or `None` if it was accepted.

    Raises `WaitTimeoutError` after `timeout` seconds without an answer. The signal then stays queued.
    """
    folder = Layout(dir).signals
    data = msgspec.json.encode(signal)
    if len(data) > SIGNAL_BYTES:
        raise InputError(f"the signal has {len(data)} bytes, and the limit is {SIGNAL_BYTES}")
    path = folder / f"{time.time_ns():020}-{os.urandom(6).hex()}.signal"
    reply = path.with_suffix(".reply")
    with ExitStack() as stack:
        try:
            answers = _listen(reply)
            stack.callback(reply.unlink, missing_ok=True)
            stack.callback(os.close, answers)
            await anyio.to_thread.run_sync(_write_signal, path, data)
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{dir} is not an agent's folder") from None
        except PermissionError:
            raise InputError(f"this account may not leave signals in {dir}") from None
        except OSError as error:
            raise StoreError(f"cannot leave the signal in {dir}: {error.strerror}") from error
        _tell(folder / "bell", b"\n")
        with anyio.move_on_after(timeout):
            word = await _hear(answers)
            return None if word == _ACCEPTED else word[1:].decode(errors="ignore")
    raise WaitTimeoutError(f"the agent of {dir} has not answered; the signal stays queued for it")
