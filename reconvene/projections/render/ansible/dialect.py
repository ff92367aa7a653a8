"""The sandbox, as Ansible's templates expect it: plain Jinja, with values that print as Python's do."""

import re
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any

from jinja2 import Undefined, pass_context
from jinja2.environment import TemplateModule
from jinja2.exceptions import TemplateRuntimeError
from jinja2.filters import FILTERS as JINJA_FILTERS
from jinja2.runtime import Context, LoopContext
from jinja2.utils import Cycler, Joiner, Namespace

from reconvene.domain.work import SECRET_MARK
from reconvene.projections.render.filters import FILTERS
from reconvene.projections.render.filters.containers import distinct
from reconvene.projections.render.metering import CHARS_PER_OPERATION, check_size, cost, data, paid, spend
from reconvene.projections.render.sandbox import GLOBALS, Sandbox

SCOPE = "the scope"
"""Its key in Jinja's context, which no template can spell."""
KEPT = "the values"
"""The key of a list that gathers what a variable's value prints, since one value alone keeps its type."""
SECRET_USE = "a secret is filled in on the node, so it can be printed, but neither filtered nor compared"
FUNCTIONS: dict[str, Any] = {**GLOBALS, "dict": dict, "cycler": Cycler, "joiner": Joiner}

_CHANGES = {list: ("append", "extend", "insert", "pop", "remove"), dict: ("update", "setdefault", "pop")}
_COMPARING = ("sort", "min", "max", "dictsort", "groupby")
_BLIND_TESTS = ("defined", "undefined", "none", "string", "mapping", "number", "iterable", "sequence")


class _Omit:
    """Drops out of the list or mapping that holds it."""


OMIT = _Omit()


def without_omitted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: each for key, each in value.items() if each is not OMIT}
    return [each for each in value if each is not OMIT] if isinstance(value, list) else value


def _walk(value: Any) -> Any:
    """Pay for all of a value, which unlike data may hold secrets, hosts and what is undefined."""
    spend(cost(value) if isinstance(value, str) else 1)
    if isinstance(value, dict | list | tuple):
        for each in value.items() if isinstance(value, dict) else value:
            _walk(each)
    return value


def _string(value: Any) -> str:
    if type(value) is Undefined:  # what `A if B` gives without an `else`
        return ""
    return str(paid(value if isinstance(value, str) else data(value)))


@pass_context  # which also keeps Jinja from computing constants while it compiles
def _print(_: Context, value: Any) -> str:
    return "" if value is None or value is OMIT else _string(value)


def look_up(value: Any, key: Any) -> Any:
    """A part of what is undefined is undefined too, so `a.b.c | default(1)` works."""
    spend(1)
    if isinstance(value, Undefined):
        return value
    data(key)
    if isinstance(value, Mapping) and not isinstance(value, dict):
        return value[key]
    if isinstance(value, LoopContext | Namespace | TemplateModule | Cycler):
        found = OMIT if str(key).startswith("_") else getattr(value, str(key), OMIT)
        if found is not OMIT and (isinstance(value, TemplateModule) or not callable(found)):
            return found
    elif isinstance(value, tuple) and key in getattr(value, "_fields", ()):
        return getattr(value, key)
    return Sandbox.getitem(_open(value), key)


def _open(value: Any) -> Any:
    if isinstance(value, str) and SECRET_MARK in value:
        raise TemplateRuntimeError(SECRET_USE)
    return value


