"""Fetching a file by URL. Imported only when one is needed, for the sake of the agent's memory."""

import errno
import os
from base64 import b64encode
from collections.abc import Generator
from contextlib import closing
from hashlib import sha256
from http.client import HTTPException
from typing import BinaryIO
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, build_opener

import anyio

from reconvene.domain.errors import ActionError
from reconvene.domain.limits import KIB

RETRY_SECONDS: tuple[float, ...] = (0.5, 1.0, 2.0, 4.0)
"""The pause before each further try."""
SILENCE_SECONDS = 30.0
BLOCK_BYTES = 256 * KIB


class _FetchError(Exception):
    def __init__(self, why: object, *, final: bool = False) -> None:
        super().__init__(why)
        self.final = final


def request_for(url: str) -> Request:
    """A request with spaces and accents escaped, and with a password moved from the URL to a header."""
    parts = urlsplit(url)
    credentials, _, server = parts.netloc.rpartition("@")
    path, query = (quote(text, safe="%/:=&?~+!$,;'@()*[]") for text in (parts.path, parts.query))
    request = Request(parts._replace(netloc=server, path=path, query=query).geturl())
    request.add_header("User-Agent", "reconvene")
    if credentials:
        encoded = b64encode(unquote(credentials).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {encoded}")
    return request


async def download(url: str, digest: str, fd: int) -> None:
    """Fill the file `fd` from `url`. Raises `ActionError` unless what arrived has this SHA-256."""
    # A cancelled fetch may sit in a read for a while yet. Once this is closed, it can write nothing more.
    with open(fd, "wb", closefd=False) as target:
        for pause in (*RETRY_SECONDS, None):
            try:
                await anyio.to_thread.run_sync(_fetch, url, digest, target, abandon_on_cancel=True)
                return
            except _FetchError as error:
                if error.final or pause is None:
                    shown = request_for(url).full_url.partition("?")[0]
                    raise ActionError(f"cannot download {shown}: {error}") from error
            await anyio.sleep(pause)


def _fetch(url: str, digest: str, target: BinaryIO) -> None:
    target.seek(0)
    target.truncate()
    seen = sha256()
    disk = os.fstatvfs(target.fileno())
    with closing(_blocks(url)) as blocks:
        for block, to_come in blocks:
            # Or each try would fill the disk to the brim, for the node's services too.
            if disk.f_blocks and target.tell() + len(block) + to_come > disk.f_bfree * disk.f_frsize:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            seen.update(block)
            target.write(block)
    if seen.hexdigest() != digest:
        raise _FetchError(f"its sha256 is {seen.hexdigest()}, not {digest}")


def _blocks(url: str) -> Generator[tuple[bytes, int], None, None]:
    """Each block, and how many bytes are known to follow. Only the source's faults become `_FetchError`."""
    try:
        with build_opener().open(request_for(url), timeout=SILENCE_SECONDS) as response:
            while block := response.read1(BLOCK_BYTES):
                yield block, getattr(response, "length", None) or 0
            if missing := getattr(response, "length", None):
                raise _FetchError(f"the connection closed with {missing} bytes still to come")
    except HTTPError as error:
        error.close()
        passing = error.code >= 500 or error.code in (408, 429)
        raise _FetchError(f"HTTP {error.code} {error.reason}", final=not passing) from error
    except URLError as error:
        raise _FetchError(error.reason, final=isinstance(error.reason, str)) from error
    except (OSError, HTTPException) as error:
        raise _FetchError(error) from error
