"""The tasks that ask to start, in one queue for each step and demand, in order of name."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator, Sequence

from reconvene.projections.planner.demands import Demand, Request
from reconvene.projections.planner.steps import PlannedStep, Ref

_PHASES = {"undo": 1, "stop": 1, "run": 2, "retake": 3, "watch": 3}
"""After visits that have begun, what is being taken away goes first. An owner retakes only if no toucher starts."""


class Queues:
    def __init__(self, steps: Sequence[PlannedStep]) -> None:
        self.requests: dict[Ref, Request] = {}
        """Each task's, or that of its twin on another node."""
        self.of: dict[PlannedStep, dict[Demand, list[str]]] = {step: {} for step in steps}
        self._on: dict[str, list[Ref]] = {}

    def add(self, node: str, ref: Ref, request: Request) -> None:
        self.requests[ref] = request
        self._on.setdefault(node, []).append(ref)
        insort(self.of[ref[0]].setdefault(request.demand, []), ref[1])

    def on(self, node: str) -> list[Ref]:
        return sorted(self._on.get(node, ()), key=lambda ref: (ref[0].index, ref[1]))

    def withdraw(self, node: str) -> list[Ref]:
        for step, slot in (refs := self._on.pop(node, [])):
            slots = self.of[step][demand := self.requests.pop((step, slot)).demand]
            del slots[bisect_left(slots, slot)]
            if not slots:
                del self.of[step][demand]
        return refs

    def admitted(self, admits: Callable[[Demand], bool]) -> Iterator[Ref]:
        """The head of each queue in turn, until `admits` refuses that queue."""
        heads = [
            (_rank(step, demand), slots[0], 0, demand)
            for step, queues in self.of.items()
            for demand, slots in queues.items()
        ]
        heapq.heapify(heads)
        while heads:
            rank, slot, at, demand = heapq.heappop(heads)
            if admits(demand):
                step = demand.needs[0].step
                yield step, slot
                if at + 1 < len(slots := self.of[step][demand]):
                    heapq.heappush(heads, (rank, slots[at + 1], at + 1, demand))


def _rank(step: PlannedStep, demand: Demand) -> tuple[int, int, bool]:
    phase = 0 if demand.begun and demand.purpose != "retake" else _PHASES[demand.purpose]
    return phase, step.index, not any(need.urgent for need in demand.needs)
