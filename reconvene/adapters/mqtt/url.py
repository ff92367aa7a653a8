"""Reading a broker's URL. No error quotes it, since any part of a mistyped one may be the password."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from reconvene.adapters.tls import client_context
from reconvene.domain.errors import InputError

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_OPTIONS = ("ca", "cert", "key", "password_file")
_FILE_BYTES = 65_535
"""The longest password that MQTT can carry."""


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int
    user: str | None
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


def parse_url(url: str) -> BrokerAddress:
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
        well_formed = parts.scheme in _PORTS and parts.path in ("", "/") and not parts.fragment
    except ValueError:
        well_formed = False
    if not well_formed or not host or " " in host or port == 0:
        raise InputError(
            "the broker's URL must look like mqtt://[user[:password]@]host[:port] or mqtts://...; "
            "in a password, write / as %2F, ? as %3F and # as %23"
        )
    options = _options(parts.query)
    user = unquote(parts.username) if parts.username else None
    password = None if parts.password is None else unquote(parts.password)
    if "password_file" in options:
        if password is not None:
            raise InputError("the broker's URL has both a password and a password_file")
        password = _password(options.pop("password_file"))
    if password is not None and user is None:
        raise InputError("the broker's URL has a password but no user")
    if options and parts.scheme == "mqtt":
        raise InputError(f"the broker's URL must begin with mqtts:// to use {' and '.join(options)}")
    tls = _tls(options) if parts.scheme == "mqtts" else None
    return BrokerAddress(host, port or _PORTS[parts.scheme], user, password, tls)


def _options(query: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if name not in _OPTIONS:
            raise InputError(f"the broker's URL has an unknown option; known: {', '.join(_OPTIONS)}")
        if name in options or not value:
            raise InputError(f"the option {name} of the broker's URL must name one file")
        options[name] = unquote(value)
    return options


def _read(option: str, path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(_FILE_BYTES)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"cannot read the broker's {option}: {cause}", file=path) from error


def _password(path: str) -> str:
    try:
        password = _read("password_file", path).decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise InputError("the broker's password_file is not UTF-8 text", file=path) from None
    if not password:
        raise InputError("the broker's password_file is empty", file=path)
    return password


def _tls(options: dict[str, str]) -> ssl.SSLContext:
    for option, path in options.items():
        _read(option, path)  # OpenSSL would not say which file it missed
    ca, cert, key = (options.get(name) for name in ("ca", "cert", "key"))
    if key and not cert:
        raise InputError("the broker's URL has a key but no cert")

    def refuse_to_prompt() -> str:
        raise InputError(
            "the key is protected by a passphrase, which nobody is there to type", file=key or cert
        )

    try:
        context = client_context(ca)
    except OSError as error:
        raise InputError("the broker's ca holds no PEM certificate", file=ca) from error
    if cert:
        try:
            context.load_cert_chain(cert, key, refuse_to_prompt)
        except OSError as error:
            raise InputError(
                f"this is not a PEM certificate with a matching key: {error}", file=cert
            ) from error
    return context
