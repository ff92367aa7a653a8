"""Filters and tests that decide: truth, versions, and what a list holds."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

from jinja2 import Undefined

from reconvene.projections.render.filters.containers import difference
from reconvene.projections.render.metering import data

_YES, _NO = ("yes", "on", "true", "1"), ("no", "off", "false", "0")
_OPERATORS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "=": "eq", "!=": "ne", "<>": "ne"}
_RELEASES = {
    "strict": r"(\d+\.\d+(?:\.\d+)?)([ab]\d+)?",
    "semver": r"(\d+\.\d+\.\d+)(?:-([\w.-]+))?(?:\+[\w.-]+)?",
}


def _bool(value: Any) -> bool:
    return value.lower() in _YES if isinstance(value, str) else bool(value == 1)


def _truthy(value: Any, convert_bool: bool = False) -> bool:
    is_no = convert_bool and isinstance(value, str) and value.strip().lower() in (*_NO, "n", "f")
    return bool(value) and not is_no


def _ternary(value: Any, true_val: Any, false_val: Any, none_val: Any = None) -> Any:
    return none_val if value is None and none_val is not None else true_val if value else false_val


def _mandatory(value: Any, msg: str | None = None) -> Any:
    if isinstance(value, Undefined):
        if msg:
            raise ValueError(data(msg))
        data(value)
    return value


def _parts(text: str, pattern: str) -> list[tuple[bool, Any]]:
    return [(False, int(part)) if part.isdecimal() else (True, part) for part in re.findall(pattern, text)]


def _rank(version: str, scheme: str) -> Any:
    if scheme == "loose" and version:
        return _parts(version, r"\d+|[a-z]+|[^\da-z.]+")
    if not (match := re.fullmatch(_RELEASES.get(scheme, "(?!)"), version)):
        raise ValueError(f"{version!r:.60} is not a {scheme} version")
    early = _parts(match[2] or "", r"\d+|[ab]" if scheme == "strict" else r"[^.]+")
    return [*map(int, match[1].split(".")), 0][:3], not early, early


def _version(
    value: Any, version: Any, operator: str = "eq", strict: bool = False, version_type: str = "loose"
) -> bool:
    scheme = "strict" if strict else version_type.replace("semantic", "semver")
    if scheme not in ("loose", *_RELEASES):
        raise ValueError("`version_type` is loose, strict or semver")
    return bool(_comparison(operator)(_rank(str(value), scheme), _rank(str(version), scheme)))


def _comparison(written: str) -> Any:
    if (name := _OPERATORS.get(written, written)) not in _OPERATORS.values():
        raise ValueError(f"versions are compared with one of {' '.join(_OPERATORS)}, not {written!r:.60}")
    return getattr(operator, name)


TAKE_UNDEFINED: dict[str, Callable[..., Any]] = {"ternary": _ternary, "mandatory": _mandatory}
FILTERS: dict[str, Callable[..., Any]] = {
    "bool": _bool,
    "type_debug": lambda value: type(value).__name__,
    "pow": math.pow,
    "log": lambda value, base=math.e: math.log10(value) if base == 10 else math.log(value, base),
    "root": lambda value, base=2: math.sqrt(value) if base == 2 else math.pow(value, 1 / base),
}
TESTS: dict[str, Callable[..., Any]] = {
    "truthy": _truthy,
    "falsy": lambda value, convert_bool=False: not _truthy(value, convert_bool),
    "contains": lambda whole, part: part in whole,
    "any": any,
    "all": all,
    "abs": lambda path: path.startswith("/"),
    **dict.fromkeys(("version", "version_compare"), _version),
    **dict.fromkeys(("subset", "issubset"), lambda part, whole: not difference(part, whole)),
    **dict.fromkeys(("superset", "issuperset"), lambda whole, part: not difference(part, whole)),
}