def _without_secrets(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        return function(
            *(_open(paid(each) if isinstance(each, str) else each) for each in arguments), **named
        )

    return call


def _listing(function: Callable[..., Any], charge: Callable[[Any], Any]) -> Callable[..., Any]:
    """One of Jinja's filters over a sequence, which leaves its other arguments, such as `hostvars`, unread."""

    @wraps(function)
    def call(jinja: Any, items: Any, *arguments: Any, **named: Any) -> Any:
        return paid(list(function(jinja, charge(_open(items)), *arguments, **named)))

    return call


def _walking(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        return function(*_walk(arguments), **named)

    return call


def _attribute(value: Any, attribute: Any) -> Any:
    for key in () if attribute is None else str(attribute).split("."):
        value = look_up(value, int(key) if key.isdecimal() else key)
    return value


def _join(parts: Any, d: Any = "", attribute: Any = None) -> str:
    texts, separator = [_string(_attribute(part, attribute)) for part in _open(parts)], _string(d)
    check_size(size := sum(map(len, texts)) + len(separator) * len(texts))
    spend(size // CHARS_PER_OPERATION)
    return separator.join(texts)


def _unique(items: Any, case_sensitive: bool = False, attribute: Any = None) -> list[Any]:
    def key(each: Any) -> Any:
        value = data(_attribute(each, attribute))
        return value.lower() if isinstance(value, str) and not case_sensitive else value

    return distinct(_open(items), key)


def _format(form: str, *arguments: Any, **named: Any) -> str:
    fields = re.findall(r"\{[^}]*\}", paid(form).replace("{{", ""))
    if not all(
        re.fullmatch(r"\{\w*(:\D{0,4}(\d{1,4}\D{0,3}){0,2})?\}", each) and "{" not in each[1:]
        for each in fields
    ):
        raise TemplateRuntimeError("a field of `format` has a plain name, and no width above 9999")
    values, by_name = data(arguments), data(named)
    check_size(len(fields) * (len(str([values, by_name])) + 20_000))
    return str(paid(form.format(*values, **by_name)))


def _change(value: Any, name: str, /, *arguments: Any, **named: Any) -> Any:
    """A template only ever holds copies of variables, so it may change them."""
    spend(len(value) // CHARS_PER_OPERATION)
    _walk([arguments, named, value if name == "remove" else None])
    return getattr(value, name)(*arguments, **named)


def _variable(context: Context, local: Any, name: str, *keys: Any) -> Any:
    """`local` is what Jinja found under the name: one of the template's own, or nothing."""
    if isinstance(local, Undefined) and local._undefined_name == name and not local._undefined_hint:
        return context[SCOPE].get(name, keys)
    for key in keys:
        local = look_up(local, key)
    return local


def _kept(context: Context, value: Any) -> Any:
    context[KEPT].append(value)
    return value


def _with_omit(test: Callable[..., Any], is_equality: bool) -> Callable[..., Any]:
    return lambda a, b: (a is b) == is_equality if a is OMIT or b is OMIT else test(a, b)


def _tojson(value: Any, indent: int | None = None) -> str:
    """Jinja's own escapes what HTML would read."""
    text = FILTERS["to_json"](value, indent=indent, sort_keys=True)
    return str(text.translate({ord(each): f"\\u{ord(each):04x}" for each in "<>&'"}))


class Dialect(Sandbox):
    getattr = getitem = staticmethod(look_up)

    def __init__(self) -> None:
        super().__init__(statements=True)
        self.variable_start_string, self.comment_start_string, self.comment_end_string = "{{", "{#", "#}"
        self.trim_blocks, self.keep_trailing_newline = True, False
        self.finalize = _print
        self.add_extension("jinja2.ext.do")
        self.add_extension("jinja2.ext.loopcontrols")
        self._native_method = self.filters["_method"]
        filters: dict[str, Any] = self.filters
        filters |= {name: _without_secrets(filters[name]) for name in ("length", "count", "first", "last")}
        filters |= {name: _listing(JINJA_FILTERS[name], paid) for name in ("map", "select", "reject")}
        filters |= {name: _walking(filters[name]) for name in _COMPARING}
        filters |= {"join": _join, "string": _string, "unique": _unique}
        filters |= {"safe": _string, "tojson": _tojson}
        filters |= {"_literal": _walk, "_present": without_omitted, "_spend": spend, "_open": _open}
        filters |= {"_variable": pass_context(_variable), "_kept": pass_context(_kept), "_bound": self._bound}
        tests: dict[str, Any] = self.tests
        tests |= {name: _without_secrets(test) for name, test in tests.items() if name not in _BLIND_TESTS}
        tests |= {name: _with_omit(tests[name], name == "eq") for name in ("eq", "ne")}
        filters |= {f"ansible.builtin.{name}": each for name, each in filters.items() if name[0] != "_"}
        tests |= {f"ansible.builtin.{name}": test for name, test in tests.items()}

    def make_globals(self, _: object) -> dict[str, Any]:
        return {}

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        spend(1 + sum(cost(each) for each in arguments if isinstance(each, list | dict | str)))
        result = super().call(context, function, *arguments, **named)
        return without_omitted(result) if function is dict else result

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "+" and isinstance(left, str) and isinstance(right, str):
            return _join([left, right])
        if operator == "+" and isinstance(left, list) and isinstance(right, list):
            spend((len(left) + len(right)) // 8)
            return left + right
        return super().call_binop(context, operator, left, right)

    def _bound(self, value: Any, name: str) -> Any:
        """What `value.name(...)` calls."""
        if isinstance(value, TemplateModule | Undefined):
            return look_up(value, name)
        if isinstance(value, Cycler) and name in ("next", "reset"):
            return getattr(value, name)
        if any(isinstance(value, kind) and name in names for kind, names in _CHANGES.items()):
            return partial(_change, value, name)
        if isinstance(value, Mapping) and name == "get":
            return lambda key, default=None: value[key] if data(key) in value else default
        if isinstance(value, Mapping) and name in ("keys", "values", "items"):
            return lambda: paid(list(getattr(value, name)()))
        if isinstance(_open(value), str) and name == "format":
            return partial(_format, value)
        return partial(self._native_method, value, name)
