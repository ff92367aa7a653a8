"""Invariant 13: what is on the machines when a stack is called converged."""

from collections.abc import Iterable, Iterator, Mapping

from reconvene.domain import events as e
from reconvene.domain.spec import File, Service, Step, Tree
from reconvene.replay.invariants.chronicle import Chronicle, Fail, Key
from reconvene.replay.invariants.files import Owner, filled
from reconvene.replay.world.box import Box, Daemon


class OutcomeWatch:
    def __init__(self, past: Chronicle, fail: Fail, boxes: Mapping[str, Box]) -> None:
        self._past, self._fail, self._boxes = past, fail, boxes
        self._unknown = set(past.nodes)
        """Nodes whose contents rest on a history or on an operator's word."""
        self._speaking: dict[Box, str] = {}
        self._started: dict[tuple[Box, str], tuple[Service, Daemon]] = {}
        """What Reconvene has started and not stopped, though a fault may have."""
        self._wanters: dict[str, set[str]] = {}
        self._watched: dict[str, list[str | None]] = {}
        """For each attempt, what the steps that it watches had last done."""

    def trust(self, nodes: Iterable[str]) -> None:
        """Their machines have been built to match the history."""
        self._unknown.difference_update(nodes)

    def reported(self, box: Box, incarnation: str) -> None:
        if self._speaking.setdefault(box, incarnation) != incarnation:
            self._unknown.add(box.name)

    def started(self, box: Box, service: Service, daemon: Daemon) -> None:
        self._started[box, service.name] = (service, daemon)

    def stops(self, box: Box, service: str) -> None:
        self._started.pop((box, service), None)

    def follow(self, event: e.Event) -> None:
        """Called once the chronicle has followed the event."""
        past = self._past
        match event:
            case e.TaskResolved() if event.done or event.node in past.silent:
                self._unknown.add(event.node)
            case e.NodeAhead():
                self._unknown.add(event.node)
            case e.AttemptIssued(purpose="run"):
                if (step := past.revisions[event.stack].steps.get(event.step)) and step.watch:
                    self._watched[event.attempt] = self._sources(past.key(event), step)
            case e.RevisionApplied():
                for (service, _), owner in past.files.placed.items():
                    self._wanters.setdefault(service, set()).add(owner.stack)
            case e.RevisionConverged():
                self.judge(event.stack)
                if past.revisions[event.stack].restores is None:  # it becomes the way back for every node
                    self._judge(event.stack, past.files.active - past.files.within(event.stack), False)

    def judge(self, stack: str, alone: bool = False) -> None:
        """`alone` says that no other stack has anything left to do."""
        self._judge(stack, self._past.files.within(stack), alone)

    def _judge(self, stack: str, nodes: set[str], alone: bool) -> None:
        past = self._past
        busy = {issued.node for issued in past.open.values() if issued.purpose != "probe"}
        for node in past.files.nodes:
            box = self._boxes.get(node)
            if node not in nodes or node in past.silent or node in busy or node in self._unknown:
                continue
            if box and not box.journal.damage and self._speaking.get(box, "") == past.incarnations.get(node):
                for fault in (*self._missing(stack, box), *self._surplus(stack, box, alone)):
                    self._fail(13, f"stack {stack} has converged, but on {node} {fault}")

    def _sources(self, key: Key, step: Step) -> list[str | None]:
        effects = self._past.in_effect
        done = (
            effects.get((key[0], name, key[2])) or effects.get((key[0], name, e.ONCE)) for name in step.watch
        )
        return [each.fingerprint if each else None for each in done]

    def _missing(self, stack: str, box: Box) -> Iterator[str]:
        past = self._past
        revision = past.revisions[stack]
        for name, step in revision.steps.items():
            if step.once or step.when is not None or box.name not in past.files.members(step.groups):
                continue
            for action in step.do:
                if isinstance(action, Service):
                    yield from self._service(Owner(stack, name), action, box)
                elif isinstance(action, File) and step.key is None and step.sync:
                    yield from _file(revision, step, action, box)
                elif isinstance(action, Tree) and step.key is None:
                    yield from _tree(revision, step, action, box)
            done = past.in_effect.get(key := (stack, name, box.name))
            if (
                done
                and step.key is None
                and len(then := self._watched.get(done.attempt, [])) == len(step.watch)
            ):
                for source, old, new in zip(step.watch, then, self._sources(key, step), strict=True):
                    if old and new and old != new:
                        yield f"step {name} has not run since {source}, which it watches, changed"

    def _service(self, owner: Owner, wanted: Service, box: Box) -> Iterator[str]:
        files = self._past.files
        step, variables = files.step(owner), files.revisions[owner.stack].vars
        if not (name := filled(wanted.name, variables)) or files.owner(name, box.name) != owner:
            return
        if (box, name) not in self._started:
            yield f"service {name} is not running"
        elif step.key is None:
            service, daemon = self._started[box, name]
            for key, text in step.env.items():
                if (value := filled(text, variables)) not in (None, found := daemon.context.env.get(key)):
                    yield f"service {name} runs with {key}={found}, not {value}"
            if wanted.reload and step.sync and (now := box.daemons.get(name)) and now.loaded is not None:
                earlier = (each for each in step.do[: step.do.index(wanted)] if isinstance(each, File))
                for path in (filled(each.path, variables) for each in earlier):
                    if now.loaded.get(f"text:{path}") != box.disk.seen.get(f"text:{path}"):
                        yield f"service {name} has not loaded the present {path}"
                trees = (each for each in step.do[: step.do.index(wanted)] if isinstance(each, Tree))
                for path in (filled(each.path, variables) for each in trees):
                    if now.loaded.get(f"file:{path}") != box.disk.seen.get(f"file:{path}"):
                        yield f"service {name} has not loaded the present release of {path}"
            if isinstance(wanted.command, tuple):
                words = tuple(filled(word, variables) for word in wanted.command)
                if None not in words and words != service.command:
                    yield f"service {name} runs {service.command}, not {words}"

    def _surplus(self, stack: str, box: Box, alone: bool) -> Iterator[str]:
        for name, daemon in box.daemons.items():
            ours = alone or self._wanters.get(name) == {stack}
            is_wanted = self._past.files.claims(name, box.name)
            if ours and not is_wanted and daemon.context.env.get("RECONVENE_STACK") == stack:
                yield f"service {name} still runs"


def _tree(revision: e.RevisionApplied, step: Step, wanted: Tree, box: Box) -> Iterator[str]:
    path, digest = filled(wanted.path, revision.vars), filled(wanted.digest, revision.vars)
    if not path or [each for each in step.do if isinstance(each, Tree) and each.path == wanted.path][1:]:
        return
    if (link := box.disk.seen.get(f"file:{path}")) is None:
        yield f"tree {path} is missing"
    elif link != "edited" and not wanted.url and not link.endswith(digest or ""):
        yield f"tree {path} is not the release {digest}"


def _file(revision: e.RevisionApplied, step: Step, wanted: File, box: Box) -> Iterator[str]:
    path = filled(wanted.path, revision.vars)
    if not path or [each for each in step.do if isinstance(each, File) and each.path == wanted.path][1:]:
        return
    text = None if wanted.content is None or wanted.syntax else filled(wanted.content, revision.vars)
    if f"file:{path}" not in box.disk.seen:
        yield f"file {path} is missing"
    elif text not in (None, found := box.disk.seen.get(f"text:{path}")):
        yield f"file {path} holds {found!r:.80}, not {text!r:.80}"
