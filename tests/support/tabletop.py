"""A fleet played out on the production deciders alone: no loop, no clock and no I/O but reading stack files.

The test speaks for the nodes and the clock. After every move the cached survey is compared with a fresh one.
"""

import itertools
import tempfile
import textwrap
from pathlib import Path

from msgspec.structs import replace

import reconvene
from reconvene.domain import events as e
from reconvene.domain.features import FEATURES
from reconvene.domain.messages import Drift, Progress, Report
from reconvene.domain.quorum import Member, Observation
from reconvene.domain.work import Result
from reconvene.projections.fold import fold
from reconvene.projections.planner.survey import Cache, survey
from reconvene.projections.render.want import work_of
from reconvene.projections.state import State
from reconvene.projections.views.status import stack_status
from reconvene.projections.views.why import explanations
from reconvene.reconciler.commands import apply
from reconvene.reconciler.ledger import stamped
from reconvene.reconciler.plan import plan
from reconvene.reconciler.reports import events_from


def read(text, **vars):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stack.yaml")
        path.write_text(textwrap.dedent(text))
        return reconvene.load(path, vars)


def web(count, steps, top=""):
    """A stack named s with `count` nodes in group web, a variable v, and these steps."""
    nodes = ", ".join(
        f"n{i}: {{groups: [web], vars: {{zone: z{(i + 1) // 2}}}}}" for i in range(1, count + 1)
    )
    steps = textwrap.indent(textwrap.dedent(steps), "  ")
    return f"stack: s\nvars: {{v: 1}}\nnodes: {{{nodes}}}\n{textwrap.dedent(top)}\nsteps:\n{steps}"


class Tabletop:
    def __init__(self):
        self.state, self.cache, self.log = State(), Cache(), []
        self._ids = (f"a{number}" for number in itertools.count(1))
        self.append([e.FleetCreated("fleet"), e.ControllerStarted("term")])

    @property
    def surveyed(self):
        return survey(self.state, self.cache)

    def append(self, events, actor="operator"):
        for event in stamped(events, self.state.position, actor=actor):
            fold(self.state, event)
            self.log.append(event)
        assert self.surveyed.verdicts() == survey(self.state).verdicts()

    def do(self, decider, *arguments, **named):
        """Run a command, and let the controller plan."""
        self.append(events := decider(self.state, *arguments, **named))
        self.plan()
        return events

    def happen(self, *events):
        self.append(events, e.CONTROLLER)
        self.plan()

    def apply(self, stack, *, arrive=True, prune=False, **vars):
        stack = read(stack, **vars) if isinstance(stack, str) else stack
        events = self.do(apply.apply, stack, prune=prune)
        if arrive:
            self.arrive(
                *(name for name, presence in self.state.presence.items() if presence.link == "unknown")
            )
        return events

    def plan(self):
        while events := plan(self.state, self.surveyed, self._ids.__next__, lambda _: True):
            self.append(events, e.CONTROLLER)

    def arrive(self, *nodes, incarnation="first", damaged=""):
        self.happen(*(e.NodeOnline(node, "session", incarnation, "", damaged, FEATURES) for node in nodes))

    def vanish(self, *nodes):
        self.happen(*map(e.NodeOffline, nodes))

    def pass_time(self):
        timers = self.surveyed.timers
        self.happen(*dict.fromkeys(timer.event for timer in timers))
        return bool(timers)

    def report(self, node, **content):
        presence = self.state.presence[node]
        report = Report(presence.session, 1, presence.incarnation, position=self.state.position, **content)
        report = replace(report, features=presence.features)
        self.happen(*events_from(self.state, node, report))

    def attempt(self, step, node):
        return next(each for each in self.state.open_on(node) if each.issued.step == step)

    def finish(self, step, node, outcome="succeeded", **result):
        issued = self.attempt(step, node).issued
        if outcome == "succeeded":
            result.setdefault("outputs", dict.fromkeys(work_of(self.state, issued).outputs, "x"))
        progress = Progress(issued.attempt, issued.stack, step, result=Result(outcome, **result))
        self.report(node, attempts=(progress,))

    def fail(self, step, node):
        self.finish(step, node, "failed", error="exit code 1", exit_code=1)

    def note(self, step, node, note):
        issued = self.attempt(step, node).issued
        self.report(node, attempts=(Progress(issued.attempt, issued.stack, step, note),))

    def drift(self, step, node, lasted=1.0):
        last = self.state.stacks["s"].tasks[step][node].last
        self.report(node, drift=(Drift("s", step, last.attempt, "its check exited with 1", lasted),))

    def settle(self):
        """Let every attempt on an online node end well and every timer run out. Returns what was run."""
        ran = []
        while True:
            online = (each for each in self.state.open_attempts() if self.is_answerable(each.issued))
            if current := next(online, None):
                issued = current.issued
                ran.append(label(issued))
                self.finish(issued.step, issued.node, "stopped" if current.halt == "stop" else "succeeded")
            elif not (self.answer_first_probe() or self.pass_time()):
                return ran

    def answer_first_probe(self):
        """Find a cluster that has not been observed since it was disturbed to be as admitted, and healthy."""
        for issued in [each.issued for each in self.state.open_attempts() if each.issued.purpose == "probe"]:
            cluster = self.state.clusters[group := issued.step.partition(":")[2]]
            if cluster.observed is None:
                members = [
                    Member(node, each.endpoint.peer_url, healthy=True)
                    for node, each in cluster.admissions.items()
                ]
                self.finish(issued.step, issued.node, observed={group: Observation(tuple(members))})
                return True
        return False

    def is_answerable(self, issued):
        return self.state.presence[issued.node].link == "online" and issued.purpose not in ("probe", "change")

    @property
    def running(self):
        return sorted(label(each.issued) for each in self.state.open_attempts())

    def status(self, stack="s"):
        return stack_status(self.state, self.surveyed.stacks[stack])

    def task(self, step, node=None, stack="s"):
        return next(
            task for task in self.status(stack).tasks if task.step == step and node in (None, task.node)
        )

    def why(self, step, node=None, stack="s"):
        (told,) = explanations(self.state, self.surveyed, stack, {step}, node)
        return told


def label(issued):
    return f"{issued.step}@{issued.node}" + ("" if issued.purpose == "run" else f" {issued.purpose}")


def converged(stack, **vars):
    fleet = Tabletop()
    fleet.apply(stack, **vars)
    fleet.settle()
    assert fleet.status().state == "converged"
    return fleet
