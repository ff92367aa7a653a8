"""An index of how each revision's rollout went. An attempt counts for the revision in force when it began."""

import json

from msgspec import Struct, field

from reconvene.domain import events as e

LISTED = 20
NODE_LINES = 100
_TURNS = (
    e.RevisionConverged,
    e.StackPaused,
    e.StackResumed,
    e.StackCancelled,
    e.StackRetried,
    e.StepApproved,
)


class Tally(Struct):
    """The attempts of one step, with the time of the first start and of the latest start or end."""

    began: float
    ended: float
    started: int = 0
    succeeded: int = 0
    failed: int = 0


class Failure(Struct, frozen=True):
    position: int
    time: float
    step: str
    node: str
    error: str


class Turn(Struct, frozen=True):
    """The rollout converged, or somebody steered it."""

    position: int
    time: float
    kind: str
    actor: str
    step: str


class Rollout(Struct):
    """It lists the first failures and the latest turns. `nodes` is a diff of the nodes that came with it."""

    nodes: list[str] = field(default_factory=list)
    steps: dict[str, Tally] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    more_nodes: int = 0


class Rollouts:
    def __init__(self) -> None:
        self._all: dict[tuple[str, int], Rollout] = {}
        self._current: dict[str, Rollout] = {}
        self._open: dict[str, tuple[Rollout, Tally]] = {}
        self._nodes: dict[str, e.NodeAdded | e.NodeUpdated] = {}
        self._edits: list[tuple[str, e.NodeAdded | e.NodeUpdated]] = []
        """To nodes, by the latest command."""
        self._cause = 0

    def of(self, stack: str, revision: int) -> Rollout:
        return self._all.get((stack, revision)) or Rollout()

    def note(self, event: e.Event) -> None:
        if event.cause != self._cause:
            self._cause, self._edits = event.cause, []
        if isinstance(event, e.NodeAdded | e.NodeUpdated | e.NodeLeaving | e.NodeRemoved):
            if before := self._nodes.pop(event.node, None):
                self._edits.append(("-", before))
            if isinstance(event, e.NodeAdded | e.NodeUpdated):
                self._edits.append(("+", event))
                self._nodes[event.node] = event
        elif isinstance(event, e.RevisionApplied):
            nodes = [
                f"{sign}{each.node}: {json.dumps({'groups': each.groups, 'vars': each.vars}, ensure_ascii=False)}"
                for sign, each in self._edits[:NODE_LINES]
            ]
            rollout = Rollout(nodes, more_nodes=len(self._edits) - len(nodes))
            self._all[event.stack, event.revision] = self._current[event.stack] = rollout
        elif isinstance(event, e.AttemptIssued) and event.purpose != "probe" and event.stack in self._current:
            rollout = self._current[event.stack]
            tally = rollout.steps.setdefault(event.step, Tally(event.time, event.time))
            tally.started, tally.ended = tally.started + 1, event.time
            self._open[event.attempt] = rollout, tally
        elif isinstance(event, e.AttemptClosed) and event.attempt in self._open:
            _close(event, *self._open.pop(event.attempt))
        elif isinstance(event, _TURNS):
            turns = self._current[event.stack].turns
            turns.append(
                Turn(event.position, event.time, event.kind, event.actor, getattr(event, "step", ""))
            )
            del turns[:-LISTED]


def _close(event: e.AttemptClosed, rollout: Rollout, tally: Tally) -> None:
    outcome, tally.ended = event.result.outcome, event.time
    tally.succeeded += outcome == "succeeded"
    if outcome in ("failed", "interrupted"):
        tally.failed += 1
        if len(rollout.failures) < LISTED:
            error = event.result.error or outcome
            rollout.failures.append(Failure(event.position, event.time, event.step, event.node, error))
