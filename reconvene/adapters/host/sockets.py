"""Who listens on this machine's ports, as /proc tells it."""

import os
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from reconvene.adapters.host import processes
from reconvene.adapters.host.processes import Process

_TCP_LISTENING = b"0A"
_UNIX_LISTENING = b"00010000"
_FORWARDERS = (
    b"systemd",
    b"inetd",
    b"xinetd",
    b"docker",
    b"conmon",
    b"podman",
    b"rootless",
    b"slirp4netns",
    b"pasta",
    b"passt",
)
"""How the names begin of programs that listen on behalf of others."""

Address = IPv4Address | IPv6Address


def plain_address(text: str | bytes) -> Address:
    address = ip_address(text.partition("%")[0] if isinstance(text, str) else text)
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _rows(table: str) -> list[list[bytes]]:
    try:
        return [line.split() for line in Path("/proc/net", table).read_bytes().split(b"\n")[1:] if line]
    except FileNotFoundError:  # the kernel lacks that protocol
        return []


def _listeners() -> Iterator[tuple[Address, int, int]]:
    """The address, port and inode of each listening TCP socket."""
    for row in (*_rows("tcp"), *_rows("tcp6")):
        if row[3] == _TCP_LISTENING:
            host, _, port = row[1].partition(b":")
            packed = b"".join(struct.pack("=I", int(host[at : at + 8], 16)) for at in range(0, len(host), 8))
            yield plain_address(packed), int(port, 16), int(row[9])


def listening_on(port: int) -> list[int]:
    return [inode for _, number, inode in _listeners() if number == port]


def _sockets_of(process: Process) -> set[int]:
    found = set()
    with suppress(OSError):
        for fd in os.listdir(f"/proc/{process.pid}/fd"):
            with suppress(OSError):
                if (target := os.readlink(f"/proc/{process.pid}/fd/{fd}")).startswith("socket:["):
                    found.add(int(target[8:-1]))
    return found


def _answering(address: Address, port: int) -> set[int]:
    """The sockets that take a connection: the kernel prefers an exact address, then its own family."""
    here = [(host, inode) for host, number, inode in _listeners() if number == port]
    for wanted in (address, type(address)(0), IPv6Address(0)):
        if inodes := {inode for host, inode in here if host == wanted}:
            return inodes
    return set()


def stranger_on(
    address: Address,
    port: int,
    members: Callable[[list[Process]], list[Process]],
    older: Collection[int],
    *,
    may_be_proxy: bool,
) -> str | None:
    """Who answers there, if it is certainly not the service whose processes `members` picks.

    That takes a socket that is `older` than the service, or one of another service's. A newer one may have
    been opened at the service's request, as a container's is. With `may_be_proxy`, a service that listens
    somewhere else is taken to be behind whoever answers.
    """
    everyone = processes.table()
    ours = {inode for process in members(everyone) for inode in _sockets_of(process)}
    if not (answering := _answering(address, port)) or answering & ours:
        return None
    if may_be_proxy:
        local = {int(row[6]) for row in _rows("unix") if len(row) > 6 and row[3] == _UNIX_LISTENING}
        if ours & (local | {inode for _, _, inode in _listeners()}):
            return None
    holders = [process for process in everyone if answering & _sockets_of(process)]
    if any(process.name.startswith(_FORWARDERS) for process in holders):
        return None
    if not (answering <= set(older) or any(process.variable(b"RECONVENE_SERVICE") for process in holders)):
        return None
    who = f" ({holders[0].name.decode(errors='replace')}, pid {holders[0].pid})" if holders else ""
    return f"port {port} is held by another process{who}"
