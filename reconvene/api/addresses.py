"""Reads the addresses that servers are asked to listen on."""

import re

from reconvene.domain.errors import InputError

LOOPBACK = "127.0.0.1"


def host_and_port(address: str) -> tuple[str, int]:
    """`HOST:PORT`, `[IPV6]:PORT`, or a port alone, which means loopback."""
    match = re.fullmatch(r"(?:(?:\[(?P<six>[^\]]+)\]|(?P<host>[^:\s]*)):)?(?P<port>[0-9]{1,5})", address)
    if not match or int(match["port"]) > 65535:
        raise InputError(
            f"{address!r} is not an address to listen on; write HOST:PORT, such as {LOOPBACK}:8080"
        )
    return match["six"] or match["host"] or LOOPBACK, int(match["port"])


def url_of(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
