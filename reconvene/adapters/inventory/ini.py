"""The INI format."""

import re
import shlex

from reconvene.adapters.documents.scalars import quoted
from reconvene.adapters.documents.text import located
from reconvene.adapters.inventory.listing import Listing
from reconvene.adapters.inventory.patterns import expand
from reconvene.adapters.inventory.values import from_ini
from reconvene.domain.errors import InputError, unknown
from reconvene.domain.limits import KIB

LINE_CHARS = 128 * KIB

_SECTION = re.compile(r"\[([^:\]\s]+)(?::(\w+))?\]\s*(?:[#;].*)?")
_CHILD = re.compile(r"([^:\]\s#]+)\s*(?:#.*|\s;.*)?")
_KINDS = ("hosts", "vars", "children")


def read_ini(text: str, file: str, listing: Listing) -> None:
    group, kind = "ungrouped", "hosts"
    declared = set(listing.groups)
    mentioned: dict[str, int] = {}
    for number, raw in enumerate(text.split("\n"), 1):
        line = raw.strip()
        if not line or line[0] in "#;":
            continue
        with located(line=number):
            if len(line) > LINE_CHARS:
                raise InputError(f"this line is longer than the limit of {LINE_CHARS:,} characters")
            if section := _section(line):
                group, kind = section
                listing.add_group(group)
                mentioned.setdefault(group, number)
                if kind != "vars":
                    declared.add(group)
            elif kind == "hosts":
                _host(line, group, listing)
            elif kind == "vars":
                name, value = _assignment(line)
                listing.set_variable(group, name.strip(), from_ini(value.strip()))
            elif child := _CHILD.fullmatch(line):
                mentioned.setdefault(child[1], number)
                listing.add_child(group, child[1], file, number)
            else:
                raise InputError(f"expected the name of a group, not {quoted(line)}")
    for name, number in mentioned.items():
        if name not in declared:
            cause = unknown("group", name, declared).cause
            raise InputError(f"{cause} (a line [{name}] would declare it)", line=number)


def _section(line: str) -> tuple[str, str] | None:
    if match := _SECTION.fullmatch(line):
        if (kind := match[2] or "hosts") not in _KINDS:
            raise unknown("kind of section", kind, _KINDS)
        return match[1], kind
    if line.startswith("[") and line.endswith("]") and "=" not in line:
        raise InputError(
            f"expected [GROUP], [GROUP:vars] or [GROUP:children] with no spaces, not {quoted(line)}"
        )
    return None


def _host(line: str, group: str, listing: Listing) -> None:
    try:
        pattern, *words = (
            shlex.split(line, comments=True) if re.search(r"""["'\\#]""", line) else line.split()
        )
    except ValueError as error:
        raise InputError(f"{str(error).lower()} in this line") from None
    if "=" in pattern:
        raise InputError(
            f"expected a host, not {quoted(pattern)}; a group's variables go under [{group}:vars]"
        )
    if pattern == "---" or (pattern.endswith(":") and not pattern.endswith("::")):
        raise InputError(f"expected a host, not {quoted(pattern)}; if this file is YAML, name it *.yml")
    variables = {name: from_ini(value) for name, value in map(_assignment, words)}
    listing.add_hosts(*expand(pattern), group, variables)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise InputError(f"expected name=value, not {quoted(text)}")
    return name, value
