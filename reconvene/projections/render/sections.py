"""Cuts a template into sections that can be rendered apart, so that those which nodes share are rendered once.

A section is a template of its own: some statements, after the earlier ones that set what they read.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from jinja2 import nodes

from reconvene.domain.limits import SECTION_STATEMENTS
from reconvene.projections.render.sandbox import GLOBALS

CUT = "\0\0\0cut"
"""A section prints this where its text begins, and wherever else it is to be cut."""

Body = list[nodes.Node]

_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign)
_CHANGING_METHODS = ("append", "extend", "insert", "pop", "remove", "update", "setdefault", "next", "reset")


class Syntax(NamedTuple):
    """`own_name` is how a template says its node's name, and `is_own` tells the names that stand for that node."""

    own_name: nodes.Expr
    is_own: Callable[[str], bool]


class Section:
    def __init__(self, body: Body) -> None:
        self.body = body
        self.compiled: Any = None
        """Left to whatever renders it."""

    def tree(self) -> nodes.Template:
        return nodes.Template([_copy(each) for each in self.body], lineno=1)


class Choice(NamedTuple):
    """An `if`. Its `test` prints the number of the branch."""

    test: Section
    branches: list[list["Part"]]


class Turns(NamedTuple):
    """A loop that asks only whether a member is this node.

    For each turn, `names` prints the member's name, `own` what that member sees, and `others` what the rest see.
    """

    whole: Section
    names: Section
    own: Section
    others: Section


class Named(NamedTuple):
    """Words and the node's name, and nothing else. `words` prints a cut in the place of that name."""

    words: Section


Part = Section | Choice | Turns | Named


class _TooManyError(Exception):
    pass


def parts_of(tree: nodes.Template, syntax: Syntax) -> list[Part] | None:
    """`None` if one statement may affect another by more than `set`, or if there are too many."""
    assigned = {name for each in tree.find_all(nodes.Assign) for name in _names(each, "store")}
    if (
        any(map(syntax.is_own, assigned))
        or _names(tree, "store") & {*GLOBALS, "dict"}
        or not all(isinstance(each, _STATEMENTS) for each in tree.find_all(nodes.Stmt))
        or not all(map(_changes_nothing, tree.find_all(nodes.Call)))
    ):
        return None
    try:
        return _Cutter(syntax, assigned).parts(tree.body, [])
    except (_TooManyError, RecursionError):
        return None


def _changes_nothing(call: nodes.Call) -> bool:
    if isinstance(call.node, nodes.Getattr):
        return call.node.attr not in _CHANGING_METHODS
    return isinstance(call.node, nodes.Name) and call.node.name in (*GLOBALS, "dict")


class _Cutter:
    def __init__(self, syntax: Syntax, assigned: set[str]) -> None:
        self._syntax, self._assigned = syntax, assigned
        self._left = SECTION_STATEMENTS

    def parts(self, body: Body, before: Body) -> list[Part]:
        parts: list[Part] = []
        before, plain = list(before), Body()
        for statement in _statements(body):
            if isinstance(statement, nodes.Output) and all(map(self._syntax.is_own, _names(statement))):
                plain.append(statement)
                continue
            if plain:
                parts.append(self._plain(plain))
            parts.append(self._part(statement, before))
            plain = []
            if statement.find(nodes.Assign) or isinstance(statement, nodes.Assign):
                before.append(statement)
        return [*parts, self._plain(plain)] if plain else parts

    def _plain(self, outputs: Body) -> Part:
        printed = [each for output in outputs for each in output.iter_child_nodes()]
        words = [
            _text(CUT) if each == self._syntax.own_name else output
            for each, output in zip(printed, outputs, strict=True)
        ]
        if any(map(_names, words)):
            return self._section(outputs, [])
        return Named(self._section(words, []))

    def _part(self, statement: nodes.Node, before: Body) -> Part:
        if isinstance(statement, nodes.If):
            cases = [statement, *statement.elif_]
            first, *others = (
                nodes.If(case.test, [_text(str(number))], [], [], lineno=case.lineno)
                for number, case in enumerate(cases)
            )
            first.elif_, first.else_ = others, [_text(str(len(cases)))]
            bodies = [*(case.body for case in cases), statement.else_]
            return Choice(self._section([first], before), [self.parts(each, before) for each in bodies])
        whole = self._section([statement], before)
        if isinstance(statement, nodes.For) and (loops := _by_turns(statement, self._syntax.own_name)):
            return Turns(whole, *(self._section([each], before, cut=False) for each in loops))
        return whole

    def _section(self, body: Body, before: Body, cut: bool = True) -> Section:
        read, needed = {name for each in body for name in _names(each)}, Body()
        for statement in reversed(before):
            # A namespace may go by several names, so whatever reads a variable needs all that changes one.
            changes = statement.find(nodes.NSRef) and read & self._assigned
            if changes or read & _names(statement, "store") & self._assigned:
                needed.insert(0, statement)
                read |= _names(statement)
        self._left -= len(needed) + 1
        if self._left < 0:
            raise _TooManyError
        return Section([*needed, *[_text(CUT)] * cut, *body])


