"""Compiles text with expressions in it, and says which inputs it names."""

import re
from collections.abc import Hashable, Iterator, Mapping
from functools import cache, cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from jinja2 import TemplateError, nodes

from reconvene.domain.errors import InputError, unknown
from reconvene.projections.render.facts import member_paths
from reconvene.projections.render.metering import check_size, data, reset_operations, spend
from reconvene.projections.render.sandbox import GLOBALS, Meter, Sandbox, text
from reconvene.projections.render.sections import Part, Section, Syntax, parts_of

Path = tuple[str, ...]
Mode = Literal["text", "content", "value", "expression"]
"""`content` may also hold statements. A `value` that is one whole expression keeps its type. An
`expression` needs no delimiters."""

_DEPTH = {"vars": 2, "node": 3, "groups": 3, "steps": 4, "secrets": 2, "quorum": 2}
"""The names that an expression may start from, and how deep one input lies under each."""

_EXPRESSION = r"\$\{\{.*?(?:\}\}|\Z)"
_PARTS = {
    False: re.compile(rf"(?P<tag>{_EXPRESSION})|\r", re.S),
    True: re.compile(
        r"(?P<raw>\{%-?\s*raw\s*-?%\}.*?(?:\{%-?\s*endraw\s*-?%\}|\Z))"
        r"|^[ \t]*(?P<alone>\{%(?!-?\s*raw\b)(?:(?!%\}).)*%\})[ \t]*\r?\n"
        rf"|(?P<tag>\{{%.*?(?:%\}}|\Z)|{_EXPRESSION})|\r",
        re.S | re.M,
    ),
}
_DASHED = re.compile(r"\b(steps|groups)\.(\w+(?:-\w+)+)(?=\.(?:outputs|by_node|members|available)\b)")
_RETURN = "\0r"  # Jinja would turn a carriage return into a line feed.
_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign)
_BRANCHES = (nodes.If, nodes.For, nodes.CondExpr, nodes.And, nodes.Or)
_TAKE_UNDEFINED = ("d", "default", "defined", "undefined")
BAD_SYNTAX = (TemplateError, RecursionError, SyntaxError, ValueError)
"""What Jinja raises for a text that it cannot compile."""
FAILURES = (
    TemplateError,
    ArithmeticError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    AssertionError,  # how `truncate` refuses its arguments
    RecursionError,
)
_sandbox = cache(Sandbox)
_SYNTAX = Syntax(nodes.Getattr(nodes.Name("node", "load"), "name", "load"), lambda name: name == "node")


