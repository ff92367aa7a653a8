"""The warnings that a stack earns by itself, each given once and with its place."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache, partial
from itertools import chain, islice

from reconvene.domain.errors import InputError, Where
from reconvene.domain.spec import File, Origin, Stack
from reconvene.domain.views import StackWarning
from reconvene.projections.slips.literals import Literals
from reconvene.projections.slips.texts import Slip, Text, texts_of
from reconvene.projections.slips.truths import false_truths, false_truths_in_ansible, scope_of

WARNINGS_PER_TEXT = 10
NAMES_COMPARED = 200
"""Of those that vars files add. Each is compared with every variable of the stack."""


def slips_in(stack: Stack) -> tuple[StackWarning, ...]:
    """The stack must have been checked."""
    literals, scopes = Literals(stack), cache(partial(scope_of, stack))
    attached = stack.origin.attached if stack.origin else {}
    texts = list(texts_of(stack))
    found: dict[object, StackWarning] = {}
    known: dict[object, list[Slip]] = {}
    for text in texts:
        if (place := placed(stack.origin, text.where, "", "")) is None:
            continue
        step = stack.steps.get(str(text.where[1]))
        groups, file = step.groups if step else (), attached.get(text.source, "")
        same = (text.source, text.role, text.where[-1], groups)
        if step and text.role == "ansible" and isinstance(action := step.do[int(text.where[3])], File):
            known[same] = _first(false_truths_in_ansible(text.source, scopes(groups), action.vars))
        elif same not in known:
            slips = chain(literals.braces(text, file), false_truths(text, scopes(groups)))
            known[same] = _first(slips)
        for kind, line, words in (*known[same], *_first(literals.dollars(text))):
            at = (file, line + 1) if file else (place.file, place.line)
            found.setdefault((at, words), StackWarning(kind, words, *at, place.where))
    return (*found.values(), *_misspelt(stack, texts))


def placed(origin: Origin | None, where: Where, kind: str, text: str) -> StackWarning | None:
    """`None` if the line at `where` asks for no warnings."""
    spot = InputError(text, where=where)
    if origin:
        origin.locate(spot)
        if (spot.file, spot.line) in origin.silenced:
            return None
    return StackWarning(kind, text, spot.file, spot.line, ".".join(map(str, spot.where)))


def _first(slips: Iterator[Slip]) -> list[Slip]:
    first: dict[str, Slip] = {}
    for slip in slips:
        first.setdefault(slip.words, slip)
        if len(first) == WARNINGS_PER_TEXT:
            break
    return list(first.values())


def _misspelt(stack: Stack, texts: list[Text]) -> Iterator[StackWarning]:
    """A vars file may serve several stacks, so an unread name is a slip only if it is nearly a declared one."""
    added = stack.origin.added if stack.origin else {}
    declared = [name for name in stack.vars if name not in added]
    for name, origin in islice(added.items(), NAMES_COMPARED):
        left = [each for each in declared if ("vars", each) not in origin.lines]
        if (near := get_close_matches(name, left, 1, 0.8)) and not any(name in each.source for each in texts):
            words = f"the stack neither declares nor reads {name!r}; did you mean {near[0]!r}?"
            yield from filter(None, [placed(origin, ("vars", name), "unread", words)])
