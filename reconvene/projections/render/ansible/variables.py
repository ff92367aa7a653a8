"""Variables whose values hold `{{ }}`: what they name, and their compiled form."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any

from jinja2 import Template, nodes

from reconvene.projections.render.ansible.parsing import Chain, chains, dialect, metered
from reconvene.projections.render.templates import BAD_SYNTAX

_EXPRESSION = re.compile(r"\{\{.*?(?:\}\}|\Z)", re.S)
_BACKSLASH = re.compile(r"""\\(?!["'])""")


def is_templated(text: str) -> bool:
    return "{{" in text or "{%" in text or "{#" in text


def _parse(text: str) -> nodes.Template:
    """In a variable, unlike in a file, a backslash inside `{{ }}` stands for itself."""
    return dialect().parse(_EXPRESSION.sub(lambda match: _BACKSLASH.sub(r"\\\\", match[0]), text))


@lru_cache(maxsize=4096)
def compile_value(text: str) -> Template:
    tree = _parse(text)
    for output in tree.find_all(nodes.Output):
        output.nodes = [nodes.Filter(each, "_kept", [], [], None, None, lineno=1) for each in output.nodes]
    return dialect().from_string(metered(tree, dialect()))


@lru_cache(maxsize=4096)
def _named_in(text: str) -> frozenset[Chain]:
    try:
        return frozenset(chains(_parse(text)))
    except BAD_SYNTAX:
        return frozenset()  # It is an error once the variable is used.


def named_in(value: Any) -> Iterator[Chain]:
    if isinstance(value, str):
        yield from _named_in(value) if is_templated(value) else ()
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from named_in(each)


def reach(start: Iterable[Chain], further: Callable[[str], Iterable[Chain]]) -> set[Chain]:
    """`start`, and all that is named by the variables that it names, directly or not."""
    found, seen = set(start), set[str]()
    while names := names_in(found) - seen:
        seen |= names
        for name in names:
            found.update(further(name))
    return found


def names_in(found: set[Chain]) -> set[str]:
    """Through `hostvars` and `vars`, any word may be a variable's name."""
    names = {chain[0] for chain in found if chain[0]}
    if "hostvars" in names or "vars" in names:
        names.update(str(chain[1]) for chain in found if not chain[0])
    return names
