"""Reads this machine's facts from the kernel and from `os-release`."""

import os
import platform
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from reconvene.domain.facts import Facts
from reconvene.domain.limits import FACT_ADDRESSES, MIB, NAME_BYTES

# From rtnetlink(7).
_HEADER, _ADDRESS, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=BBBBI"), struct.Struct("=HH")
_RTM_NEWADDR, _RTM_GETADDR, _DUMP_REQUEST = 20, 22, 0x301
_IFA_ADDRESS, _IFA_LOCAL = 1, 2
_TEMPORARY_OR_DUPLICATE = 0x01 | 0x08
_SCOPE_LINK = 253
_LOOPBACK_AND_LINK_LOCAL = ("127.", "169.254.", "::1", "fe80:")


def read_facts() -> Facts:
    system, release = os.uname(), {}
    addresses: list[tuple[int, bytes]] = []
    with suppress(OSError, UnicodeDecodeError):
        release = platform.freedesktop_os_release()
    with suppress(OSError):
        addresses = sorted(set(_addresses()))
    written = (socket.inet_ntop(*each) for each in addresses)
    return Facts(
        _text(system.nodename),
        _text(system.machine),
        _text(release.get("ID", "linux")),
        _text(release.get("VERSION_ID", "")),
        tuple(each for each in written if not each.startswith(_LOOPBACK_AND_LINK_LOCAL))[:FACT_ADDRESSES],
        os.cpu_count() or 1,
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB,
    )


def _text(text: str) -> str:
    return text.replace("\0", "").encode(errors="replace").decode()[:NAME_BYTES]


def _addresses() -> Iterator[tuple[int, bytes]]:
    """The family and the bytes of each lasting address."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.settimeout(1)
        size = _HEADER.size + _ADDRESS.size
        kernel.send(_HEADER.pack(size, _RTM_GETADDR, _DUMP_REQUEST, 1, 0) + bytes(_ADDRESS.size))
        while data := kernel.recv(65536):
            for kind, body in _records(_HEADER, data):
                if kind != _RTM_NEWADDR:
                    return
                family, _, flags, scope, _ = _ADDRESS.unpack_from(body)
                lasts = family == socket.AF_INET or (
                    family == socket.AF_INET6 and not flags & _TEMPORARY_OR_DUPLICATE
                )
                if lasts and scope < _SCOPE_LINK:
                    found = dict(_records(_ATTRIBUTE, body[_ADDRESS.size :]))
                    yield family, found.get(_IFA_LOCAL) or found[_IFA_ADDRESS]


def _records(header: struct.Struct, data: bytes) -> Iterator[tuple[int, bytes]]:
    while data:
        length, kind, *_ = header.unpack_from(data)
        yield kind, data[header.size : length]
        data = data[(length + 3) & ~3 :]
