"""Invariant 12: how far a version gets before its canaries have passed, and after it has failed."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from reconvene.domain import events as e
from reconvene.replay.invariants.chronicle import Chronicle, Fail, Key, label
from reconvene.replay.invariants.files import Files, Owner, ancestors, content, is_fixed, setting, share


@dataclass
class Trial:
    """A step's new content, until its canaries have passed."""

    content: bytes
    broken: set[str]
    """Nodes on which the step had failed before. They are no canaries while a sound one is left."""
    tried: set[str] = field(default_factory=set)
    passed: dict[str, float] = field(default_factory=dict)
    """When each node succeeded."""


class VersionWatch:
    def __init__(self, past: Chronicle, fail: Fail, clock: Callable[[], float]) -> None:
        self._past, self._fail, self._clock = past, fail, clock
        self._tries: Counter[Key] = Counter()
        self._failed: dict[Key, e.AttemptIssued] = {}
        self._crashed: dict[Key, e.AttemptIssued] = {}
        self._fresh: dict[Key, e.AttemptIssued] = {}
        """Tasks that have succeeded in a rollout that has not ended."""
        self._rolling: dict[str, int] = {}
        """The position of each stack's last apply or retry, until its rollout ends."""
        self._renewed: dict[str, int] = {}
        self._trials: dict[Owner, Trial] = {}
        self._good: dict[str, Files] = {}
        """The files and the fleet when each stack last converged."""

    def follow(self, event: e.Event) -> None:
        """Called before the chronicle follows the event."""
        past = self._past
        match event:
            case e.AttemptIssued(purpose="run", once=False):
                self._issued(event)
            case e.AttemptIssued() | e.TaskResolved() | e.TaskForgotten() | e.RerunRequested():
                self._drop(lambda key: key == (event.stack, event.step, event.slot))
            case e.AttemptClosed() if past.is_open(event.attempt):
                self._closed(past.issued[event.attempt], event.result.outcome)
            case e.ServiceChanged() if past.is_new_exit(event):
                self._exited((event.stack, event.step, event.node), event.service)
            case e.NodeOnline() if past.incarnations.get(event.node) != event.incarnation:
                self._drop(lambda key: key[2] == event.node)
            case e.NodeUpdated() | e.NodeRemoved() | e.NodeLeaving() | e.NodeAccepted():
                self._drop(lambda key: key[2] == event.node)
            case e.StackRetried():
                self._renew(event.stack, event.position, set())
            case e.RevisionApplied():
                self._revised(event)
            case e.RevisionConverged():
                for (stack, step, node), issued in self._crashed.items():
                    if stack == event.stack and node in past.files.within(stack) and node not in past.silent:
                        text = f"the service of {step} had exited on {node}, after {issued.attempt}"
                        self._fail(12, f"revision {event.revision} of {stack} converged, though {text}")
                self._good[event.stack] = past.files
                self._end(event.stack)
            case e.RolloutEnded():
                self._end(event.stack)

    def judge_failed(self, stack: str) -> None:
        """The stack is said to have failed, so `on_failure` must have had no way back."""
        files, then = self._past.files, self._good.get(stack)
        now = files.revisions[stack]
        if now.on_failure != "rollback" or now.restores is not None or not then or then.nodes != files.nodes:
            return
        good = then.revisions[stack]
        for name, step in now.steps.items():
            nodes = files.active.intersection(files.nodes_of(owner := Owner(stack, name)))
            lost = [key for key in self._failed if key[:2] == owner and key[2] in nodes]
            before = good.steps.get(name)
            is_new = before and before.groups == step.groups and content(good, before) != content(now, step)
            if is_new and is_fixed(step) and len(lost) > files.tolerance(owner):
                self._fail(
                    12, f"{stack}/{name} has failed, and is not rolled back to revision {good.revision}"
                )

    def _drop(self, matches: Callable[[Key], bool]) -> None:
        for table in (self._tries, self._failed, self._crashed, self._fresh):
            for key in [key for key in table if matches(key)]:
                del table[key]
        for owner, trial in self._trials.items():
            trial.tried = {node for node in trial.tried if not matches((*owner, node))}

    def _end(self, stack: str) -> None:
        self._rolling.pop(stack, None)
        self._drop(lambda key: key[0] == stack and key not in self._failed)
        self._trials = {owner: trial for owner, trial in self._trials.items() if owner.stack != stack}

    def _renew(self, stack: str, position: int, untouched: set[str]) -> None:
        """Failed tasks get a new try. The crashes of `untouched` steps stand."""
        self._renewed[stack] = position
        standing = {key for key in (*self._crashed, *self._fresh) if key[1] in untouched}
        self._drop(lambda key: key[0] == stack and key not in standing and key not in self._past.open)

    def _revised(self, new: e.RevisionApplied) -> None:
        past, same = self._past, set[str]()
        if (old := past.revisions.get(new.stack)) and new.restores is None:
            same = {
                name
                for name, step in new.steps.items()
                if old.steps.get(name) == step and content(old, step) == content(new, step)
            }
        self._renew(new.stack, new.position, {name for name in same if ancestors(new.steps, name) <= same})
        self._rolling[new.stack] = new.position
        before = self._trials
        self._trials = {owner: trial for owner, trial in before.items() if owner.stack != new.stack}
        for name, step in new.steps.items() if new.restores is None else ():
            if step.once or step.when is not None or step.key is not None or not setting(new, step, "canary"):
                continue
            owner, now = Owner(new.stack, name), content(new, step)
            earlier = (each for each in past.applied.values() if each.stack == new.stack)
            if (trial := before.get(owner)) and trial.content == now:
                if (
                    old
                    and old.limit == new.limit
                    and setting(old, old.steps[name], "canary") == setting(new, step, "canary")
                ):
                    self._trials[owner] = trial
            elif not any(content(each, other) == now for each in earlier for other in each.steps.values()):
                failed = {
                    key[2]
                    for key in past.failed - past.in_effect.keys() - past.open.keys()
                    if key[:2] == owner and (last := past.left.get(key))
                    if last.incarnation == past.incarnations.get(key[2])
                }
                self._trials[owner] = Trial(now, failed)

    def _closed(self, issued: e.AttemptIssued, outcome: str) -> None:
        key = self._past.key(issued)
        revision = self._past.revisions[issued.stack]
        if issued.purpose != "run" or issued.once or not (step := revision.steps.get(key[1])):
            return
        if trial := self._trials.get(Owner(*key[:2])):
            ran = self._past.applied.get((issued.stack, issued.revision))
            is_current = ran and content(ran, ran.steps[issued.step]) == trial.content
            if outcome == "succeeded" and is_current:
                trial.passed.setdefault(issued.node, self._clock())
            elif outcome != "failed" or not is_fixed(step):
                trial.tried.discard(issued.node)
        if issued.position < self._renewed.get(issued.stack, 0) or issued.stack not in self._renewed:
            return
        if outcome == "failed":
            self._tries[key] += 1
            if self._tries[key] > step.retries:
                self._failed[key] = issued
        elif outcome != "withdrawn":
            del self._tries[key]
            if outcome == "succeeded" and issued.stack in self._rolling and not step.retries:
                self._fresh[key] = issued

    def _exited(self, key: Key, service: str) -> None:
        if (issued := self._fresh.get(key)) and f"service:{service}" in issued.holds:
            self._crashed[key] = issued

    def _issued(self, issued: e.AttemptIssued) -> None:
        past, key = self._past, self._past.key(issued)
        owner, last = Owner(issued.stack, issued.step), past.left.get(key)
        is_further = not (last and last.fingerprint == issued.fingerprint)
        if is_further:
            del self._tries[key]
        was_lost = [table.pop(key, None) for table in (self._failed, self._crashed)]
        self._fresh.pop(key, None)
        if past.is_founder(issued):
            self._trials.pop(owner, None)
        elif is_further and not any(was_lost) and not past.is_visiting(issued):
            self._judge_halt(owner, issued)
            if trial := self._trials.get(owner):
                self._judge_trial(owner, trial, issued)

    def _judge_halt(self, owner: Owner, issued: e.AttemptIssued) -> None:
        files = self._past.files
        lost = [
            key[2]
            for key, other in (self._failed | self._crashed).items()
            if key[:2] == owner and key[2] in files.within(owner.stack) and key[2] in files.nodes_of(owner)
            if other.fingerprint == issued.fingerprint or is_fixed(files.step(owner))
        ]
        if lost and len(lost) > (tolerated := files.tolerance(owner)):
            text = f"after it had failed on {', '.join(lost)}, with {tolerated} tolerated"
            self._fail(12, f"{label(issued)} was issued {text}")

    def _judge_trial(self, owner: Owner, trial: Trial, issued: e.AttemptIssued) -> None:
        past, files = self._past, self._past.files
        revision, step, nodes = past.revisions[owner.stack], files.step(owner), files.nodes_of(owner)
        canary, soak = setting(revision, step, "canary"), setting(revision, step, "soak") or 0.0
        through = {
            node
            for node, at in trial.passed.items()
            if self._clock() >= at + soak or node not in files.active
        }
        if isinstance(canary, tuple):
            named = sorted(files.selected(canary).intersection(nodes))
            inside = tuple(node for node in named if not files.is_outside(owner.stack, node))
            canary = 1 if named and not inside else inside
        if isinstance(canary, tuple):
            awaited = [node for node in canary if node in nodes and node in files.active - through]
            is_over, is_early = not (awaited and is_fixed(step)), issued.node not in canary
        else:
            count = max(1, share(canary, len(nodes)))
            awaited = sorted(trial.tried & files.active & {*nodes} - past.silent - {issued.node})
            is_over, is_early = len(through - trial.broken) >= count, len(awaited) >= count
        if is_over:
            del self._trials[owner]
        elif past.is_troubled(issued.stack, issued.node):
            others = {*nodes} & files.within(owner.stack) - past.silent - trial.tried - {issued.node}
            if all(past.is_troubled(issued.stack, node) for node in others):
                trial.broken.clear()
        else:
            trial.tried.add(issued.node)
            trial.broken.discard(issued.node)
            if is_early:
                self._fail(12, f"{label(issued)} was issued before canary {', '.join(awaited)} had passed")
