"""A Jinja environment in which an expression can only compute data from data, at a bounded cost."""

import json
import re
from collections.abc import Callable, Iterator, Sequence, Sized
from functools import wraps
from typing import Any

from jinja2 import Environment, StrictUndefined, Undefined, nodes, pass_environment
from jinja2.exceptions import TemplateRuntimeError, UndefinedError
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from reconvene.domain.errors import unknown
from reconvene.domain.limits import NAME_BYTES
from reconvene.domain.work import SECRET_MARK
from reconvene.projections.render.filters import FILTERS, TESTS
from reconvene.projections.render.metering import (
    CHARS_PER_OPERATION,
    check_size,
    cost,
    data,
    guard_format,
    guard_growth,
    operations_left,
    paid,
    spend,
)

NUMBER_BITS = 4096
_PARTS_PER_OPERATION = 16
"""Of a loop's body, in each turn."""

_CHEAP_FILTERS = re.compile("count|d|default|first|last|length")
_SEQUENCE_FILTERS = re.compile(
    "batch|dictsort|items|list|map|max|min|reject|rejectattr|reverse|select|selectattr|slice|sort|unique"
)
_SCALAR_FILTERS = re.compile(
    "abs|capitalize|center|e|escape|float|format|indent|int|lower|replace|round|title|trim|truncate|upper|urlencode"
)
_COMPARISONS = re.compile("==|!=|<=?|>=?|eq|equalto|ne|lt|lessthan|le|gt|greaterthan|ge")
_TESTS = {"lteq": "le", "gteq": "ge", "notin": "in"}
"""The comparisons whose test has another name."""
_INDEXED = (dict, list, tuple, str, range)
_METHODS = {
    str: re.compile(
        "capitalize|count|endswith|find|isdigit|join|lower|lstrip|partition|removeprefix|removesuffix|replace"
        "|rpartition|rsplit|rstrip|split|splitlines|startswith|strip|title|upper|zfill"
    ),
    dict: re.compile("get|items|keys|values"),
    list: re.compile("count|index"),
    LoopContext: re.compile("cycle|changed"),
}


class Secret(str):
    """The name of a secret, on its way into rendered text."""


class _Unfinished(list[Any]):
    """What `map` and its kin give. Printing one is nearly always a forgotten `join`."""


def text(value: Any) -> str:
    """How a value is printed: text as it is, nothing for null, and all else as JSON."""
    if isinstance(value, Secret):
        return f"{SECRET_MARK}{value}{SECRET_MARK}"
    if isinstance(value, _Unfinished):
        raise TemplateRuntimeError(
            "the result is a sequence, not text; end it with `| join(...)` or `| list`"
        )
    plain = data(value)
    if isinstance(plain, str):
        return plain
    return "" if plain is None else json.dumps(plain, ensure_ascii=False)


def _pluck(parts: Any, attribute: str | None) -> Any:
    for key in () if attribute is None else str(attribute).split("."):
        parts = [_lookup(part, int(key) if key.isdecimal() else key) for part in parts]
    return parts


