"""What one result costs the planner in a large fleet."""

import time
from itertools import count

from bench.results import Figure, expect
from reconvene import Node, Rollout, Run, Service, Stack, Step
from reconvene.domain import events as e
from reconvene.domain.features import FEATURES
from reconvene.domain.work import Result
from reconvene.projections.fold import fold
from reconvene.projections.planner.survey import Cache, survey
from reconvene.projections.state import State
from reconvene.projections.validation import check_stack, revision_of
from reconvene.reconciler.ledger import stamped
from reconvene.reconciler.plan import plan


class Desk:
    """The real fold and planner, with no store and no messages. Results are made up here."""

    def __init__(self, nodes):
        self.state, self.cache, self.ids = State(), Cache(), map(str, count())
        self.nodes = {f"n{number:06}": Node(groups=("web",)) for number in range(nodes)}
        self.append([e.FleetCreated("fleet"), e.ControllerStarted("term")])
        self.append([e.NodeAdded(name, ("web",)) for name in self.nodes])
        self.append([e.NodeOnline(name, "session", "first", features=FEATURES) for name in self.nodes])

    def append(self, events):
        for event in stamped(events, self.state.position):
            fold(self.state, event)
        return events

    def apply(self, steps):
        revision = self.state.stacks["s"].current.revision + 1 if self.state.stacks else 1
        self.append([revision_of(check_stack(Stack("s", steps)), revision, {})])
        while self.plan():
            pass

    def plan(self):
        return self.append(
            plan(self.state, survey(self.state, self.cache), self.ids.__next__, lambda _: True)
        )

    def finish(self, attempts):
        results = [(each.issued, Result("succeeded", {"out": each.issued.node})) for each in attempts]
        self.append(
            [e.AttemptClosed(it.stack, it.step, it.node, it.attempt, result) for it, result in results]
        )

    def passes(self, repeats):
        """Each is the fold of one result, the survey, and the plan and fold of the attempt that follows."""
        took = []
        for _ in range(repeats):
            began = time.process_time()
            self.finish([next(self.state.open_attempts())])
            issued = [event for event in self.plan() if isinstance(event, e.AttemptIssued)]
            took.append((time.process_time() - began) * 1000)
            expect(len(issued) == 1, f"one result was followed by {len(issued)} attempts")
        return took


def _step(*do, **keys):
    return Step(group="web", do=do, **{"rollout": Rollout(batch="5%"), **keys})


async def passes(nodes=100_000, repeats=200):
    """A planning pass after one result, in mid-rollout on 100,000 nodes with `batch: 5%`."""
    desk = Desk(nodes)
    reads = [{"IN": f"${{{{ steps.s{n}.outputs.out }}}}"} for n in range(4)]
    chain = {f"s{n}": _step(Run("x"), outputs=("out",), env=reads[n - 1] if n else {}) for n in range(5)}
    desk.apply(chain)
    yield Figure("five steps, each reading its node's outputs", desk.passes(repeats), "ms", at_most=10)

    desk, app = Desk(nodes), Service("app", ("app",))
    desk.apply({"old": _step(app, undo="tidy", rollout=Rollout(batch="100%"))})
    desk.finish(list(desk.state.open_attempts()))
    desk.apply({"setup": _step(Run("x")), "new": _step(app, after=("setup",))})
    while next(desk.state.open_attempts()).issued.step == "setup" and desk.state.attempts:
        desk.finish(list(desk.state.open_attempts()))
        while desk.plan():
            pass
    yield Figure("a service that moves to another step", desk.passes(repeats), "ms", at_most=10)
