"""A Jinja environment in which an expression can only compute data from data, at a bounded cost."""

import json
import re
import threading
from collections.abc import Callable, Iterator, Sized
from functools import wraps
from typing import Any

from jinja2 import StrictUndefined, Undefined, nodes
from jinja2.exceptions import TemplateRuntimeError
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from reconvene.domain.errors import unknown
from reconvene.domain.limits import EXPRESSION_OPERATIONS, RENDERED_BYTES
from reconvene.domain.work import SECRET_MARK

NUMBER_BITS = 4096
CHARS_PER_OPERATION = 64

_CHEAP_FILTERS = re.compile("count|d|default|first|last|length")
_FILTERS = re.compile(
    "abs|batch|capitalize|center|dictsort|e|escape|float|format|indent|int|items|list|lower|map|max|min|reject"
    "|rejectattr|replace|reverse|round|select|selectattr|slice|sort|sum|title|trim|truncate|unique|upper"
    "|urlencode"
)
_METHODS = {
    str: re.compile(
        "capitalize|count|endswith|find|isdigit|join|lower|lstrip|partition|removeprefix|removesuffix|replace"
        "|rpartition|rsplit|rstrip|split|splitlines|startswith|strip|title|upper|zfill"
    ),
    dict: re.compile("get|items|keys|values"),
    list: re.compile("count|index"),
    LoopContext: re.compile("cycle|changed"),
}
_WIDENING = {"batch", "center", "indent", "round", "slice", "tojson", "zfill"}
_budget = threading.local()


class Secret(str):
    """The name of a secret, on its way into rendered text."""


class _Unfinished(list[Any]):
    """What `map` and its kin give. Printing one is nearly always a forgotten `join`."""


def reset_budget() -> None:
    _budget.left = EXPRESSION_OPERATIONS


def _spend(operations: int) -> None:
    _budget.left -= operations
    if _budget.left < 0:
        raise TemplateRuntimeError(f"the expression takes more than {EXPRESSION_OPERATIONS:,} operations")


def check_size(size: int) -> None:
    if size > RENDERED_BYTES:
        raise TemplateRuntimeError(f"the result is larger than {RENDERED_BYTES:,} bytes")


def _cost(value: Any) -> int:
    if isinstance(value, str):
        return 1 + len(value) // CHARS_PER_OPERATION
    return 1 + len(value) if isinstance(value, Sized) else 1


