"""Invariant 14, judged from the scripts that the machines have run: every `enter` is followed by its `leave`."""

from reconvene.domain import events as e
from reconvene.replay.invariants.chronicle import AROUND, LOOKING, Chronicle, Fail, label
from reconvene.replay.invariants.files import ancestors, batch
from reconvene.replay.world.box import Script


class BracketWatch:
    def __init__(self, past: Chronicle, fail: Fail) -> None:
        self._past, self._fail = past, fail
        self._owed: dict[tuple[str, str, str], e.AttemptIssued] = {}
        """By executor, stack and step name: the `enter` that has started, and whose `leave` has not run."""
        self._through: set[str] = set()
        """The `enter` attempts whose scripts have succeeded."""
        self._inside: dict[str, list[e.AttemptIssued]] = {}
        """For each attempt, the `enter` attempts that it was issued under."""
        self._by_hand: set[tuple[str, str]] = set()
        self._unseen = any(issued.around for issued in past.issued.values())
        """Some may have entered before the simulation began."""

    def started(self, issued: e.AttemptIssued, script: Script) -> None:
        if issued.purpose == "enter" and issued.node in self._past.nodes:
            self._owed[issued.node, issued.stack, issued.step] = issued
        elif issued.purpose == "leave":
            told = script.context.env
            if not told.get("RECONVENE_OUTCOME") or told.get("RECONVENE_SERVING") not in ("true", "false"):
                self._fail(14, f"{label(issued)} was not told the outcome, and whether the node serves")

    def ended(self, issued: e.AttemptIssued, code: int) -> None:
        if issued.purpose == "leave":
            self._owed.pop((issued.node, issued.stack, issued.step), None)
        elif issued.purpose == "enter" and not code:
            self._through.add(issued.attempt)

    def follow(self, event: e.Event) -> None:
        """Called before the chronicle follows the event."""
        past = self._past
        if isinstance(event, e.NodeRemoved):
            for key in [key for key in self._owed if key[0] == event.node]:
                if event.actor == e.CONTROLLER:
                    self._fail(14, f"{event.node} was removed with no `leave` after {label(self._owed[key])}")
                del self._owed[key]
        elif isinstance(event, e.AroundResolved) and event.done:
            self._by_hand.add((event.stack, event.node))
        elif not isinstance(event, e.AttemptIssued):
            return
        elif event.around and event.purpose == "leave":
            for other in past.open.values():
                if any(each.step == event.step for each in self._inside.get(other.attempt, ())):
                    self._fail(14, f"{label(event)} was issued while {label(other)} was open")
        elif event.around:
            self._check_batch(event, event.around)
        elif event.purpose not in (*LOOKING, *AROUND) and not self._unseen:
            self._check_entered(event)

    def at_rest(self) -> None:
        past = self._past
        for (node, _, _), issued in self._owed.items():
            subject = issued.around.subject if issued.around else node
            waiting = any(
                each.node in (node, subject) for each in past.open.values() if each.purpose != "probe"
            )
            if not (waiting or node in past.silent):
                self._fail(14, f"all has come to rest, and {label(issued)} has had no `leave`")

    def _check_entered(self, issued: e.AttemptIssued) -> None:
        past = self._past
        steps = past.revisions[issued.stack].steps
        if not (around := steps[issued.step].around if issued.step in steps else None):
            return
        if (issued.stack, issued.node) in self._by_hand:
            return
        entered = {
            key[0]: each
            for key, each in self._owed.items()
            if key[1] == issued.stack and each.around and each.around.subject == issued.node
            if each.attempt in self._through
        }
        self._inside[issued.attempt] = list(entered.values())
        earlier = ancestors(steps, issued.step)
        for node in past.members([around.group]) if around.group else [issued.node]:
            is_new = around.group and any(
                (issued.stack, name, node) not in past.in_effect
                for name in earlier
                if node in past.members(steps[name].groups)
            )
            if node not in entered and not (is_new or past.nodes[node].locked):
                self._fail(14, f"{label(issued)} was issued though {node} had not entered")

    def _check_batch(self, issued: e.AttemptIssued, about: e.Bracketing) -> None:
        """A node is in its step's batch from its `enter` to its `leave`. One that is in a visit has its place."""
        past = self._past
        revision = past.revisions[issued.stack]
        if not (step := revision.steps.get(about.step)) or past.visits.get(about.subject) or past.outages:
            return
        inside = [
            (each.around.subject, each.position)
            for (node, stack, _), each in self._owed.items()
            if each.around and (stack, each.around.step) == (issued.stack, about.step)
            if node in past.files.active
        ]
        since = {subject for subject, position in inside if position > revision.position}
        others = sorted(since & past.files.active - past.silent)
        size = batch(revision, step, len(past.nodes))
        if about.subject not in dict(inside) and len(others) >= size:
            self._fail(
                14, f"{label(issued)} was issued beyond a batch of {size:g}, with {', '.join(others)} entered"
            )
