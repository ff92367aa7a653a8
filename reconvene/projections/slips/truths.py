"""Text such as `no`, tested as if it were a boolean."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product
from typing import Any

from jinja2 import nodes

from reconvene.domain.spec import Stack
from reconvene.projections.render.ansible.parsing import with_header
from reconvene.projections.render.sandbox import Sandbox
from reconvene.projections.render.templates import BAD_SYNTAX, is_template
from reconvene.projections.slips.texts import Slip, Text

_FALSE = ("false", "no", "off", "0")
_TRUE = ("true", "yes", "on")
_sandbox = cache(Sandbox)

Scope = dict[str, list[Any]]
"""Every value that each name may have, as far as the stack tells."""


def scope_of(stack: Stack, groups: tuple[str, ...]) -> Scope:
    """For a step on `groups`."""
    members: dict[str, list[Any]] = {}
    for node in stack.nodes.values():
        for group in (*node.groups, "all"):
            members.setdefault(group, []).append({"vars": node.vars})
    return {
        "vars": [stack.vars],
        "node": [node for group in groups for node in members.get(group, ())],
        "groups": [{group: {"members": each, "available": each} for group, each in members.items()}],
    }


def false_truths(text: Text, scope: Scope) -> Iterator[Slip]:
    is_bare = text.role in ("when", "key") and "${{" not in text.source
    source = f"${{{{ {text.source} }}}}" if is_bare else text.source
    if text.role == "script" or not is_template(source, "content" if text.role == "content" else "text"):
        return
    try:
        tree = _sandbox(statements=text.role == "content").parse(source)
        yield from _unminded(tree, dict(scope), is_when=text.role == "when")
    except BAD_SYNTAX:
        return


def false_truths_in_ansible(source: str, scope: Scope, bound: Mapping[str, Any]) -> Iterator[Slip]:
    """Ansible reads `no` as false, so a template that comes from there relies on that."""
    bare: Scope = {}
    for stack_vars, own in product(
        scope["vars"], [node["vars"] for node in scope["node"]] or [dict[str, Any]()]
    ):
        for name, value in (stack_vars | own | dict(bound)).items():
            bare.setdefault(name, []).append(value)
    try:
        environment, body = with_header(source)
        for slip in _unminded(environment.parse(body), bare, is_when=False):
            yield slip._replace(line=slip.line + (body != source))
    except BAD_SYNTAX:
        return


def _unminded(tree: nodes.Template, scope: Scope, *, is_when: bool) -> Iterator[Slip]:
    """Whoever asks whether a value is text knows that it may be."""
    minded = [test.node for test in tree.find_all(nodes.Test) if test.name == "string"]
    return (slip for node, slip in _walk(tree, scope, is_when=is_when) if node not in minded)


def _walk(node: nodes.Node, scope: Scope, *, is_when: bool) -> Iterator[tuple[nodes.Node, Slip]]:
    match node:
        case nodes.For(target=target, iter=items):
            each = [item for value in _values(items, scope) if isinstance(value, list) for item in value]
            scope = scope | {name.name: [] for name in target.find_all(nodes.Name)}
            scope |= {target.name: each} if isinstance(target, nodes.Name) else {}
        case nodes.Assign(target=nodes.Name(name=name), node=value):
            scope[name] = _values(value, scope)
    for tested in _tested(node, is_when=is_when):
        yield from _slips(tested, scope, _FALSE, "which counts as true here")
    match node:
        case nodes.Compare(expr=left, ops=[nodes.Operand(op="eq" | "ne", expr=nodes.Const(value=bool()))]):
            yield from _slips(left, scope, _FALSE + _TRUE, "which equals neither true nor false")
        case nodes.Test(node=left, name="true" | "false"):
            yield from _slips(left, scope, _FALSE + _TRUE, "which is neither true nor false")
    for child in node.iter_child_nodes():
        yield from _walk(child, scope, is_when=is_when)


def _tested(node: nodes.Node, *, is_when: bool) -> list[nodes.Node]:
    """A `when` knows these words, but only in its result. Elsewhere `a or b` may just choose a value."""
    match node:
        case nodes.If(test=test) | nodes.CondExpr(test=test) | nodes.For(test=nodes.Node() as test):
            return _operands(test)
        case (
            nodes.Not(node=test)
            | nodes.And(left=test)
            | nodes.Filter(name="ternary", node=nodes.Node() as test)
        ):
            return _operands(test)
        case nodes.Or(left=test) if is_when:
            return _operands(test)
    return []


def _operands(test: nodes.Node) -> list[nodes.Node]:
    return (
        [*_operands(test.left), *_operands(test.right)] if isinstance(test, nodes.And | nodes.Or) else [test]
    )


def _slips(
    node: nodes.Node, scope: Scope, words: tuple[str, ...], so: str
) -> Iterator[tuple[nodes.Node, Slip]]:
    for value in _values(node, scope):
        if isinstance(value, str) and value.lower() in words:
            name = _written(node)
            yield (
                node,
                Slip(
                    "truth", node.lineno - 1, f"`{name}` is the text {value!r}, {so}; write `{name} | bool`"
                ),
            )
            return


def _values(node: nodes.Node, scope: Scope) -> list[Any]:
    match node:
        case nodes.Name(name=name):
            return scope.get(name, [])
        case nodes.Getattr(node=inner, attr=key) | nodes.Getitem(node=inner, arg=nodes.Const(value=key)):
            return [each[key] for each in _values(inner, scope) if isinstance(each, dict) and key in each]
        case nodes.Filter(name="d" | "default" | "sort" | "list", node=nodes.Node() as inner):
            return _values(inner, scope)
    return []


def _written(node: nodes.Node) -> str:
    """Of a node that has `_values`."""
    match node:
        case nodes.Getattr(node=inner, attr=key):
            return f"{_written(inner)}.{key}"
        case nodes.Getitem(node=inner, arg=nodes.Const(value=key)):
            return f"{_written(inner)}[{key!r}]"
        case nodes.Filter(name=name, node=nodes.Node() as inner):
            return f"{_written(inner)} | {name}(...)"
    return str(getattr(node, "name", ""))
