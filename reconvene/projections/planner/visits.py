"""Groups each stop of a service with its restart and the moves between, so that they are admitted together.

A visit is worked out from the state, and never stored. It has begun once one of its services has been stopped,
or the attempt that stops it is open.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from reconvene.projections.planner.lending import lending
from reconvene.projections.planner.moves import Move, NodeMoves
from reconvene.projections.planner.steps import PlannedStep, Ref


class Visit(Struct, frozen=True):
    """`tasks` are those that are yet to be through, from the stops to the runs of the `heirs`."""

    services: tuple[str, ...]
    tasks: tuple[Ref, ...]
    heirs: tuple[Ref, ...]
    begun: bool
    after: tuple[Ref, ...] = ()
    """Tasks on the node that a restart waits for and no stop holds up, and which therefore go first."""
    revised: bool = False
    """It may hold stops that were never admitted, as after a revision, or when it began with what was down."""

    @property
    def restarts(self) -> frozenset[PlannedStep]:
        return frozenset(step for step, _ in self.heirs)


def visits_of(moves: NodeMoves) -> list[Visit]:
    if not moves.services:
        return []
    stops = {ref: names for ref, names in _stops(moves) if names}
    stopped = list(_stopped(moves))
    if not (stops or stopped):
        return []
    order = _Order(moves)
    found = []
    if stopped:
        heads = order.entangled(stops, stopped)
        names = [*stopped, *(name for head in heads for name in stops.pop(head))]
        heirs = order.heirs(names)
        was_free = not any(moves.services[name].up or moves.services[name].was_up for name in stopped)
        revised = was_free or _began_at(moves, stopped) < moves.steps.revised_at
        found.append(Visit(_unique(names), _sorted(order.up_to(heirs)), heirs, begun=True, revised=revised))
    reach = {head: order.entangled(stops, names) for head, names in stops.items()}
    while stops:
        first = next(iter(stops))
        heads = [head for head in stops if head == first or (head in reach[first] and first in reach[head])]
        names = [name for head in heads for name in stops.pop(head)]
        earlier = order.up_to(heirs := order.heirs(names))
        tasks = {*heads, *heirs, *(ref for ref in earlier if not order.up_to([ref]).isdisjoint(heads))}
        found.append(Visit(_unique(names), _sorted(tasks), heirs, False, _sorted(earlier - tasks)))
    return found


def _stops(moves: NodeMoves) -> Iterator[tuple[Ref, list[str]]]:
    """The tasks whose next move stops services that only another task's run will start again."""
    for ref in moves.forced:
        if ref not in moves.open or moves.open[ref].purpose != "undo":
            yield ref, moves.handed_over(ref)
    for ref in dict.fromkeys(filter(None, map(moves.owner, moves.services))):
        if (found := ref[0].classes.get(ref[1])) and found.kind == "due":
            yield ref, [name for name in moves.handed_over(ref) if not moves.stays_up(name)]
    for step in moves.steps.touching:
        slot = step.slot(moves.node)
        if step.want_on(moves.node) is not None and step.classes[slot].kind == "due":
            names = [name for move, _ in lending(moves, (step, slot)) for name in _not_resumed(moves, move)]
            yield (step, slot), [name for name in names if _costs(moves, name)]


def _costs(moves: NodeMoves, name: str) -> bool:
    """Whether handing the service over takes anything down: itself, or another that its heir restarts."""
    heir = moves.heir(name)
    return heir is not None and any(
        each.up and moves.heir(other) == heir for other, each in moves.services.items()
    )


def _not_resumed(moves: NodeMoves, move: object) -> list[str]:
    """What letting go stops for good, as far as the owner's own retake goes."""
    if not isinstance(move, Move):
        return []
    last = move.step.task(move.slot).last
    resumed = last.holds if last and move.purpose == "release" and moves.is_resumable(move.ref) else ()
    return [name for name in move.stops if f"service:{name}" not in resumed]


def _stopped(moves: NodeMoves) -> Iterator[str]:
    """The services that are stopped, or being so, and that only a run will start again."""
    stopping = {
        name
        for issued in moves.open.values()
        for name in moves.dropped_by(issued)
        if name not in issued.for_good
    }
    for name, record in moves.services.items():
        if (record.in_visit or name in stopping) and moves.heir(name):
            owner = moves.owner(name)
            task = owner and owner[0].task(owner[1])
            lent = task and (task.borrower or (task.open and task.open.issued.purpose == "release"))
            listed = task and task.last and f"service:{name}" in task.last.holds
            if not (owner and lent and listed and moves.is_resumable(owner)):
                yield name


def _began_at(moves: NodeMoves, stopped: list[str]) -> int:
    done = (moves.services[name].stopped_at for name in stopped if moves.services[name].in_visit)
    return min([*done, *(issued.position for issued in moves.open.values() if moves.dropped_by(issued))])


class _Order:
    def __init__(self, moves: NodeMoves) -> None:
        self._moves = moves
        self._before: dict[Ref, list[Ref]] = {}

    def heirs(self, names: Iterable[str]) -> tuple[Ref, ...]:
        return _sorted({heir for name in names if (heir := self._moves.heir(name))})

    def up_to(self, refs: Iterable[Ref]) -> set[Ref]:
        """These tasks, and all on the node that they wait for."""
        found, waiting = set[Ref](), list(refs)
        while waiting:
            if (ref := waiting.pop()) not in found:
                found.add(ref)
                if ref not in self._before:
                    self._before[ref] = [other for other, _ in self._moves.before(ref, by_node=True)]
                waiting += self._before[ref]
        return found

    def entangled(self, stops: dict[Ref, list[str]], names: list[str]) -> list[Ref]:
        """The stops that must come before these services, or those that they stop in turn, can run again."""
        heads: list[Ref] = []
        while True:
            earlier = self.up_to(self.heirs([*names, *(name for head in heads for name in stops[head])]))
            if (more := [head for head in stops if head in earlier]) == heads:
                return heads
            heads = more


def _sorted(refs: Iterable[Ref]) -> tuple[Ref, ...]:
    return tuple(sorted(refs, key=lambda ref: (ref[0].index, ref[1])))


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
