"""Writes a folder from which Mosquitto serves one fleet."""

import ipaddress
import logging
import os
import pwd
import re
import stat
from contextlib import suppress
from pathlib import Path

from reconvene.adapters.host.disk import make_folders
from reconvene.adapters.joining.authority import FleetAuthority
from reconvene.adapters.joining.files import put, read_paper
from reconvene.adapters.listener import is_loopback
from reconvene.domain.errors import InputError
from reconvene.domain.limits import KIB, MESSAGE_BYTES
from reconvene.domain.names import CONTROLLER_USER

_HOST = re.compile(r"(?=.{1,253}$)[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)
_CONFIGURATION = "mosquitto.conf"
_ACL = f"""\
# A client's user is the name in its certificate. It may hear only what is for it, and speak only as itself.
pattern read reconvene/v1/+/down/%u
pattern write reconvene/v1/+/up/%u

user {CONTROLLER_USER}
topic read reconvene/v1/+/up/+
topic write reconvene/v1/+/down/+
"""

log = logging.getLogger("reconvene")


def broker_url(host: str, port: int) -> str:
    """Raises `InputError` unless a certificate can name `host`, and `port` is one."""
    if not (type(port) is int and 0 < port < 65536):
        raise InputError(f"{port!r} is not a port")
    with suppress(ValueError):
        if ipaddress.ip_address(host).version == 6 and "%" not in host:
            return f"mqtts://[{host}]:{port}"
    if not _HOST.fullmatch(host):
        raise InputError(f"{host!r} is neither a host's name nor an IP address")
    return f"mqtts://{host}:{port}"


def write_broker(folder: Path, authority: FleetAuthority, host: str, port: int) -> Path:
    """Replaces only what it has written for this fleet. Returns the configuration file."""
    if not str(folder).isprintable():
        raise InputError(f"Mosquitto's configuration cannot name the folder {str(folder)!r}")
    heading = f"# Written by `reconvene broker init` for fleet {authority.fleet}."
    certificate, key = authority.for_broker(host)
    public = {"ca.crt": authority.certificate, "broker.crt": certificate, "reconvene.acl": _ACL}
    try:
        if not read_paper(folder / _CONFIGURATION).startswith(heading):
            for name in (_CONFIGURATION, "broker.key", *public):
                if os.path.lexists(folder / name):
                    raise InputError(
                        f"{folder / name} exists, and is not this fleet's; choose another folder"
                    )
        make_folders(folder, sync=True)
        account = _account(folder)
        # This goes first, since it marks the rest as ours.
        put(folder / _CONFIGURATION, f"{heading}\n{_settings(folder, host, port, account)}", 0o644)
        owner = account if os.geteuid() == 0 else None
        put(folder / "broker.key", key, 0o600, owner)
        for name, text in public.items():
            put(folder / name, text, 0o600 if text is _ACL else 0o644, owner)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    return folder / _CONFIGURATION


def _account(folder: Path) -> pwd.struct_passwd | None:
    """Who Mosquitto is to become if root starts it. It reads its key and its ACL only after that."""
    with suppress(KeyError):
        if os.geteuid() == 0 and all(
            each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents)
        ):
            return pwd.getpwnam("mosquitto")
    if os.geteuid() == 0:
        log.warning("Mosquitto will stay root, since no account named mosquitto can reach %s", folder)
    with suppress(KeyError):
        return pwd.getpwuid(os.geteuid())
    return None


def _settings(folder: Path, host: str, port: int, account: pwd.struct_passwd | None) -> str:
    lines = [
        *([f"user {account.pw_name}"] if account else []),
        f"listener {port} {host}" if is_loopback(host) else f"listener {port}",
        f"cafile {folder}/ca.crt",
        f"certfile {folder}/broker.crt",
        f"keyfile {folder}/broker.key",
        "require_certificate true",
        "use_identity_as_username true",
        "allow_anonymous false",
        f"acl_file {folder}/reconvene.acl",
        "set_tcp_nodelay true",
        f"max_packet_size {MESSAGE_BYTES + 64 * KIB}",
        "max_queued_messages 100000",
        "retain_available false",
    ]
    return "".join(f"{line}\n" for line in lines)
