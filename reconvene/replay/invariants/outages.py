"""Invariant 11: on how many machines each service is down, at the moment that Reconvene stops it on one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from reconvene.domain import events as e
from reconvene.domain.spec import Service
from reconvene.replay.invariants.chronicle import Chronicle, Fail, label
from reconvene.replay.invariants.files import Files, Owner, share
from reconvene.replay.world.box import Box, Daemon
from reconvene.replay.world.loop import VirtualLoop

LONGEST_STEADYING_SECONDS = 60.0

Copy = tuple[str, str]
"""A service and a node."""


class Known(NamedTuple):
    """What could be known when an attempt was issued."""

    issued: e.AttemptIssued
    position: int
    """Its own, or that of the attempt which began its visit."""
    files: Files
    down: frozenset[Copy]
    silent: frozenset[str]
    had: frozenset[Copy]
    allowed: frozenset[str]


@dataclass
class Spell:
    """A time in which a service is down, and which is held against whatever is issued from `since` on."""

    since: int
    why: str
    stop: Known | None = None
    steadying: float = 0.0
    """How long the service must stay up to end it."""


class OutageWatch:
    def __init__(self, past: Chronicle, fail: Fail, boxes: Mapping[str, Box], loop: VirtualLoop) -> None:
        self._past, self._fail, self._boxes, self._loop = past, fail, boxes, loop
        self._spells: dict[Copy, Spell] = {}
        self._had: frozenset[Copy] = frozenset()
        self._retired: dict[Copy, Known] = {}
        self._known: dict[str, Known] = {}
        self._allowed: dict[str, tuple[int, frozenset[str]]] = {}
        self._converged: dict[tuple[str, int], Files] = {}
        self._unlocked: dict[str, int] = {}
        """When each node was last unlocked. It does not count against a visit that began before."""
        self._files = past.files

    # The log

    def follow(self, event: e.Event) -> None:
        """Called before the chronicle follows the event."""
        past = self._past
        match event:
            case e.AttemptIssued():
                self._known[event.attempt] = self._knowledge(event)
            case e.AttemptClosed() if event.attempt in past.issued:
                self._closed(past.issued[event.attempt], event)
            case e.ServiceChanged() if event.up:
                if (spell := self._spells.get((event.service, event.node))) and not spell.stop:
                    del self._spells[event.service, event.node]
            case e.ServiceChanged() if past.is_new_exit(event):
                steadying = min(2.0 ** min(event.exits, 10), LONGEST_STEADYING_SECONDS)
                self._reported((event.service, event.node), Spell(event.position, "exited", None, steadying))
            case e.NodeOnline() if past.incarnations.get(event.node, event.incarnation) != event.incarnation:
                self._forget(event.node)
            case e.NodeRemoved() | e.TaskResolved():
                self._forget(event.node)
            case e.NodeUnlocked():
                self._unlocked[event.node] = event.position
            case e.RevisionConverged():
                self._converged[event.stack, event.revision] = past.files
            case e.RevisionApplied() if event.restores is not None:
                self._allowed.pop(event.stack, None)
                self._judge_rollback(event, event.restores)
            case e.RevisionApplied() if self._allowed.get(event.stack, (event.cause,))[0] != event.cause:
                del self._allowed[event.stack]
            case e.OutageAllowed():
                self._allowed[event.stack] = (event.cause, frozenset(event.services))

    def committed(self) -> None:
        """A service that the files have given up on a node is no longer down there."""
        if self._files is not (files := self._past.files):
            self._files = files
            for copy in [copy for copy in self._spells if not files.claims(*copy)]:
                del self._spells[copy]
                self._had -= {copy}

    def _knowledge(self, issued: e.AttemptIssued) -> Known:
        past = self._past
        begun = [each.position for each in past.visits.get(issued.node, {}).values()]
        return Known(
            issued,
            min([issued.position, *begun]),
            past.files,
            frozenset((*past.down, *self._spells)),
            frozenset(past.silent),
            self._had,
            frozenset(name for _, names in self._allowed.values() for name in names),
        )

    def _closed(self, issued: e.AttemptIssued, event: e.AttemptClosed) -> None:
        for index, action in enumerate(self._past.work(issued).actions):
            if isinstance(action, Service) and (event.result.outcome, event.result.action) == (
                "failed",
                index,
            ):
                self._reported((action.name, issued.node), Spell(event.position, "failed"))

    def _reported(self, copy: Copy, spell: Spell) -> None:
        if copy not in self._had:
            return
        self._spells.setdefault(copy, spell).steadying = spell.steadying
        if daemon := self._boxes[copy[1]].daemons.get(copy[0]):
            self._look(self._boxes[copy[1]], copy[0], daemon)

    def _forget(self, node: str) -> None:
        self._had = frozenset(copy for copy in self._had if copy[1] != node)
        self._spells = {copy: spell for copy, spell in self._spells.items() if copy[1] != node}

    def _judge_rollback(self, event: e.RevisionApplied, restores: int) -> None:
        past = self._past
        if not (then := self._converged.get((event.stack, restores))):
            return
        after = Files({**past.revisions, event.stack: event}, past.nodes, past.leaving)
        for copy, owner in past.files.placed.items():
            wanted_then = (earlier := then.placed.get(copy)) and earlier.stack == event.stack
            # A rollback leaves a node out of a group that goes on without it.
            moved_out = (
                earlier
                and wanted_then
                and not set(then.nodes_of(earlier)).isdisjoint(after.nodes_of(earlier))
            )
            if owner.stack == event.stack and wanted_then and not moved_out and not after.claims(*copy):
                text = f"takes service {copy[0]} away from {copy[1]}, where both revisions want it"
                self._fail(11, f"the rollback of {event.stack} to revision {restores} {text}")

    # The machines

    def started(self, box: Box, service: str, daemon: Daemon) -> None:
        spell = self._spells.get((service, box.name))
        if spell and self._past.is_open(daemon.context.env.get("RECONVENE_ATTEMPT", "")):
            spell.steadying = 0.0
        self._look(box, service, daemon)

    def _look(self, box: Box, service: str, daemon: Daemon) -> None:
        if box.daemons.get(service) is not daemon:
            return
        spell = self._spells.get(copy := (service, box.name))
        if self._loop.now < (due := daemon.ready + (spell.steadying if spell else 0.0)):
            self._loop.call_at(due, self._look, box, service, daemon)
            return
        self._spells.pop(copy, None)
        self._retired.pop(copy, None)
        if copy not in self._had:
            self._had |= {copy}

    def stops(self, box: Box, service: str, rebooting: bool = False) -> None:
        """Reconvene is about to stop a service that is running."""
        copy, daemon = (service, box.name), box.daemons[service]
        issued = self._culprit(box.name, service, daemon, rebooting)
        if not (known := self._known.get(issued.attempt) if issued else None):
            return
        was_up = self._loop.now >= daemon.ready and copy in self._had and copy not in self._spells
        judged = was_up and copy not in known.down and service not in known.allowed
        serving = judged and not any(node == box.name for _, node in (*known.down, *self._spells))
        # A `once` step may want any node, but only one: the other copies have to go.
        surplus = known.issued.purpose == "undo" and all(
            known.files.step(owner).once for owner in known.files.claims(*copy)
        )
        if known.files.claims(*copy) and self._past.files.claims(*copy) and not surplus:
            if was_up:
                self._spells[copy] = Spell(
                    known.issued.position, label(known.issued), known if judged else None
                )
            if judged:
                self._judge_limit(service, known)
        elif not rebooting:
            self._had -= {copy}
            self._spells.pop(copy, None)
            self._retired[copy] = known
            if judged and not (known.files.claims(*copy) or self._past.files.claims(*copy)):
                self._judge_move(service, known)
        if serving:
            self._judge_availability(known)

    def _culprit(self, node: str, service: str, daemon: Daemon, rebooting: bool) -> e.AttemptIssued | None:
        past = self._past
        starter = past.issued.get(daemon.context.env.get("RECONVENE_ATTEMPT", ""))
        at_work = [each for each in past.open.values() if each.node == node]
        if rebooting:
            return next((each for each in at_work if past.reboots(each)), None)
        named = (each for each in at_work if service in past.services(each))
        own = (each for each in at_work if starter and past.key(each) == past.key(starter))
        return next(named, None) or next(own, None)

    def _later_stops(self, known: Known, service: str | None) -> list[Known]:
        """An attempt that was issued after this one may have acted first, and should have allowed for it."""
        stops = (spell.stop for (name, _), spell in self._spells.items() if service in (None, name))
        return [known, *(each for each in stops if each and each.position > known.issued.position)]

    def _held(self, copy: Copy, known: Known) -> Spell | None:
        spell = self._spells.get(copy)
        return spell if spell and (spell.since <= known.position or spell.stop is known) else None

    def _judge_limit(self, service: str, stop: Known) -> None:
        for known in self._later_stops(stop, service):
            files, node = known.files, known.issued.node
            if not (owner := files.owner(service, node)) or node not in self._past.files.active:
                continue
            down = {
                each: spell.why
                for each in files.nodes_of(owner)
                if each in files.active and each in self._past.files.active
                if self._unlocked.get(each, 0) <= known.position
                if (spell := self._held((service, each), known))
            }
            if len(down) > (limit := files.limit(owner)):
                nodes = "; ".join(f"{each}: {why}" for each, why in down.items())
                allows = f"{owner.stack}/{owner.step} allows {limit:g}"
                self._fail(11, f"service {service} is down on {len(down)} nodes, and {allows} ({nodes})")

    def _judge_move(self, service: str, known: Known) -> None:
        files, issued = known.files, known.issued
        heirs: dict[str, Owner] = {
            node: owner
            for (name, node), owner in files.placed.items()
            if name == service and owner.stack == issued.stack and node in files.active
        }
        wanted = {node: owner for node, owner in heirs.items() if node not in known.silent}
        needed = len(wanted) - sum(map(files.limit, set(wanted.values())))
        gone = {
            copy
            for copy, by in self._retired.items()
            if by.files is files or by.issued.position <= issued.position
        }
        left = [
            copy
            for copy in (known.had | self._had) - gone
            if copy[0] == service and not self._held(copy, known)
        ]
        if issued.node in files.active and len(left) < needed:
            text = f"leaving {len(left)} copies where its move to {', '.join(wanted)} must keep {needed:g}"
            self._fail(11, f"{label(issued)} stopped service {service}, {text}")
        may_have_it = any(
            (service, node) in known.had or not files.is_outside(issued.stack, node)
            for node in files.nodes
            if files.claims(service, node) and node not in known.silent
        )
        is_left = any(node not in known.silent for _, node in left)
        if issued.node in files.active and heirs and not (may_have_it or is_left):
            text = f"though it cannot start on {', '.join(heirs)}"
            self._fail(11, f"{label(issued)} stopped the last copy of service {service}, {text}")

    def _judge_availability(self, stop: Known) -> None:
        for known in self._later_stops(stop, None):
            node = known.issued.node
            if any(each == node for _, each in known.down) or all(each != node for _, each in known.had):
                continue  # It was not serving when the attempt was issued.
            out = {copy[1] for copy in self._spells if self._held(copy, known)} | known.silent
            out.update(
                each
                for name, each in known.down & self._past.down
                if known.position == known.issued.position and name not in self._boxes[each].daemons
                if known.files.claims(name, each)
            )
            for revision in known.files.revisions.values():
                for group, settings in revision.groups.items():
                    members = known.files.members([group])
                    if settings.min_available is None or node not in members:
                        continue
                    others = [each for each in members if each != node and each not in out]
                    if len(others) < (needed := share(settings.min_available, len(members))):
                        text = f"leaving {len(others)} nodes of {group} serving, where {needed} must be"
                        self._fail(11, f"{label(known.issued)} stopped a service, {text}")
