"""What one rendering may spend. It is counted, never timed, so that a verdict is the same on every machine."""

import re
import threading
from collections.abc import Mapping, Sized
from typing import Any

from jinja2 import Undefined
from jinja2.exceptions import TemplateRuntimeError

from reconvene.domain.limits import EXPRESSION_OPERATIONS, RENDERED_BYTES
from reconvene.domain.work import SECRET_MARK

CHARS_PER_OPERATION = 64
WIDTH_CHARS = 9999
_WIDENING = {"batch", "center", "indent", "round", "slice", "tojson", "zfill"}
_SPLITTING = {"indent", "rsplit", "split", "splitlines", "title", "urlencode"}
_operations = threading.local()


def reset_operations() -> None:
    _operations.left = EXPRESSION_OPERATIONS


def operations_left() -> int:
    return int(_operations.left)


def spend(operations: int) -> None:
    _operations.left = left = _operations.left - operations
    if left < 0:
        raise TemplateRuntimeError(f"the expression takes more than {EXPRESSION_OPERATIONS:,} operations")


def check_size(size: int) -> None:
    if size > RENDERED_BYTES:
        raise TemplateRuntimeError(f"the result is larger than {RENDERED_BYTES:,} bytes")


def cost(value: Any) -> int:
    if isinstance(value, str):
        return 1 + len(value) // CHARS_PER_OPERATION
    return 1 + len(value) if isinstance(value, Sized) else 1


def paid(value: Any) -> Any:
    spend(cost(value) if isinstance(value, str | list | tuple) else 1)
    return value


def data(value: Any) -> Any:
    """Plain JSON data. Walking it pays for every repeat of a shared part, so nothing can grow unseen."""
    spend(cost(value))
    if isinstance(value, str):
        if SECRET_MARK in value:
            raise TemplateRuntimeError("a value holds a NUL character")
        return value
    if value is None or isinstance(value, (int, float)):
        return value
    if isinstance(value, dict):
        return {key: data(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [data(each) for each in value]
    if isinstance(value, Mapping):
        return data(dict(value))
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    raise TemplateRuntimeError("the result is not text, a number, a list or a mapping")


def guard_growth(name: str, arguments: list[Any]) -> None:
    """Refuse, before it is made, a result that a small argument would blow up, or make slow."""
    subject, *rest = arguments
    if name == "indent" and not isinstance(subject, str):  # Jinja's would append to a list, then fail
        raise TemplateRuntimeError("`indent` takes text")
    if name in _SPLITTING:
        spend(len(str(subject)) // (1 if name in ("title", "urlencode") else 8))
    if name == "replace" and len(rest) >= 2:
        whole, old, new = map(str, arguments[:3])
        most = [each for each in rest[2:3] if isinstance(each, int) and each >= 0]
        check_size(len(whole) + min([whole.count(old), *most]) * (len(new) - len(old)))
    elif name == "format":
        guard_format(str(subject))
    elif name in ("trim", "strip", "lstrip", "rstrip", "rsplit", "rpartition") and rest:
        spend(cost(str(subject)) * (len(str(rest[0])) // 8))
    elif name in _WIDENING:
        lines = subject.count("\n") + 1 if isinstance(subject, str) else cost(subject)
        width = max((abs(each) if isinstance(each, int) else len(str(each)) for each in rest), default=0)
        if width > WIDTH_CHARS:
            raise TemplateRuntimeError(f"`{name}` takes no width above {WIDTH_CHARS}")
        check_size(width if name in ("center", "zfill") else lines * width)


def guard_format(form: str) -> None:
    spend(form.count("%"))
    size = 0
    for field in re.finditer(r"%(?:%|[^%a-zA-Z]*)", form):
        widths = re.findall(r"[1-9]\d*", field[0])
        if (
            "*" in field[0]
            or field[0].startswith("%(")
            or any(len(each) > len(str(WIDTH_CHARS)) for each in widths)
        ):
            raise TemplateRuntimeError(f"a format may have neither names nor a width above {WIDTH_CHARS}")
        check_size(size := size + sum(map(int, widths)))
