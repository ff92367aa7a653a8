"""The folder that holds a fleet's key and, unless it is in PostgreSQL, its log."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reconvene.adapters.store.sqlite_files import share_owner
from reconvene.domain.errors import FormatError, InputError, StoreError

KEY_BYTES = 32


class Home:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).absolute()
        self.log = self.path / "log.db"
        self.key_file = self.path / "fleet.key"

    def exists(self) -> bool:
        """Raises `InputError` if there is no telling, as in another user's home."""
        try:
            return self.key_file.exists() or self.log.exists()
        except OSError as error:
            raise InputError(f"cannot look into the home {self.path}: {error.strerror}") from error

    def create(self, key: bytes | None = None) -> None:
        """Make the folder and its key, unless they are there. A key is never replaced."""
        if key is not None and len(key) != KEY_BYTES:
            raise InputError(f"a fleet key has {KEY_BYTES} bytes, not {len(key)}")
        self.create_folder()
        with self._creating():
            self._write_key_once(key)
        if key not in (self.key(), None):
            raise InputError(f"the home {self.path} holds the key of another fleet")

    def create_folder(self) -> None:
        with self._creating():
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            if not os.listdir(self.path):  # a folder that holds other things is not ours to close
                self.path.chmod(0o700)

    @contextmanager
    def _creating(self) -> Iterator[None]:
        try:
            yield
        except (FileExistsError, NotADirectoryError) as error:
            raise InputError(f"cannot create the home {self.path}: a file is in the way") from error
        except PermissionError as error:
            raise InputError(f"cannot create the home {self.path}: {error.strerror}") from error
        except OSError as error:
            raise StoreError(f"cannot create the home {self.path}: {error.strerror}") from error

    def key_if_sound(self) -> bytes | None:
        with suppress(InputError, FormatError):
            return self.key()
        return None

    def has_other_key(self, key: bytes) -> bool:
        """A damaged key counts as another."""
        return self.key_file.exists() and self.key_if_sound() != key

    def key(self) -> bytes:
        try:
            with self.key_file.open("rb") as file:
                key = file.read(KEY_BYTES + 1)
        except (FileNotFoundError, NotADirectoryError) as error:
            if self.exists():
                raise InputError(f"the fleet's key, {self.key_file}, is missing; restore it") from error
            raise InputError(f"there is no home at {self.path}; `reconvene init` creates one") from error
        except OSError as error:
            raise InputError(f"cannot read {self.key_file}: {error.strerror}") from error
        if len(key) != KEY_BYTES:
            raise FormatError(f"the fleet's key, {self.key_file}, is damaged: it is not {KEY_BYTES} bytes")
        return key

    def _write_key_once(self, key: bytes | None) -> None:
        folder = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            # A new key beside an old log would only hide that the real one is lost.
            if self.key_file.exists() or (key is None and self.log.exists()):
                return
            draft = self.path / "fleet.key.new"
            draft.unlink(missing_ok=True)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                file.write(key or secrets.token_bytes(KEY_BYTES))
                file.flush()
                os.fsync(file.fileno())
            share_owner(draft, self.path)
            draft.rename(self.key_file)
        finally:
            os.close(folder)
        for parent in self.key_file.parents:  # any of them may have just been made
            if os.access(parent, os.R_OK | os.W_OK):
                _sync_folder(parent)


def _sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
