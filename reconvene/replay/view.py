"""What a user's own properties see of a simulated fleet."""

from collections import defaultdict
from collections.abc import Collection

from reconvene.domain import events as e
from reconvene.domain.errors import unknown
from reconvene.domain.spec import Service
from reconvene.reconciler.ports.host import TREE_STAMP
from reconvene.replay.rig import Rig


class World:
    """The simulated machines at this instant. A name that no stack has raises `InputError`."""

    def __init__(self, rig: Rig, stack: str) -> None:
        self._rig, self._stack = rig, stack
        self._began = rig.loop.now

    @property
    def seconds(self) -> float:
        """Simulated time since the stack was applied."""
        return self._rig.loop.now - self._began

    @property
    def nodes(self) -> frozenset[str]:
        return frozenset(self._rig.past.nodes)

    @property
    def unpowered(self) -> frozenset[str]:
        """The nodes that a cut has taken down: from then until they have booted and their services are back."""
        return frozenset(name for name, box in self._rig.boxes.items() if box.was_cut or box.due_back)

    def up(self, service: str) -> frozenset[str]:
        """The nodes on which the service is running and ready."""
        now, boxes = self._rig.loop.now, self._rig.boxes
        found = frozenset(name for name, box in boxes.items() if service in box.serving(now))
        if not found:
            check_service(service, self._rig.past.applied.values())
        return found

    def env(self, node: str, service: str) -> dict[str, str] | None:
        """The environment of the service's process, or `None` if it is not running there."""
        check_service(service, self._rig.past.applied.values())
        self._check_node(node)
        daemon = box.daemons.get(service) if (box := self._rig.boxes.get(node)) else None
        return dict(daemon.context.env) if daemon else None

    def file(self, node: str, path: str) -> str | None:
        """The text that a `file` action has put at this path, or that a `tree` has there now, or `None`."""
        self._check_node(node)
        seen = box.disk.seen if (box := self._rig.boxes.get(node)) else {}
        for link in (path[:at] for at, letter in enumerate(path) if letter == "/"):
            if (stamp := seen.get(f"file:{link}", "")).startswith(TREE_STAMP):
                inside = f"release:{link}:{stamp.removeprefix(TREE_STAMP)}{path.removeprefix(link)}"
                return seen.get(inside, seen.get(f"text:{path}"))
        return seen.get(f"text:{path}")

    def runs(self, step: str, node: str | None = None) -> int:
        """How often the step has run since the stack was applied, on one node or on all.

        Work that a cut kept from being recorded counts too, and so does its repeat.
        """
        past, conduct = self._rig.past, self._rig.conduct
        if (self._stack, step) not in past.defined:
            raise unknown("step", step, (name for stack, name in past.defined if stack == self._stack))
        if node is not None:
            self._check_node(node)
        closed: dict[str, int] = defaultdict(int)
        for _, event in self._rig.diary:
            if isinstance(event, e.AttemptClosed) and event.result.outcome in ("succeeded", "failed"):
                issued = past.issued.get(event.attempt)
                if (
                    issued
                    and issued.purpose in ("run", "retake")
                    and past.key(issued)[:2] == (self._stack, step)
                ):
                    closed[issued.node] += 1
        return sum(
            max([closed[name], *conduct.ends.get((self._stack, step, name), {}).values()])
            for name in ([node] if node else self._rig.boxes)
        )

    def _check_node(self, node: str) -> None:
        if node not in self._rig.boxes and node not in self._rig.past.nodes:
            raise unknown("node", node, self._rig.past.nodes)


def check_service(name: str, revisions: Collection[e.RevisionApplied]) -> None:
    """Where an expression gives a service its name, any name may be right."""
    steps = (step for revision in revisions for step in revision.steps.values())
    known = {action.name for step in steps for action in step.do if isinstance(action, Service)}
    if name not in known and not any("${{" in each for each in known):
        raise unknown("service", name, known)
