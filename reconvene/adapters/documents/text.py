"""Files as people save them, in any Unicode encoding and with any line ending."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reconvene.domain.errors import InputError
from reconvene.domain.limits import FILE_BYTES, MIB


@contextmanager
def located(*, file: str | None = None, line: int | None = None) -> Iterator[None]:
    """Say where an `InputError` arose, as far as it does not say so itself."""
    try:
        yield
    except InputError as error:
        error.file, error.line = error.file or file, error.line or line
        raise


def unreadable(path: Path, error: OSError | ValueError) -> InputError:
    cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return InputError(f"cannot be read: {cause.lower()}", file=str(path))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    if len(data) > FILE_BYTES:
        raise InputError(f"is larger than the limit of {FILE_BYTES // MIB} MiB", file=str(path))
    return data


def read_text(path: Path) -> str:
    """The file's text, with no byte order mark and with lines that end in a line feed."""
    data = read_bytes(path)
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        # Guessing a legacy code page would put the wrong letters on every node without a word.
        raise InputError(
            f"is not valid {encoding.upper()} (byte 0x{data[error.start]:02x}); save it as UTF-8",
            file=str(path),
            line=data[: error.start].decode(encoding).count("\n") + 1,
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError("is not text: it holds a NUL byte", file=str(path), line=line)
    # Among line feeds, a carriage return on its own is content.
    return text.lstrip("\ufeff").replace("\r\n" if "\n" in text else "\r", "\n")


def _encoding(data: bytes) -> str:
    """By the byte order mark, or else by where the zeros fall in the first letters."""
    zeros = [byte == 0 for byte in data[:4]]
    # UTF-32 comes first: its little-endian mark begins with that of UTF-16.
    for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        if data.startswith("\ufeff".encode(name)) or zeros == [byte == 0 for byte in "aa".encode(name)[:4]]:
            return name
    return "utf-8"
