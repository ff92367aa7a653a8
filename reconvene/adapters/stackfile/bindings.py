"""Puts the values of `item` and `params` into expressions, and works out those that need no node."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from msgspec import Struct

from reconvene.adapters.documents.tree import EXPANDED_BYTES
from reconvene.domain.errors import InputError, unknown
from reconvene.domain.limits import MIB, STORED_LEVELS
from reconvene.projections.render.templates import compile_template

_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_TAG = rf"\$\{{\{{(?P<open>-?)(?P<expression>(?:{_STRING}|.)*?)(?P<close>-?)\}}\}}"
_EXPRESSIONS = re.compile(_TAG + r"|\$\{\{.*", re.S)
_CONTENT = re.compile(
    r"\{%-?\s*raw\s*-?%\}.*?(?:\{%-?\s*endraw\s*-?%\}|\Z)"
    rf"|\{{%(?P<statement>(?:{_STRING}|.)*?)%\}}|{_TAG}|(?:\$\{{\{{|\{{%).*",
    re.S,
)
_KEY = re.compile(r"""\.(\w++)(?!\s*\()|\[\s*(?:"([^"\\]*)"|'([^'\\]*)')\s*\]""")
_BOUND = rf"(?P<root>item|params)\b(?!\s*=[^=])(?P<keys>(?:{_KEY.pattern})*)"
_NAMES = re.compile(
    rf"{_STRING}|(?<![\w.])(?:{_BOUND}|steps(?:\.(?P<step>[\w-]+)|\[(?P<computed>(?:{_STRING}|[^\[\]])++)\]))"
)
_DEFINES = re.compile(r"-?\s*(?:for\s+([\w\s,()]+?)\sin\b|set\s+([\w\s,]+)=|(endfor))")
_VALUE_BYTES = 64
"""What one value counts for towards the limit, beside its text."""


def printed(value: Any) -> str:
    """As an expression prints it."""
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, default=repr)


class Late(Struct, frozen=True):
    """A value that only a node can give: one expression, or text and expressions in turn."""

    parts: tuple["str | Code", ...]


class Code(Struct, frozen=True):
    source: str


