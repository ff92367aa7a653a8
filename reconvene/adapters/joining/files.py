"""Keys and certificates on disk, and broker URLs that name them."""

import fcntl
import os
import pwd
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from reconvene.adapters.host.disk import Draft, by_descriptor, descriptor, make_folders, write_all
from reconvene.domain.errors import InputError, RejectedError, StoreError

_PAPER_BYTES = 64 * 1024


def put(path: Path, text: str, mode: int = 0o600, owner: pwd.struct_passwd | None = None) -> None:
    with closing(Draft(path)) as draft:
        write_all(draft.fd, text.encode())
        os.fchmod(draft.fd, mode)
        if owner:
            os.fchown(draft.fd, owner.pw_uid, owner.pw_gid)
        draft.publish(sync=True)


def read_paper(path: Path) -> str:
    """Empty if there is no such file."""
    try:
        with path.open("rb") as file:
            return file.read(_PAPER_BYTES).decode("utf-8-sig", "replace").strip()
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", file=str(path)) from error


def url_with(broker: str, **files: Path) -> str:
    return f"{broker}?" + "&".join(f"{option}={quote(str(path))}" for option, path in files.items())


@contextmanager
def url_holding(broker: str, authority: str, credentials: str) -> Iterator[str]:
    """A URL whose files exist only in memory, and only meanwhile. OpenSSL takes a key from nothing but a file."""
    with open(os.memfd_create("ca"), "wb", 0) as ca, open(os.memfd_create("cert"), "wb", 0) as cert:
        ca.write(authority.encode())
        cert.write(credentials.encode())
        yield url_with(broker, ca=by_descriptor(ca.fileno()), cert=by_descriptor(cert.fileno()))


class FolderPapers:
    """The `Papers` port, in an agent's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, name: str) -> str:
        return read_paper(self.folder / name)

    async def write(self, name: str, text: str) -> None:
        try:
            put(self.folder / name, text)
        except OSError as error:
            raise StoreError(f"cannot write {self.folder / name}: {error.strerror}") from error

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Make the folder, and keep a second join out of it."""
        try:
            make_folders(self.folder, sync=True, mode=0o700)
            (lock := self.folder / "join.lock").touch(0o600)
        except OSError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}") from error
        with descriptor(lock, os.O_RDWR) as fd:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RejectedError(f"another agent is joining in {self.folder}") from None
            yield