class Template:
    """`paths` are the inputs that it names: it tests for `optional` ones and always reads `required` ones."""

    def __init__(self, source: str | Section, mode: Mode) -> None:
        self._source, self._mode = source, mode
        self.paths: list[Path] = []
        self.optional: set[Path] = set()
        self.required: set[Path] = set()
        self.computed: set[Path] = set()
        """Those that it does more with than print."""
        sandbox = _sandbox(statements=mode == "content")
        reset_operations()
        try:
            tree = self._tree()
            self._inspect(tree, {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"})
            if isinstance(source, str):
                self.paths += member_paths(tree, self.paths)
            whole = _sole_expression(tree) if mode in ("value", "expression") else None
            self._typed = whole is not None
            if whole is not None:
                tree.body = [nodes.Assign(nodes.Name("result", "store"), whole, lineno=1)]
            for literal in tree.find_all(nodes.TemplateData):
                literal.data = literal.data.replace(_RETURN, "\r")
            self._words = _words(tree)
            self._compiled = sandbox.from_string(Meter().visit(tree).set_environment(sandbox))
        except BAD_SYNTAX as error:
            raise InputError(f"bad expression: {failure_message(error)}") from None

    def _tree(self) -> nodes.Template:
        if isinstance(self._source, Section):
            return self._source.tree()
        return _sandbox(statements=self._mode == "content").parse(_prepare(self._source, self._mode))

    @cached_property
    def parts(self) -> list[Part] | None:
        """Its sections, if it reads a list of nodes and can be cut."""
        lists = any(path[0] == "groups" or path[2:] == ("by_node",) for path in self.paths)
        return parts_of(self._tree(), _SYNTAX) if lists and not self._typed else None

    def render(self, names: dict[str, Any]) -> Any:
        """Raises `InputError`."""
        reset_operations()
        try:
            result = (
                data(vars(self._compiled.make_module(names))["result"]) if self._typed else self._text(names)
            )
            str(result).encode()
        except FAILURES as error:
            raise InputError(failure_message(error)) from None
        return result

    def _text(self, names: dict[str, Any]) -> str:
        parts, size = [], 0
        for part in self._plainly(names) or self._compiled.generate(names):
            check_size(size := size + len(part))
            parts.append(part)
        return "".join(parts)

    def _plainly(self, names: dict[str, Any]) -> list[str] | None:
        """Most templates only print inputs, which costs less than it does to start Jinja."""
        parts = []
        for word in self._words:
            if isinstance(word, str):
                parts.append(word)
                continue
            value: Any = names
            try:
                for key in word:
                    value = value[key]
            except (LookupError, TypeError):
                reset_operations()
                return None
            spend(len(word) - 1)
            parts.append(text(value))
        return parts

    def _inspect(self, tree: nodes.Template, local: set[str]) -> None:
        if taken := sorted(local & _DEPTH.keys() - {"node"}):
            raise InputError(f"{taken[0]!r} cannot be the name of a template's own variable")
        for statement in tree.find_all(nodes.Stmt):
            if not isinstance(statement, _STATEMENTS) or getattr(statement, "recursive", False):
                raise InputError("a template may use only `if`, `for`, `set` and `raw`")
        for name, above in _names(tree, []):
            if name.name == "node" and any(_binds_node(ancestor, name) for ancestor in above):
                continue
            if name.name in _DEPTH:
                self._note(name.name, name, above)
            elif isinstance(self._source, str) and name.name not in {*local, *GLOBALS, "loop"}:
                dashed = any(isinstance(ancestor, nodes.Sub) for ancestor in above)
                hint = '; a name with a dash is written like vars["my-name"]' if dashed else ""
                raise InputError(unknown("name", name.name, _DEPTH).cause + hint)

    def _note(self, root: str, node: nodes.Node, above: list[nodes.Node]) -> None:
        keys, above = [root], list(above)
        while (key := _key(above, node)) is not None:
            keys.append(key)
            node = above.pop()
        if root == "secrets" and not (len(keys) == 2 and isinstance(above[-1], nodes.Output)):
            raise InputError(
                "a secret is filled in on the node, so it can only stand alone: ${{ secrets.NAME }}"
            )
        shallow = keys[:2] in (["node", "name"], ["node", "groups"])
        path = tuple(keys[: 2 if shallow else 3 if keys[2:3] == ["by_node"] else _DEPTH[root]])
        if path not in self.paths:
            self.paths.append(path)
        parent = above[-1]
        if len(keys) > len(path) or not isinstance(parent, nodes.Output):
            self.computed.add(path)
        if isinstance(parent, nodes.Filter | nodes.Test) and parent.name in _TAKE_UNDEFINED:
            self.optional.add(path)
        elif not any(isinstance(ancestor, _BRANCHES) for ancestor in above):
            self.required.add(path)


class Names(NamedTuple):
    """What one node's expressions read, and a digest of each input."""

    names: dict[str, Any]
    digests: Mapping[Path, str]

    def key(self, section: Section) -> Hashable:
        section.compiled = section.compiled or Template(section, "content")
        return tuple([(self.digests[path], self._order(path)) for path in section.compiled.paths])

    def _order(self, path: Path) -> str:
        """Tells apart a node's own mappings that differ only in order, which a digest does not."""
        if path[0] != "node" and path[2:] != ("outputs",):
            return ""
        value: Any = self.names
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return repr(value) if isinstance(value, dict | list | tuple) else ""

    def render(self, section: Section) -> str:
        return str(section.compiled.render(self.names))


def is_template(source: str, mode: Mode) -> bool:
    return mode == "expression" or "${{" in source or (mode == "content" and "{%" in source)


@lru_cache(maxsize=4096)
def compile_template(source: str, mode: Mode) -> Template:
    """Raises `InputError`."""
    return Template(source, mode)


def _prepare(source: str, mode: Mode) -> str:
    """Make dashed names work, drop the lines that hold only a statement, and shield carriage returns."""
    if mode == "expression":
        source = source.strip() if "${{" in source else f"${{{{ {source} }}}}"

    def rewrite(match: re.Match[str]) -> str:
        if match.lastgroup in ("alone", "tag"):
            return _DASHED.sub(r'\1["\2"]', match[match.lastgroup])
        return match[0].replace("\r", _RETURN)

    return _PARTS[mode == "content"].sub(rewrite, source)


def _words(tree: nodes.Template) -> list[str | Path]:
    """Its text and the dotted names that it prints, or nothing if it does more."""
    words: list[str | Path] = []
    for statement in tree.body:
        for node in statement.nodes if isinstance(statement, nodes.Output) else [statement]:
            keys: list[str] = []
            while isinstance(node, nodes.Getattr):
                keys.insert(0, node.attr)
                node = node.node
            if isinstance(node, nodes.TemplateData):
                words.append(node.data)
            elif isinstance(node, nodes.Name):
                words.append((node.name, *keys))
            else:
                return []
    return words


def _sole_expression(tree: nodes.Template) -> nodes.Node | None:
    parts = [part for output in tree.find_all(nodes.Output) for part in output.nodes]
    return parts[0] if len(parts) == 1 and not isinstance(parts[0], nodes.TemplateData) else None


def _names(node: nodes.Node, above: list[nodes.Node]) -> Iterator[tuple[nodes.Name, list[nodes.Node]]]:
    if isinstance(node, nodes.Name) and node.ctx == "load":
        yield node, above
    for child in node.iter_child_nodes():
        yield from _names(child, [*above, node])


def _binds_node(ancestor: nodes.Node, name: nodes.Name) -> bool:
    """Whether `name` is the variable of an enclosing `for node in ...`, rather than this node."""
    if not isinstance(ancestor, nodes.For):
        return False
    targets = [ancestor.target, *ancestor.target.find_all(nodes.Name)]
    outside = [
        each for part in (ancestor.iter, *ancestor.else_) for each in (part, *part.find_all(nodes.Name))
    ]
    return any(getattr(target, "name", "") == "node" for target in targets) and not any(
        each is name for each in outside
    )


def _key(above: list[nodes.Node], node: nodes.Node) -> str | None:
    """The constant key that is looked up in `node`, if that is what its parent does."""
    parent = above[-1]
    if isinstance(parent, nodes.Getattr):
        is_method = isinstance(above[-2], nodes.Call) and above[-2].node is parent
        return None if is_method else parent.attr
    if isinstance(parent, nodes.Getitem) and parent.node is node and isinstance(parent.arg, nodes.Const):
        return parent.arg.value if isinstance(parent.arg.value, str) else None
    return None


def failure_message(error: BaseException) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if "int_max_str_digits" in str(error):
        return "a number has too many digits"
    return getattr(error, "message", None) or str(error)
