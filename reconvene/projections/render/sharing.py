"""Renders the sections of a template for many nodes, each only once for the same inputs."""

from collections.abc import Hashable, Iterator
from itertools import accumulate
from typing import NamedTuple, Protocol

from reconvene.domain.errors import InputError
from reconvene.domain.limits import EXPRESSION_OPERATIONS, RENDERED_BYTES
from reconvene.domain.splices import Piece
from reconvene.projections.render.facts import NotKnownYetError
from reconvene.projections.render.metering import operations_left
from reconvene.projections.render.sections import CUT, Choice, Named, Part, Section, Turns


class OnNode(Protocol):
    """One syntax of templates, as seen from one node."""

    def key(self, section: Section) -> Hashable:
        """Equal for the nodes on which the section is sure to print the same."""

    def render(self, section: Section) -> str:
        """Raises `InputError`, or `NotKnownYetError`."""


class _Printed(NamedTuple):
    text: str
    cuts: list[str]
    starts: list[int]
    """Where each of `cuts` starts in `text`, and then where the last one ends."""
    operations: int


class Sharing:
    """What has been rendered so far. It holds while the inputs that all nodes share stay the same."""

    def __init__(self) -> None:
        self._printed: dict[tuple[Section, Hashable], _Printed | InputError | NotKnownYetError] = {}
        self._turns: dict[tuple[Section, Hashable], dict[str, list[int]]] = {}
        self._operations = 0

    def pieces(self, parts: list[Part], node: str, on: OnNode) -> list[Piece] | None:
        """The node's text, or `None` if it is so near a limit that only a whole rendering can tell."""
        self._operations, size, pieces = 0, 0, []
        for piece in self._pieces(parts, node, on):
            size += piece.end - piece.start
            if size > RENDERED_BYTES or self._operations > EXPRESSION_OPERATIONS:
                return None
            if piece.end > piece.start:
                pieces.append(piece)
        return pieces

    def _pieces(self, parts: list[Part], node: str, on: OnNode) -> Iterator[Piece]:
        for part in parts:
            if isinstance(part, Choice):
                branch = part.branches[int(self._print(part.test, on).text)]
                yield Piece.of("")
                yield from self._pieces(branch, node, on)
            elif isinstance(part, Named):
                yield Piece.of(node.join(self._print(part.words, on).cuts))
            elif isinstance(part, Turns):
                try:
                    yield from list(self._by_turns(part, node, on))
                except (InputError, NotKnownYetError):  # perhaps in a turn that this node does not take
                    yield Piece.of(self._print(part.whole, on).text)
            else:
                yield Piece.of(self._print(part, on).text)

    def _by_turns(self, loop: Turns, node: str, on: OnNode) -> Iterator[Piece]:
        names, own, others = (self._print(each, on) for each in (loop.names, loop.own, loop.others))
        if (key := (loop.names, on.key(loop.names))) not in self._turns:
            turns = self._turns[key] = {}
            for turn, name in enumerate(names.cuts):
                turns.setdefault(name, []).append(turn)
        at = 0
        for turn in self._turns[key].get(node, ()):
            yield Piece(others.text, at, others.starts[turn])
            yield Piece.of(own.cuts[turn])
            at = others.starts[turn + 1]
        yield Piece(others.text, at, len(others.text))

    def _print(self, section: Section, on: OnNode) -> _Printed:
        if (printed := self._printed.get(key := (section, on.key(section)))) is None:
            try:
                _, *cuts = on.render(section).split(CUT)
                starts = [0, *accumulate(map(len, cuts))]
                printed = _Printed("".join(cuts), cuts, starts, EXPRESSION_OPERATIONS - operations_left())
            except (InputError, NotKnownYetError) as error:
                printed = error
            self._printed[key] = printed
        if not isinstance(printed, _Printed):
            raise printed.with_traceback(None)
        self._operations += printed.operations
        return printed