def _join(parts: Any, separator: str = "", attribute: str | None = None) -> str:
    texts = [text(part) for part in _pluck(parts, attribute)]
    check_size(size := sum(map(len, texts)) + len(separator) * max(len(texts) - 1, 0))
    spend(size // CHARS_PER_OPERATION)
    return separator.join(texts)


def _sum(parts: Any, attribute: str | None = None, start: Any = 0) -> Any:
    """Python's own would copy the growing list for each list that it adds."""
    plain = data(_pluck(parts, attribute))
    if isinstance(start, list | tuple) and all(isinstance(part, list) for part in plain):
        return [each for part in (data(start), *plain) for each in part]
    if isinstance(start, int | float):
        return sum(plain, start)
    raise TemplateRuntimeError("`sum` adds numbers, or lists with start=[]")


def _lookup(value: Any, key: Any) -> Any:
    """Keys and indexes only, so `vars.items` is a variable and Python's attributes are out of reach."""
    spend(1)
    if not (len(key) < CHARS_PER_OPERATION if isinstance(key, str) else isinstance(key, int)):
        data(key)
    if isinstance(value, _INDEXED):
        try:
            return value[key]
        except (LookupError, TypeError):
            pass
    elif isinstance(value, LoopContext | Namespace):
        found = None if str(key).startswith("_") else getattr(value, str(key), None)
        if found is not None and not callable(found):
            return found
    elif isinstance(value, Undefined):
        value._fail_with_undefined_error()
    return _missing(value, key)


def _missing(value: Any, key: Any) -> Undefined:
    """Most missing keys meet a `default`, so the nearest match is sought only for an error."""
    if not isinstance(value, dict):
        return StrictUndefined(hint=f"there is no item {key!r:.200}")

    def error(_: str) -> UndefinedError:
        return UndefinedError(unknown("name", str(key)[:NAME_BYTES], map(str, value)).cause)

    return StrictUndefined(exc=error)  # type: ignore[arg-type]


def _made(value: Any) -> Any:
    """Pay for a result. A list pays for its items, since they may all be one large value."""
    if isinstance(value, Iterator):
        return _Unfinished(map(paid, value))
    if isinstance(value, str):
        check_size(len(value))
    return paid(value)


def _in_order(arguments: Sequence[Any], named: dict[str, Any]) -> list[Any]:
    """As far as `guard_growth` depends on the order of arguments."""
    return [
        *arguments,
        *(named[name] for name in sorted(named, key=lambda name: (name != "old", name != "new"))),
    ]


def _metered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    walks = bool(_SEQUENCE_FILTERS.fullmatch(name))

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        from_jinja = isinstance(arguments[0], Context | Environment | nodes.EvalContext)
        given = _in_order(arguments[from_jinja:], named)
        shallow = walks and isinstance(given[0], Sized) and not callable(given[0])
        spend(len(given[0]) if shallow else 0)
        for each in given[shallow:]:
            data(each)
        guard_growth(name, given)
        return _made(function(*arguments, **named))

    return call


def _metered_test(name: str, test: Callable[..., Any]) -> Callable[..., Any]:
    def compare(left: Any, right: Any) -> Any:
        smaller = min(left, right, key=cost)  # a comparison ends where the smaller does
        if isinstance(smaller, Sized):
            data(smaller)
        return test(left, right)

    def search(value: Any, seq: Any) -> Any:
        before = operations_left()
        data(value)
        if not isinstance(seq, dict):
            spend(
                (before - operations_left())
                * cost(seq)
                // (8 if isinstance(seq, str) else CHARS_PER_OPERATION)
            )
        return test(value, seq)

    def of_numbers(*values: Any) -> Any:
        if not all(isinstance(value, int | float) for value in data(values)):  # `%` would format text
            raise TemplateRuntimeError(f"`{name}` tests a number")
        return test(*values)

    if name in ("lower", "upper"):
        return lambda value: test(data(value))
    if name in ("odd", "even", "divisibleby"):
        return of_numbers
    return search if name == "in" else compare if _COMPARISONS.fullmatch(name) else test


def _method(value: Any, name: str, /, *arguments: Any, **named: Any) -> Any:
    spend(1 if name == "get" else cost(value))
    if not any(isinstance(value, kind) and allowed.fullmatch(name) for kind, allowed in _METHODS.items()):
        raise TemplateRuntimeError(f"there is no function {name!r} here")
    if name == "join":
        return _join(arguments[0], value)
    data(arguments[:1] if name == "get" else arguments)
    if isinstance(value, list):
        data(value)
    guard_growth(name, [value, *_in_order(arguments, named)])
    result = getattr(value, name)(*arguments, **named)
    return result if name == "get" else _made(list(result) if name in ("items", "keys", "values") else result)


@pass_environment
def _extract(sandbox: Environment, key: Any, container: Any, morekeys: Any = None) -> Any:
    for each in [key, *(morekeys if isinstance(morekeys, list) else [] if morekeys is None else [morekeys])]:
        container = sandbox.getitem(container, each)
    return container


def _loop(items: Any, weight: int) -> Any:
    spend(len(items) * weight)
    return items


def _literal(value: Any) -> Any:
    data(value)
    return value


def _range(*bounds: int) -> range:
    spend(len(numbers := range(*bounds)))
    return numbers


GLOBALS: dict[str, Any] = {"range": _range, "namespace": Namespace}


class Meter(NodeTransformer):
    """Routes what Jinja would do inline (loops, `~`, literals, methods) through the metered functions."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        node = self.generic_visit(node)
        if isinstance(node, nodes.For):
            parts = sum(1 for _ in node.find_all(nodes.Node))
            node.iter = _through("_loop", node.iter, nodes.Const(1 + parts // _PARTS_PER_OPERATION))
        elif isinstance(node, nodes.Compare):
            return _as_test(node)
        elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            return _through("_made", node)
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


def _through(name: str, node: nodes.Node, *arguments: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)


def _as_test(node: nodes.Compare) -> nodes.Node:
    """A chain such as `1 < x < 5` stays as it is, and pays for the whole of each operand."""
    if len(node.ops) > 1:
        for operand in node.ops:
            operand.expr = _through("_literal", operand.expr)
        return node
    [operand] = node.ops
    name = _TESTS.get(operand.op, operand.op)
    test = nodes.Test(node.expr, name, [operand.expr], [], None, None, lineno=node.lineno)
    return nodes.Not(test, lineno=node.lineno) if operand.op == "notin" else test


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["+", "*", "**", "%"])
    getattr = getitem = staticmethod(_lookup)  # type: ignore[assignment]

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
        self.filters |= {
            name: _metered(name, builtin[name])
            for name in builtin
            if _SEQUENCE_FILTERS.fullmatch(name) or _SCALAR_FILTERS.fullmatch(name)
        }
        self.filters |= {"join": _join, "sum": _sum, "string": text, "tojson": _metered("tojson", _to_json)}
        self.filters |= {**FILTERS, "extract": _extract, "groupby": _metered("groupby", builtin["groupby"])}
        self.filters |= {"_loop": _loop, "_literal": _literal, "_method": _method, "_made": _made}
        tests: dict[str, Any] = self.tests
        self.tests = {name: _metered_test(name, test) for name, test in tests.items()}
        self.tests.update(TESTS)

    def make_globals(self, _: object) -> dict[str, Any]:
        """A plain dict. Jinja copies it for each rendering, and its own chain of maps is slow to copy."""
        return GLOBALS

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            guard_format(left)
            data(right)
        elif isinstance(left, int) and isinstance(right, int):
            if operator == "**":  # a lower bound, so that no vast power is ever worked out
                _check_bits(max(left.bit_length() - 1, 0) * right)
                spend(right.bit_length() // CHARS_PER_OPERATION)
            number = super().call_binop(context, operator, left, right)
            _check_bits(number.bit_length() if isinstance(number, int) else 0)
            return _literal(number)
        elif operator == "*":
            items, times = (left, right) if isinstance(right, int) else (right, left)
            if isinstance(items, Sized) and isinstance(times, int):
                check_size(len(items) * times)
                spend(cost(items) * max(times, 0) if isinstance(items, list | tuple) else 0)
        return _literal(super().call_binop(context, operator, left, right))


def _check_bits(bits: int) -> None:
    if bits > NUMBER_BITS:
        raise TemplateRuntimeError(f"a number is larger than {NUMBER_BITS} bits")


def _to_json(value: Any, indent: int | None = None) -> str:
    encoder = json.JSONEncoder(indent=indent, ensure_ascii=False, sort_keys=True)
    if indent is None:
        return encoder.encode(data(value))
    return "".join(map(paid, encoder.iterencode(data(value))))