class Variables:
    """The stack's variables, which of them the expansion has read, and how much it has made."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = dict(values)
        self.read: set[str] = set()
        self._bytes = 0

    def spend(self, size: int) -> None:
        self._bytes += size + _VALUE_BYTES
        if self._bytes > EXPANDED_BYTES:
            raise InputError(f"`for_each` and `use` expand past the limit of {EXPANDED_BYTES // MIB} MiB")


class Bindings(Struct, frozen=True):
    """What names mean at one place in a stack file or a recipe."""

    variables: Variables
    names: dict[str, Any] = {}
    prefix: str = ""
    siblings: Collection[str] = ()
    """The steps of the recipe, whose full names begin with `prefix`."""
    guarded: bool = False
    """Under a `when`, which may be there to skip what cannot be worked out."""

    def step(self, name: str) -> str:
        """The full name of a step that is mentioned here."""
        own = any(name == each or name.startswith(f"{each}.") for each in self.siblings)
        return self.prefix + name if own else name

    def mentioned(self, text: str) -> bool:
        found = (match["expression"] for match in _EXPRESSIONS.finditer(text))
        return any(source and self._code(source) != source for source in found)

    def value(self, text: str) -> Any:
        """What text stands for. One whole expression keeps its type."""
        pieces: list[Any] = []
        end, trims = 0, False
        for match in _EXPRESSIONS.finditer(text):
            if match["expression"] is None:
                raise InputError("bad expression: `${{` is not closed by `}}`")
            before = text[end : match.start()].lstrip() if trims else text[end : match.start()]
            if before := before.rstrip() if match["open"] else before:
                pieces.append(before)
            pieces.append(self._evaluate(match["expression"]))
            end, trims = match.end(), bool(match["close"])
        if rest := text[end:].lstrip() if trims else text[end:]:
            pieces.append(rest)
        if len(pieces) == 1:
            return pieces[0]
        parts = [part for piece in pieces for part in self._parts(piece)]
        if any(isinstance(part, Code) for part in parts):
            return Late(tuple(parts))
        return "".join(map(str, parts))

    def text(self, value: Any) -> str:
        """A template that prints `value`. Text that could be taken for an expression is quoted as one."""
        parts = self._parts(value)
        return "".join(
            part if isinstance(part, str) and not re.search(r"[{$]", part) else self._tag(part)
            for part in parts
        )

    def typed(self, value: Any) -> str:
        """A template that is one whole expression, and so gives `value` with its type."""
        return self._tag(Code(self.literal(value)))

    def expression(self, text: str) -> str:
        """For `when` and `key`, which may go without delimiters. The result has none."""
        return self.literal(self.value(text.strip())) if "${{" in text else self._code(text)

    def content(self, text: str) -> str:
        """A file's template, in which a `for` or `set` may give `item` a meaning of its own."""
        hidden: list[set[str]] = [set()]

        def rewrite(match: re.Match[str]) -> str:
            if (statement := match["statement"]) is not None:
                defines = _DEFINES.match(statement)
                head = defines.end() if defines else 0
                looped, assigned, ends = defines.groups() if defines else (None, None, None)
                own = hidden[-1] | set(re.findall(r"\w+", looped or assigned or ""))
                items, *test = re.split(r"(?=\sif\s)", statement[head:], maxsplit=1)
                code = self._code(items, hidden[-1]) + self._code(
                    "".join(test), own if looped else hidden[-1]
                )
                if looped:
                    hidden.append(own)
                elif ends and len(hidden) > 1:
                    hidden.pop()
                else:
                    hidden[-1] = own
                return f"{{%{statement[:head]}{code}%}}"
            if (source := match["expression"]) is None:
                return match[0]
            found = [] if hidden[-1] & self.names.keys() else self._alone(source)
            if found and isinstance(found[0], Late):
                code = " }}${{ ".join(map(self.literal, found[0].parts))
            else:
                code = self._code(source, hidden[-1])
            return f"${{{{{match['open']}{code}{match['close']}}}}}"

        self.variables.spend(len(text))
        return _CONTENT.sub(rewrite, text)

    def literal(self, value: Any, level: int = 0) -> str:
        """An expression for `value`. It holds no delimiter, and nothing that could be read as a name."""
        if level > STORED_LEVELS:
            raise InputError(f"a value is nested deeper than the limit of {STORED_LEVELS} levels")
        self.variables.spend(len(value) if isinstance(value, str) else 0)
        match value:
            case Code(source):
                self.variables.spend(len(source))
                return f"({source})"
            case Late((only,)):
                return self.literal(only)
            case Late(parts):
                return f"({self.literal(parts)} | join)"
            case str():
                return (
                    '"' + re.sub(r"""[\x00-\x1f"'\\{}%$.\[]""", lambda c: f"\\x{ord(c[0]):02x}", value) + '"'
                )
            case dict():
                pairs = (
                    f"{self.literal(key)}: {self.literal(each, level + 1)}" for key, each in value.items()
                )
                return f"({{{', '.join(pairs)} }})"
            case list() | tuple():
                return f"[{', '.join(self.literal(each, level + 1) for each in value)}]"
        return f"({'none' if value is None else printed(value)})"

    def _tag(self, part: "str | Code") -> str:
        return f"${{{{ {self.literal(part)} }}}}"

    def _parts(self, value: Any) -> tuple["str | Code", ...]:
        if isinstance(value, Late):
            self.variables.spend(_VALUE_BYTES * len(value.parts))
            return value.parts
        if isinstance(value, dict | list):
            return (Code(self.literal(value)),)
        self.variables.spend(len(text := printed(value)))
        return (text,)

    def _evaluate(self, source: str) -> Any:
        if found := self._alone(source):
            return found[0]
        template = compile_template(code := self._code(source).strip(), "expression")
        if all(path[0] == "vars" for path in template.paths):
            self.variables.read.update(path[1] for path in template.paths if path[1:])
            try:
                return template.render({"vars": self.variables.values})
            except InputError:
                if not self.guarded:
                    raise
        return Late((Code(code),))

    def _alone(self, source: str) -> list[Any]:
        """The value in a list, if the expression only names it."""
        match = re.fullmatch(_BOUND, source.strip())
        if not match or match["root"] not in self.names:
            return []
        value, rest = self._follow(match)
        return [] if rest else [value]

    def _follow(self, match: re.Match[str]) -> tuple[Any, str]:
        """Go down the keys as far as they are known. Returns the value there, and the keys that are left."""
        value = self.names[match["root"]]
        for found in _KEY.finditer(match["keys"]):
            key = found[found.lastindex or 0]
            if not isinstance(value, dict) or key not in value:
                if match["root"] == "params" and not found.start():
                    raise unknown("parameter", key, value)
                return value, match["keys"][found.start() :]
            value = value[key]
        return value, ""

    def _code(self, source: str, hidden: Collection[str] = ()) -> str:
        def rewrite(match: re.Match[str]) -> str:
            if match["root"] in self.names and match["root"] not in hidden:
                value, rest = self._follow(match)
                return self.literal(value) + rest
            name = match["step"] or (match["computed"] and self._evaluate(match["computed"]))
            return f"steps[{self.literal(self.step(name))}]" if isinstance(name, str) else match[0]

        return _NAMES.sub(rewrite, source)
