"""Filters that turn data into JSON, YAML, base64 or a hash, and back."""

import base64
import hashlib
import json
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import yaml

from reconvene.projections.render.metering import data, guard_growth, paid, spend

_HASHES = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512", "sha3_256", "sha3_512", "blake2b")
_ANSIBLE_UUIDS = "361E6D51-FAEC-444A-9079-341386DA8E2E"


def _to_json(value: Any, **options: Any) -> str:
    guard_growth("tojson", [value, options.get("indent") or 0])
    return "".join(map(paid, json.JSONEncoder(**options).iterencode(value)))


def _to_yaml(value: Any, **options: Any) -> str:
    spend(len(str(value)))
    text: str = yaml.safe_dump(value, **{"allow_unicode": True, "default_flow_style": None, **options})
    return text if options.get("explicit_end") else text.replace("\n...\n", "\n")


def _to_nice_yaml(value: Any, indent: int = 4, **options: Any) -> str:
    return _to_yaml(value, **{"indent": indent, "default_flow_style": False, **options})


def _from_yaml_all(text: str) -> list[Any]:
    def expand(node: Any) -> None:
        """Pay for what aliases stand for before they are merged."""
        spend(1)
        parts = node if isinstance(node, tuple) else node.value
        for each in () if isinstance(parts, str) else parts:
            expand(each)

    spend(4 * len(text))
    try:
        expand(tuple(yaml.compose_all(text, yaml.SafeLoader)))
        return list(yaml.safe_load_all(text))
    except yaml.YAMLError as error:
        raise ValueError(f"the text is not YAML: {' '.join(str(error).split())}") from None


def _from_yaml(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    first, *more = _from_yaml_all(text) or [None]
    if more:
        raise ValueError("the text holds several documents; use `from_yaml_all`")
    return first


def _hash(value: Any, hashtype: str = "sha1") -> str:
    if hashtype not in _HASHES:
        raise ValueError(f"`hash` takes one of {', '.join(_HASHES)}")
    return hashlib.new(hashtype, str(value).encode(), usedforsecurity=False).hexdigest()


def _b64encode(value: Any, encoding: str = "utf-8", urlsafe: bool = False) -> str:
    return base64.b64encode(str(value).encode(_unicode(encoding)), b"-_" if urlsafe else None).decode()


def _b64decode(value: str, encoding: str = "utf-8", urlsafe: bool = False) -> str:
    return base64.b64decode(value, b"-_" if urlsafe else None).decode(_unicode(encoding))


def _unicode(encoding: str) -> str:
    if not encoding.lower().startswith(("utf", "ascii", "latin")):
        raise ValueError("`encoding` is a UTF, ascii or latin-1")
    return encoding


FILTERS: dict[str, Callable[..., Any]] = {
    "to_json": _to_json,
    "to_nice_json": lambda value, indent=4, sort_keys=True, **options: _to_json(
        value, indent=indent, sort_keys=sort_keys, **options
    ),
    "from_json": lambda text: json.loads(data(text)),
    "to_yaml": _to_yaml,
    "to_nice_yaml": _to_nice_yaml,
    "from_yaml": _from_yaml,
    "from_yaml_all": _from_yaml_all,
    "b64encode": _b64encode,
    "b64decode": _b64decode,
    "hash": _hash,
    "md5": partial(_hash, hashtype="md5"),
    **dict.fromkeys(("sha1", "checksum"), _hash),
    "to_uuid": lambda name, namespace=_ANSIBLE_UUIDS: str(uuid.uuid5(uuid.UUID(namespace), str(name))),
}
