"""Selectors: a comma-separated list of node names, globs, groups and `VAR=VALUE`, in which `!` excludes.

The nodes of all plain terms are taken, or every node if there is none, less those of the exclusions.
"""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from reconvene.domain.errors import InputError, Where, unknown
from reconvene.domain.limits import SELECTOR_CHARS, SELECTOR_TERMS
from reconvene.domain.names import check_text, is_node_name
from reconvene.domain.spec import Value
from reconvene.projections.state import ALL, State

_GROUP = "group:"


class Term(Value, frozen=True):
    text: str
    excludes: bool = False


def parse(text: str, where: Where = ()) -> tuple[Term, ...]:
    """Judges the form alone, so it needs no fleet."""
    if not isinstance(text, str):
        raise InputError(f"a selector is text, such as 'web,!web3', not {type(text).__name__}", where=where)
    if len(text) > SELECTOR_CHARS or text.count(",") >= SELECTOR_TERMS:
        most = f"{SELECTOR_CHARS:,} characters and {SELECTOR_TERMS:,} terms"
        raise InputError(f"a selector may have at most {most}; use a group or a glob", where=where)
    check_text(text)
    terms = []
    for part in map(str.strip, text.split(",")):
        term = Term(part.removeprefix("!").strip(), part.startswith("!"))
        if not term.text:
            raise InputError(f"the selector {text!r} has an empty term", where=where)
        variable, equals, _ = term.text.partition("=")
        if not (variable and "!" not in variable if equals else is_node_name(_unglobbed(term.text))):
            raise InputError(
                f"{part!r} is not a node, a glob, a group or VAR=VALUE; "
                "put commas between the terms of a selector, and ! before one that excludes",
                where=where,
            )
        terms.append(term)
    return tuple(terms)


def select(state: State, text: str, where: Where = ()) -> list[str]:
    """The sorted names. A term that matches nothing is refused even beside others, since it may be a slip."""
    return select_list(state, [text], where)


def select_list(state: State, texts: Sequence[str], where: Where = ()) -> list[str]:
    """For a selector that a file gives as a list."""
    terms = [term for text in texts for term in parse(text, where)]
    found = [_named(state, term.text) for term in terms]
    for term, nodes in zip(terms, found, strict=True):
        if not nodes and term.text.removeprefix(_GROUP) not in _groups(state):
            raise _unmatched(state, term.text, where)
    if not (names := _combined(state, terms, found)):
        raise InputError(f"the selector {','.join(texts)!r} matches no node", where=where)
    return names


def matching(state: State, *texts: str) -> list[str]:
    """What a selector that was accepted earlier means now, which may be no node."""
    terms = [term for text in texts for term in parse(text)]
    return _combined(state, terms, [_named(state, term.text) for term in terms])


def _combined(state: State, terms: Sequence[Term], found: Iterable[list[str]]) -> list[str]:
    taken: set[str] = set(state.nodes) if all(term.excludes for term in terms) else set()
    excluded: set[str] = set()
    for term, nodes in zip(terms, found, strict=True):
        (excluded if term.excludes else taken).update(nodes)
    return sorted(taken - excluded)


def _named(state: State, text: str) -> list[str]:
    if text in state.nodes:
        return [text]
    nodes = state.nodes.values()
    if "=" in text:
        variable, value = map(str.strip, text.split("=", 1))
        return [node.name for node in nodes if variable in node.vars and _is(node.vars[variable], value)]
    if _is_glob(text) and not text.startswith(_GROUP):
        return [name for name in state.nodes if fnmatchcase(name, text)]
    group = text.removeprefix(_GROUP)
    groups = (
        {each for each in _groups(state) - {ALL} if fnmatchcase(each, group)} if _is_glob(text) else {group}
    )
    return [node.name for node in nodes if group == ALL or not groups.isdisjoint(node.groups)]


def _is(value: object, text: str) -> bool:
    """Text must be the same. `true`, `false` and `null` may have capitals, and a number any of its forms."""
    if isinstance(value, str):
        return value == text
    if value is None or isinstance(value, bool):
        return _written(value) == text.lower()
    try:
        return isinstance(value, int | float) and value == (int(text) if text.isdecimal() else float(text))
    except ValueError:
        return False


def _written(value: object) -> str:
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _groups(state: State) -> set[str]:
    declared = (group for stack in state.stacks.values() for group in stack.current.groups)
    return {ALL, *declared, *(group for node in state.nodes.values() for group in node.groups)}


def _is_glob(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _unglobbed(text: str) -> str:
    return text.replace("[!", "[").translate(str.maketrans("*?[]", "xxxx")) if _is_glob(text) else text


def _unmatched(state: State, text: str, where: Where) -> InputError:
    if "=" in text:
        variable, value = map(str.strip, text.split("=", 1))
        values = [node.vars[variable] for node in state.nodes.values() if variable in node.vars]
        if not values:
            known = {name for node in state.nodes.values() for name in node.vars}
            return unknown("node variable", variable, known, where=where)
        scalars = {_written(each) for each in values if not isinstance(each, list | dict)}
        return unknown(f"value of {variable}", value, scalars, where=where)
    if _is_glob(text):
        return InputError(f"{text!r} matches no node", where=where)
    if text.startswith(_GROUP):
        return unknown("group", text.removeprefix(_GROUP), _groups(state), where=where)
    return unknown("node", text, {*state.nodes, *_groups(state)} - {ALL}, where=where)
