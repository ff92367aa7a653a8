"""Inventory values mean what they mean to Ansible, but a number that would not print back stays text."""

import ast
import math
import re
import warnings
from typing import Any

from reconvene.adapters.documents.scalars import scalar
from reconvene.adapters.documents.syntax import vault_error
from reconvene.adapters.documents.tree import NULLS, TOO_DEEP, Item, Table, is_null, to_data
from reconvene.domain.errors import InputError
from reconvene.domain.limits import NESTING_LEVELS

_YAML_WORDS: dict[str, bool | None] = dict.fromkeys(NULLS) | {
    spelling: word in ("true", "yes", "on")
    for word in ("true", "yes", "on", "false", "no", "off")
    for spelling in (word, word.title(), word.upper())
}
_PYTHON_WORDS = {"True": True, "False": False, "None": None}
_WORD = re.compile(r"[\w./:@-]*")
_NUMBER = re.compile(r"[-+]?\.?[0-9][\w.+-]*")


def variables(item: Item) -> dict[str, Any]:
    """A YAML or JSON mapping of variables."""
    if is_null(item):
        return {}
    if not isinstance(item, Table):
        raise InputError("expected variables, written as 'name: value'", line=item.line)
    return {
        name: unwrapped(to_data(value, _from_yaml), item.lines[name]) for name, value in item.items.items()
    }


def _from_yaml(text: str) -> Any:
    return _YAML_WORDS[text] if text in _YAML_WORDS else _number(text)


def unwrapped(value: Any, line: int) -> Any:
    """`ansible-inventory` writes a tagged value as an object with one key."""
    if isinstance(value, list):
        return [unwrapped(each, line) for each in value]
    if not isinstance(value, dict):
        return value
    if "__ansible_vault" in value:
        raise vault_error(line)
    if "__ansible_unsafe" in value:
        return value["__ansible_unsafe"]
    return {key: unwrapped(each, line) for key, each in value.items()}


def _number(text: str) -> int | float | str:
    if not _NUMBER.fullmatch(text):
        return text
    try:
        real = float(text)
    except ValueError:
        return text
    return real if math.isfinite(real) and repr(real) == text else scalar(text)


def from_ini(text: str) -> Any:
    """The Python literal that `text` spells, or else `text`."""
    if _WORD.fullmatch(text):
        return _PYTHON_WORDS[text] if text in _PYTHON_WORDS else _number(text)
    source = text.lstrip(" \t")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval")
        return _literal(tree.body, source.encode(), 0)
    except (
        SyntaxError,
        ValueError,
        RecursionError,
        MemoryError,
    ):  # the last two: the parser's own depth limits
        return text


def _literal(node: ast.expr | None, source: bytes, depth: int) -> Any:
    if depth > NESTING_LEVELS:
        raise InputError(TOO_DEEP)
    match node:
        case ast.Constant(value=bool() | None as value):
            return value
        case ast.Constant(value=str() | bytes() as text):
            # An escape can spell half a character, which no file or message could hold.
            return (text.encode() if isinstance(text, str) else text).decode()
        case ast.Constant() | ast.UnaryOp(ast.USub() | ast.UAdd(), ast.Constant(value=int() | float())):
            return _number(source[node.col_offset : node.end_col_offset].decode())
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return [_literal(each, source, depth + 1) for each in items]
        case ast.Dict(keys, items):
            pairs = zip(keys, items, strict=True)
            return {
                str(_literal(key, source, depth + 1)): _literal(each, source, depth + 1)
                for key, each in pairs
            }
    raise ValueError("not a literal")