def data(value: Any) -> Any:
    """Plain JSON data. Walking it pays for every repeat of a shared part, so nothing can grow unseen."""
    _spend(_cost(value))
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, str) and SECRET_MARK in value:
        raise TemplateRuntimeError("a value holds a NUL character")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {key: data(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [data(each) for each in value]
    raise TemplateRuntimeError("the result is not text, a number, a list or a mapping")


def text(value: Any) -> str:
    """How a value is printed: text as it is, nothing for null, and all else as JSON."""
    if isinstance(value, Secret):
        return f"{SECRET_MARK}{value}{SECRET_MARK}"
    if isinstance(value, _Unfinished):
        raise TemplateRuntimeError(
            "the result is a sequence, not text; end it with `| join(...)` or `| list`"
        )
    plain = data(value)
    return plain if isinstance(plain, str) else "" if plain is None else json.dumps(plain, ensure_ascii=False)


def _join(parts: Any, separator: str = "", attribute: str | None = None) -> str:
    if attribute is not None:
        for key in str(attribute).split("."):
            parts = [_lookup(part, key) for part in parts]
    texts = [text(part) for part in parts]
    check_size(sum(map(len, texts)) + len(separator) * len(texts))
    return separator.join(texts)


def _lookup(value: Any, key: Any) -> Any:
    """Keys and indexes only, so `vars.items` is a variable and Python's attributes are out of reach."""
    _spend(1)
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, LoopContext | Namespace):
        found = None if str(key).startswith("_") else getattr(value, str(key), None)
        if found is not None and not callable(found):
            return found
    elif isinstance(value, dict | list | tuple | str | range):
        try:
            return value[key]
        except (LookupError, TypeError):
            pass
    if isinstance(value, dict):
        return StrictUndefined(hint=unknown("name", str(key), map(str, value)).cause)
    return StrictUndefined(hint=f"there is no item {key!r}")


def _guard_growth(name: str, arguments: list[Any]) -> None:
    """Refuse, before it is made, a result that a small argument would blow up."""
    texts = [each for each in arguments if isinstance(each, str)]
    if name == "replace" and len(texts) >= 3:
        check_size(len(texts[0]) + texts[0].count(texts[1]) * len(texts[2]))
    elif name == "format" and texts and re.search(r"%[^%a-zA-Z]*(\*|\d{5})|%\(", texts[0]):
        raise TemplateRuntimeError("a format may have neither names nor a width above 9999")
    elif name in _WIDENING:
        lines = texts[0].count("\n") + 1 if texts else _cost(arguments[0])
        widths = [abs(each) if isinstance(each, int) else _cost(each) for each in arguments[1:]]
        if max(widths, default=0) > 9999:
            raise TemplateRuntimeError(f"`{name}` takes no width above 9999")
        check_size(lines * max(widths, default=0))


def _metered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    skip = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        given = [*arguments[skip:], *named.values()]
        data([each for each in given if isinstance(each, Namespace) or callable(each)])
        _spend(sum(map(_cost, given)))
        _guard_growth(name, given)
        result = function(*arguments, **named)
        return _Unfinished(result) if isinstance(result, Iterator) else result

    return call


def _method(value: Any, name: str, /, *arguments: Any, **named: Any) -> Any:
    _spend(_cost(value))
    if not any(isinstance(value, kind) and allowed.fullmatch(name) for kind, allowed in _METHODS.items()):
        raise TemplateRuntimeError(f"there is no function {name!r} here")
    if name == "join":
        return _join(arguments[0], value)
    _guard_growth(name, [value, *arguments])
    result = getattr(value, name)(*arguments, **named)
    return list(result) if name in ("items", "keys", "values") else result


def _loop(items: Any) -> Any:
    _spend(len(items))
    return items


def _literal(value: Any) -> Any:
    data(value)
    return value


def _range(*bounds: int) -> range:
    _spend(len(numbers := range(*bounds)))
    return numbers


def _searched(value: Any) -> Any:
    _spend(_cost(value) // CHARS_PER_OPERATION)
    return value


class Meter(NodeTransformer):
    """Routes what Jinja would do inline (loops, `~`, literals, methods) through the metered functions."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        node = self.generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _through("_loop", node.iter)
        elif isinstance(node, nodes.Operand) and node.op in ("in", "notin"):
            node.expr = _through("_searched", node.expr)
        elif isinstance(node, nodes.Concat):
            return _through("join", nodes.List(node.nodes, lineno=node.lineno))
        elif isinstance(node, nodes.List | nodes.Dict) or (
            isinstance(node, nodes.Tuple) and node.ctx == "load"
        ):
            return _through("_literal", node)
        elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
            arguments = [nodes.Const(node.node.attr), *node.args]
            return nodes.Filter(
                node.node.node, "_method", arguments, node.kwargs, None, None, lineno=node.lineno
            )
        return node


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["+", "*", "**", "%"])

    def __init__(self, *, statements: bool) -> None:
        # Delimiters that no text can hold: comments would eat shell text such as `${#x}`.
        super().__init__(
            variable_start_string="${{",
            variable_end_string="}}",
            block_start_string="{%" if statements else "\0{",
            block_end_string="%}" if statements else "\0}",
            comment_start_string="\0<",
            comment_end_string="\0>",
            keep_trailing_newline=True,
            undefined=StrictUndefined,
            optimized=False,
            finalize=text,
        )
        builtin: dict[str, Any] = self.filters
        self.filters = {name: builtin[name] for name in builtin if _CHEAP_FILTERS.fullmatch(name)}
        self.filters |= {name: _metered(name, builtin[name]) for name in builtin if _FILTERS.fullmatch(name)}
        self.filters |= {"join": _join, "string": text, "tojson": _metered("tojson", _to_json)}
        self.filters |= {"_loop": _loop, "_literal": _literal, "_method": _method, "_searched": _searched}
        self.globals = {"range": _range, "namespace": Namespace}

    def getattr(self, obj: Any, attribute: str) -> Any:
        return _lookup(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        return _lookup(obj, argument)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            _guard_growth("format", [left])
            data(right)
        elif isinstance(left, int) and isinstance(right, int):
            bits = (
                left.bit_length() * abs(right) if operator == "**" else left.bit_length() + right.bit_length()
            )
            if bits > NUMBER_BITS:
                raise TemplateRuntimeError(f"a number is larger than {NUMBER_BITS} bits")
        elif operator == "*":
            items, times = (left, right) if isinstance(right, int) else (right, left)
            if isinstance(items, Sized) and isinstance(times, int):
                check_size(len(items) * times)
                _spend(_cost(items) * max(times, 0) if isinstance(items, list | tuple) else 0)
        return _literal(super().call_binop(context, operator, left, right))


def _to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(data(value), indent=indent, ensure_ascii=False, sort_keys=True)
