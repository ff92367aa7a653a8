"""Parses Ansible's syntax, says what a text names, and routes it through the metered functions."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes

from reconvene.domain.errors import unknown
from reconvene.projections.render.ansible.dialect import Dialect
from reconvene.projections.render.metering import CHARS_PER_OPERATION
from reconvene.projections.render.sandbox import Meter

Chain = tuple[Any, ...]
"""A name, and the constant keys that are looked up in it."""
LOADS = (nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)

_HEADER = re.compile(r"#jinja2:(.*)\n")
_SETTINGS = {
    **dict.fromkeys(("trim_blocks", "lstrip_blocks", "keep_trailing_newline"), bool),
    **{f"{part}_{end}_string": str for part in ("block", "variable", "comment") for end in ("start", "end")},
    **dict.fromkeys(("line_statement_prefix", "line_comment_prefix", "newline_sequence"), str),
}
_REFUSED = {
    "lookup query q": "pass the value with `--var` or `--vars-file`, `include` a file, or print `secrets.NAME`",
    "now strftime to_datetime ansible_date_time template_run_date": "pass the time as a variable",
    "random shuffle random_mac lipsum": "use a variable, or derive a value with `inventory_hostname | hash`",
    "password_hash vault unvault": "store the result with `reconvene secret set`, and print `secrets.NAME`",
    "expanduser expandvars realpath relpath fileglob": "write the path out, or pass it as a variable",
}
_ADVICE = {name: advice for names, advice in _REFUSED.items() for name in names.split()}
_BODIES = (nodes.Template, nodes.For, nodes.Macro, nodes.CallBlock, nodes.Block)
_PARTS_PER_OPERATION = 16

dialect = cache(Dialect)


def refusal(name: str) -> str | None:
    advice = _ADVICE.get(name.removeprefix("ansible.builtin."))
    return advice and f"`{name}` is refused, since the same inputs must always give the same text: {advice}"


def with_header(source: str) -> tuple[Environment, str]:
    """The settings that a `#jinja2:` line asks for, and the text below it."""
    settings: dict[str, Any] = {}
    header = _HEADER.match(source)
    for pair in filter(str.strip, header[1].split(",")) if header else ():
        key, _, text = (part.strip() for part in pair.partition(":"))
        if key not in _SETTINGS:
            raise TemplateSyntaxError(unknown("setting of `#jinja2:`", key, _SETTINGS).cause, 0)
        try:
            settings[key] = value = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError):
            value = None
        if _SETTINGS[key] is bool and isinstance(value, str):
            settings[key] = value = bool(value)
        if not isinstance(value, _SETTINGS[key]) or value == "":
            wanted = "True or False" if _SETTINGS[key] is bool else "text in quotes"
            raise TemplateSyntaxError(f"`{key}` takes {wanted}, not {text!r:.60}", 0)
    return dialect().overlay(cache_size=0, **settings), source[header.end() if header else 0 :]


def loaded(tree: nodes.Template) -> Iterator[tuple[Any, list[str]]]:
    """Each statement that loads a template, and the names of which it takes the first that exists."""
    statement: Any
    for statement in tree.find_all(LOADS):
        target = statement.template
        choices = target.items if isinstance(target, nodes.List | nodes.Tuple) else [target]
        names = [each.value if isinstance(each, nodes.Const) else None for each in choices]
        if not names or not all(isinstance(name, str) for name in names):
            cause = (
                "templates are attached when the stack is read, so write the name out, and choose with `if`"
            )
            raise TemplateSyntaxError(cause, statement.lineno)
        yield statement, list(map(str, names))


def _chain(node: nodes.Node) -> Chain | None:
    keys: list[Any] = []
    while isinstance(node, nodes.Getattr | nodes.Getitem):
        if isinstance(node, nodes.Getattr):
            keys.append(node.attr)
        elif isinstance(node.arg, nodes.Const):
            keys.append(node.arg.value)
        else:
            return None
        node = node.node
    return (node.name, *reversed(keys)) if isinstance(node, nodes.Name) and node.ctx == "load" else None


def chains(node: nodes.Node) -> Iterator[Chain]:
    """What a text may read. Each other word, which may be a key of a host, comes after `None`."""
    if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
        children = [node.node.node, *node.iter_child_nodes(exclude=("node",))]
    elif chain := _chain(node):
        yield chain
        yield from ((None, key) for key in chain[1:])
        return
    else:
        children = list(node.iter_child_nodes())
    if isinstance(node, nodes.Getattr | nodes.Const):
        word = node.attr if isinstance(node, nodes.Getattr) else node.value
        yield None, str(word).partition(".")[0]
    for child in children:
        yield from chains(child)


def metered(tree: nodes.Template, environment: Environment) -> nodes.Template:
    """Changes the tree. Raises `TemplateSyntaxError` for what is refused by name."""
    macros = {macro.name for macro in tree.find_all(nodes.Macro)}
    for node in tree.find_all((nodes.Filter, nodes.Call, nodes.EvalContextModifier)):
        if isinstance(node, nodes.EvalContextModifier):
            raise TemplateSyntaxError("`autoescape` is not supported; use the filter `escape`", node.lineno)
        name = getattr(node.node if isinstance(node, nodes.Call) else node, "name", "")
        if name not in macros and (cause := refusal(name)):
            raise TemplateSyntaxError(cause, node.lineno)
    result: nodes.Template = _Meter().visit(tree).set_environment(environment)
    return result


def _through(name: str, node: nodes.Node, *constants: Any, line: int) -> nodes.Filter:
    return nodes.Filter(node, name, [nodes.Const(each) for each in constants], [], None, None, lineno=line)


class _Meter(Meter):
    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        line = node.lineno or 1
        if chain := _chain(node):
            return _through("_variable", nodes.Name(chain[0], "load", lineno=line), *chain, line=line)
        if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
            node.node = _through("_bound", node.node.node, node.node.attr, line=line)
        elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            node.node = _through("_open", node.node, line=line)
        elif isinstance(node, nodes.Include | nodes.Import | nodes.FromImport):
            node.with_context = True
        weight = _weight(node) if isinstance(node, _BODIES) else 0
        result = super().visit(node)
        if isinstance(node, _BODIES):
            node.body.insert(
                0, nodes.ExprStmt(_through("_spend", nodes.Const(weight), line=line), lineno=line)
            )
        return (
            _through("_present", result, line=line) if isinstance(node, nodes.List | nodes.Dict) else result
        )


def _weight(node: nodes.Node) -> int:
    """What one run through a body costs, beside its expressions."""
    parts = list(node.find_all(nodes.Node))
    text = sum(len(each.data) for each in parts if isinstance(each, nodes.TemplateData))
    fixed = 1 if isinstance(node, nodes.For) else 8
    return fixed + len(parts) // _PARTS_PER_OPERATION + text // CHARS_PER_OPERATION
