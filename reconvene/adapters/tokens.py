"""Files that hold a node's token."""

import os
import tempfile
from pathlib import Path

from reconvene.domain.errors import InputError

TOKEN_FILE_BYTES = 4096


def read_token(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(TOKEN_FILE_BYTES).decode("utf-8-sig", "replace").strip()
    except OSError as error:
        raise InputError(f"cannot read the token: {error.strerror}", file=str(path)) from error


def token_folder(path: Path) -> None:
    """Make the folder if it is missing, and prove that it can be written to."""
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise InputError(f"cannot write tokens to {path}: {error.strerror}") from error


def write_token(path: Path, token: str) -> None:
    """Replace the file, so that neither an older file's mode nor a link in its place can expose the token."""
    fd, draft = tempfile.mkstemp(dir=path.parent, prefix=".token-")
    try:
        with open(fd, "w", encoding="utf-8") as file:
            file.write(f"{token}\n")
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
