"""From a file to a `Stack`: its keys, its inventories and the variables that override its own."""

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from reconvene.adapters.documents.text import read_text
from reconvene.adapters.documents.tree import Table, is_null
from reconvene.adapters.inventory import read_inventory
from reconvene.adapters.stackfile.attachments import Attachments
from reconvene.adapters.stackfile.expansion import Expansion
from reconvene.adapters.stackfile.layout import (
    STACK_FILE,
    STACK_VARS,
    note_stored_paths,
    without_ignored_keys,
)
from reconvene.adapters.stackfile.shapes import Reading
from reconvene.adapters.stackfile.variables import read_variables
from reconvene.domain.errors import InputError, unknown
from reconvene.domain.spec import File, Group, Node, Origin, Stack
from reconvene.domain.values import map_text
from reconvene.projections.render.ansible.inputs import AnsibleFile
from reconvene.projections.render.ansible.variables import named_in, names_in

_VARIABLE = re.compile(r"""(?<![\w.])vars(?:(?:\[|\.get\()\s*["']([^"'\n]+)["']|\.(\w[\w-]*))""")


def read_stack(
    file: str | PathLike[str],
    vars: Mapping[str, Any] | None = None,
    *,
    vars_files: Sequence[Path] = (),
    inventory: Sequence[Path] = (),
) -> Stack:
    """The stack in a file, with `vars_files` and then `vars` laid over its variables, and `inventory` in place
    of its own. Its shape is checked here, but not its meaning.
    """
    path = Path(file)
    reading = Reading(Attachments(path.parent))
    root = _root(path, reading.attachments)
    origin = Origin(str(path), reading.lines)
    origin.attached, origin.silenced = reading.attachments.texts, reading.attachments.silenced
    try:
        declared = _declared(root, reading)
        for variables, source in map(read_variables, vars_files):
            origin.added |= {name: source for name in variables if name not in declared}
            declared |= variables
        expansion = Expansion(origin, {**declared, **(vars or {})})
        reading.attachments.variables = expansion.variables
        values = STACK_FILE.read(root, (), reading) | {"vars": declared}
        inventories = [reading.attachments.path(name) for name in values.pop("inventory", ())]
        values["steps"] = expansion.steps(values.get("steps", {}), reading.attachments)
        stack = Stack(
            values.pop("stack"), **values, origin=origin, attached=reading.attachments.sources.attached
        )
        origin.added = {name: at for name, at in origin.added.items() if name not in expansion.variables.read}
        stack = _with_inventory(stack, inventory or inventories, reading, given=bool(inventory))
        stack = _with_overrides(stack, vars or {}, expansion.variables.read)
    except InputError as error:
        origin.locate(error)
        if error.file is None:
            error.file, error.line = origin.file, root.line
        raise
    note_stored_paths(origin.lines)
    return stack


def _declared(root: Table, reading: Reading) -> dict[str, Any]:
    """The variables are read first, since the path of a source may need them."""
    alone = replace(root, items={key: item for key, item in root.items.items() if key == "vars"})
    return dict(STACK_VARS.read(alone, (), reading).get("vars", {}))


def _root(path: Path, attachments: Attachments) -> Table:
    root = attachments.document(path, read_text(path))
    if not isinstance(root, Table):
        found = "is empty" if is_null(root) else "is not a mapping"
        raise InputError(f"{found}; a stack file begins with `stack: NAME`", file=str(path), line=root.line)
    return cast(Table, without_ignored_keys(root))


def _with_inventory(stack: Stack, paths: Sequence[Path], reading: Reading, *, given: bool) -> Stack:
    """`given` paths come from the caller, and so have no line in the stack file."""
    if not paths:
        return stack
    try:
        inventory = read_inventory(paths, beside=reading.attachments.folder)
    except InputError as error:
        if given or error.line is not None:
            raise
        raise InputError(f"{error.file or 'it'} {error.cause}", where=("inventory",)) from None
    if stack.origin:
        stack.origin.empty_inventory = not inventory.nodes
    for section, names in (("nodes", inventory.nodes), ("groups", inventory.groups)):
        for name in () if given else names:
            reading.lines.setdefault((section, name), reading.lines["inventory",])
    nodes = inventory.nodes | {
        name: _over(inventory.nodes.get(name), node) for name, node in stack.nodes.items()
    }
    return replace(stack, nodes=nodes, groups=dict.fromkeys(inventory.groups, Group()) | stack.groups)


def _over(host: Node | None, node: Node) -> Node:
    if host is None:
        return node
    return replace(node, groups=tuple(dict.fromkeys(node.groups + host.groups)), vars=host.vars | node.vars)


def _with_overrides(stack: Stack, overrides: Mapping[str, Any], expanded: set[str]) -> Stack:
    """An override that the stack neither declares nor reads would do nothing, so it is a slip."""
    if overrides.keys() - stack.vars.keys():
        known = stack.vars.keys() | expanded | _variables_read(stack)
        for name in overrides:
            if name not in known:
                raise unknown("variable", name, known, where=("vars",))
    return replace(stack, vars={**stack.vars, **overrides})


def _variables_read(stack: Stack) -> set[str]:
    names: set[str] = set()

    def note(text: str) -> str:
        for indexed, dotted in _VARIABLE.findall(text):
            # `vars.a-b` is one name or a subtraction.
            names.update((indexed,) if indexed else (dotted, dotted.partition("-")[0]))
        return text

    map_text((stack.steps, stack.groups), note)
    for action in (action for step in stack.steps.values() for action in step.do):
        if isinstance(action, File) and action.syntax:
            names.update(AnsibleFile(action, stack.vars).names)
            names |= names_in(set(named_in([node.vars for node in stack.nodes.values()])))
    return names