def _statements(body: Body) -> Iterator[nodes.Node]:
    """With a statement of its own for each thing that is printed."""
    for statement in body:
        if not isinstance(statement, nodes.Output):
            yield statement
            continue
        for printed in statement.nodes:
            terms: Sequence[nodes.Node] = [printed]
            if isinstance(printed, nodes.Concat):
                terms = [nodes.Concat([each], lineno=printed.lineno) for each in printed.nodes]
            yield from (nodes.Output([each], lineno=printed.lineno) for each in terms)


def _by_turns(loop: nodes.For, own_name: nodes.Expr) -> list[nodes.For] | None:
    """The loops of `Turns`, if this one compares a member with `own_name` and no turn affects another."""
    body, test, targets = loop.body, loop.test, _names(loop.target, "store")
    inside = nodes.Template([*body, *filter(None, [test])])
    if test and "loop" not in _names(inside):
        body, test = [nodes.If(test, body, [], [], lineno=loop.lineno)], None
    compared = (_compared(each, own_name) for each in inside.find_all(nodes.Compare))
    member = next((each for each in compared if each and _root(each) in targets), None)
    if (
        member is None
        or loop.else_
        or loop.recursive
        or loop.find(nodes.NSRef)
        or any(each.attr == "changed" for each in loop.find_all(nodes.Getattr))
        or _names(inside, "store") & targets
        or _names(loop, "store") & _names(own_name)
    ):
        return None
    failure = nodes.Div(nodes.Const(1), nodes.Const(0), lineno=loop.lineno)

    def as_own(node: nodes.Node) -> nodes.Node | None:
        return member if node == own_name else None

    def as_other(node: nodes.Node) -> nodes.Node | None:
        if isinstance(node, nodes.Compare) and _compared(node, own_name) == member:
            return nodes.Const(node.ops[0].op == "ne", lineno=node.lineno)
        return failure if node == own_name else None

    is_text = nodes.Test(member, "string", [], [], None, None, lineno=loop.lineno)
    name = nodes.Output([nodes.CondExpr(is_text, member, failure, lineno=loop.lineno)], lineno=loop.lineno)
    bodies = [[name], *([_copy(each, change) for each in body] for change in (as_own, as_other))]
    return [
        nodes.For(loop.target, loop.iter, [_text(CUT), *each], [], test, False, lineno=loop.lineno)
        for each in bodies
    ]


def _compared(node: nodes.Compare, own_name: nodes.Expr) -> nodes.Expr | None:
    """What it holds against `own_name` with `==` or `!=`."""
    if len(node.ops) > 1 or node.ops[0].op not in ("eq", "ne"):
        return None
    left, right = node.expr, node.ops[0].expr
    return left if right == own_name else right if left == own_name else None


def _root(node: nodes.Node) -> str | None:
    """The name that a run of constant look-ups starts from."""
    while isinstance(node, nodes.Getattr) or (
        isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const)
    ):
        node = node.node
    return node.name if isinstance(node, nodes.Name) else None


def _names(node: nodes.Node, use: str = "load") -> set[str]:
    """The names that it reads, or with `store` those that it binds."""
    found: Collection[Any] = [node, *node.find_all((nodes.Name, nodes.NSRef))]
    named = (each for each in found if isinstance(each, nodes.Name | nodes.NSRef))
    return {each.name for each in named if getattr(each, "ctx", "load") == use}


def _text(text: str) -> nodes.Output:
    return nodes.Output([nodes.TemplateData(text, lineno=1)], lineno=1)


def _copy(item: Any, change: Callable[[nodes.Node], nodes.Node | None] = lambda _: None) -> Any:
    """A copy of a tree, in which `change` may give a node another in its place."""
    if isinstance(item, list):
        return [_copy(each, change) for each in item]
    if not isinstance(item, nodes.Node):
        return item
    fields = (_copy(value, change) for _, value in item.iter_fields())
    return change(item) or type(item)(*fields, lineno=item.lineno)
