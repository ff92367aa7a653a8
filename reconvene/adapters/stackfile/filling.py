"""Fills `item` and `params` into a step as it was written, so that any key can take them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from reconvene.adapters.documents import scalars
from reconvene.adapters.documents.tree import Item, Scalar, Sequence, Table
from reconvene.adapters.stackfile.bindings import Bindings, Late
from reconvene.domain.errors import InputError, Where
from reconvene.domain.spec import File, Step

_SCRIPTS = ("run", "check", "undo", "validate", "enter", "leave")
_NOT_FOR_ANSIBLE = (
    "{{ {}.late | mandatory('an Ansible template cannot read an item or parameter that only a node can work out; "
    "write that value in the syntax of Ansible') }}"
)
_LATER = ("content", "when", "key", "replace_on")
"""Filled once the step has been read."""


@contextmanager
def at(where: Where, line: int | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.where, error.line = error.where or where, error.line or line
        raise


def data(item: Item, bindings: Bindings, where: Where) -> Any:
    """A value under `with`, `params` or `for_each`."""
    if isinstance(item, Sequence):
        return [data(each, bindings, where) for each in item.items]
    if isinstance(item, Table):
        return {key: data(each, bindings, (*where, key)) for key, each in item.items.items()}
    with at(where, item.line):
        bindings.variables.spend(0)
        if "${{" in item.text:
            return bindings.value(item.text)
    return scalars.scalar(item.text) if item.plain else item.text


def filled(item: Item, bindings: Bindings, where: Where) -> Item:
    """Scripts are left as they are: values reach them through `env` alone."""
    if isinstance(item, Sequence):
        return replace(item, items=[filled(each, bindings, (*where, n)) for n, each in enumerate(item.items)])
    if isinstance(item, Table):
        items = {key: filled(each, bindings, (*where, key)) for key, each in item.items.items()}
        return replace(item, items=items)
    keys = where[2:]
    is_argument, is_variable = "with" in keys and "call" in keys, keys[-2:-1] == ("env",)
    with at(where, item.line):
        bindings.variables.spend(len(item.text))
        if (keys[-1] in (*_SCRIPTS, *_LATER) and not (is_argument or is_variable)) or not bindings.mentioned(
            item.text
        ):
            return item
        value = bindings.value(item.text)
        if is_argument and keys[-1] != "with":
            return Scalar(item.line, bindings.typed(value), False)
        if is_variable or isinstance(keys[-1], int):
            return Scalar(item.line, bindings.text(value), False)
        if keys[-1] == "command" and not isinstance(value, list):
            return item
        return Scalar(item.line, "", True) if value in ("", None) else _tree(value, bindings, item.line)


def _tree(value: Any, bindings: Bindings, line: int) -> Item:
    bindings.variables.spend(0)
    if isinstance(value, list):
        return Sequence(line, [_tree(each, bindings, line) for each in value])
    if isinstance(value, dict):
        items = {str(key): _tree(each, bindings, line) for key, each in value.items()}
        return Table(line, items, dict.fromkeys(items, line))
    return Scalar(line, bindings.text(value), not isinstance(value, str | Late))


def _for_ansible(value: Any, bindings: Bindings) -> Any:
    bindings.variables.spend(len(value) if isinstance(value, str) else 0)
    if isinstance(value, dict):
        return {key: _for_ansible(each, bindings) for key, each in value.items()}
    if isinstance(value, list):
        return [_for_ansible(each, bindings) for each in value]
    return _NOT_FOR_ANSIBLE if isinstance(value, Late) else value


def with_contents(step: Step, bindings: Bindings, where: Where) -> Step:
    """The step with its files' templates, its `replace_on` and its `key` filled."""
    actions = list(step.do)
    for index, action in enumerate(actions):
        if isinstance(action, File) and action.syntax:
            bindings.variables.spend(len(action.content or ""))
            names = {name: _for_ansible(value, bindings) for name, value in bindings.names.items()}
            actions[index] = replace(action, vars=names)
        elif isinstance(action, File) and action.content:
            with at((*where, "do", index, "file", "content")):
                actions[index] = replace(action, content=bindings.content(action.content))
    with at((*where, "replace_on")):
        step = replace(step, replace_on=step.replace_on and bindings.expression(step.replace_on))
    with at((*where, "key")):
        return replace(step, do=tuple(actions), key=step.key and bindings.expression(step.key))
