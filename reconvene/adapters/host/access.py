"""What governs access to a file: its owner, mode, access control list and labels."""

import errno
import os
import pwd
import stat
import struct
from pathlib import Path
from typing import NamedTuple

from reconvene.adapters.host.accounts import NO_ID, owner_ids
from reconvene.adapters.host.disk import DEFAULT_ACL, attribute
from reconvene.domain.spec import File

DEFAULT_MODE = 0o644
ACL = "system.posix_acl_access"
_CAPABILITIES = "security.capability"
_OF_THE_CONTENT = (_CAPABILITIES, "security.ima", "security.evm")
"""These vouch for the bytes that they were set on, and for no others."""
_ENTRY = struct.Struct("<HHI")
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20


class Access(NamedTuple):
    """An id of -1 leaves that one as it is."""

    uid: int
    gid: int
    mode: int


def wanted(file: File, old: Path | None, folder: Path) -> Access:
    """What `file` sets. The rest is that of the `old` file, or of a new one in `folder`."""
    uid, gid = owner_ids(file.owner) if file.owner else (-1, -1)
    if old is None:
        mode = _new_mode(folder)
    else:
        status = old.stat()
        mode = stat.S_IMODE(status.st_mode)
        uid, gid = status.st_uid if uid == -1 else uid, status.st_gid if gid == -1 else gid
    return Access(uid, gid, mode if file.mode is None else file.mode)


def _new_mode(folder: Path) -> int:
    if (acl := attribute(folder, DEFAULT_ACL)) is None:
        return DEFAULT_MODE
    bits: dict[int, int] = {tag: bits for tag, bits, _ in _ENTRY.iter_unpack(acl[4:])}
    return (bits[_OWNER] << 6 | bits.get(_MASK, bits[_GROUP]) << 3 | bits[_OTHERS]) & 0o666


def let_write(folder: Path, account: pwd.struct_passwd) -> None:
    """Let `account` use `folder`, through an access control list, or else through the folder's group."""
    mode = stat.S_IMODE(folder.stat().st_mode)
    if acl := attribute(folder, ACL):
        entries = {(tag, who): bits for tag, bits, who in _ENTRY.iter_unpack(acl[4:])}
    else:
        entries = {(tag, NO_ID): mode >> at & 7 for tag, at in ((_OWNER, 6), (_GROUP, 3), (_OTHERS, 0))}
    entries |= {(_USER, account.pw_uid): 7, (_MASK, NO_ID): 7}
    packed = b"".join(_ENTRY.pack(tag, bits, who) for (tag, who), bits in sorted(entries.items()))
    try:
        os.setxattr(folder, ACL, struct.pack("<I", 2) + packed)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        os.chown(folder, -1, account.pw_gid)
        folder.chmod(mode | 0o070)


def grant(path: Path, access: Access) -> None:
    """Change only what differs. A new owner clears set-id bits and capabilities, so those are put back."""
    capabilities = attribute(path, _CAPABILITIES)
    _set_owner(path, access)
    if stat.S_IMODE(path.stat().st_mode) != access.mode:
        path.chmod(access.mode)
    _set_attribute(path, _CAPABILITIES, capabilities)


def inherit(draft: Path, old: Path, access: Access) -> None:
    """Give the private `draft` the attributes of `old`, in an order that opens it to nobody else."""
    names = [name for name in _attributes(old) if name not in _OF_THE_CONTENT]
    lists = {ACL, *(name for name in names if name.startswith("system."))}
    for name in names:
        if name not in lists:
            _set_attribute(draft, name, attribute(old, name))
    _set_owner(draft, access)
    for name in lists:  # and where `old` has none, the draft loses what its folder gave it
        _set_attribute(draft, name, attribute(old, name))


def drop_what_vouches(path: Path) -> None:
    """For content that is rewritten in place. The kernel sees to capabilities, and to `security.evm`."""
    _set_attribute(path, "security.ima", None)


def _set_owner(path: Path, access: Access) -> None:
    status = path.stat()
    if access.uid not in (-1, status.st_uid) or access.gid not in (-1, status.st_gid):
        os.chown(path, access.uid, access.gid)


def _attributes(path: Path) -> list[str]:
    try:
        return os.listxattr(path)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return []


def _set_attribute(path: Path, name: str, value: bytes | None) -> None:
    if attribute(path, name) == value:
        return
    try:
        if value is None:
            os.removexattr(path, name)
        else:
            os.setxattr(path, name, value)
    except OSError as error:
        raise OSError(error.errno, f"its attribute {name} cannot be kept ({error.strerror})") from error
