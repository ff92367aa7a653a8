"""Counts the nodes that serve in one run, and holds the run to what the user expects of it."""

import inspect
import os
import traceback
from collections import defaultdict
from collections.abc import Callable, Mapping

from msgspec import Struct

from reconvene.domain.errors import InputError
from reconvene.projections.views.health import service_counts
from reconvene.replay.report import Served
from reconvene.replay.rig import Rig
from reconvene.replay.view import World, check_service

Property = Callable[[World], object]
"""It is broken if it raises, or returns `False`."""

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Expected(Struct, frozen=True):
    min_up: Mapping[str, int] = {}
    always: Property | None = None
    then: Property | None = None

    def __post_init__(self) -> None:
        for name, least in self.min_up.items():
            if type(least) is not int or least < 0:
                raise InputError(
                    f"the least number of nodes for service {name} must be 0 or more, not {least!r}"
                )
        for name, check in (("always", self.always), ("then", self.then)):
            if check is not None and (not callable(check) or inspect.iscoroutinefunction(check)):
                raise _not_plain(name)


def _not_plain(role: str) -> InputError:
    return InputError(f"`{role}` must be a plain function of the world, and not an async one")


class Breach(Struct, frozen=True):
    """`told` is how long the diary was by then."""

    text: str
    told: int


class Watcher:
    """Looks on from the moment at which it is made. A run goes on after a breach, so that the counts are whole."""

    def __init__(self, rig: Rig, stack: str = "", expected: Expected | None = None) -> None:
        self.breach: Breach | None = None
        self.mistake: InputError | None = None
        """A property has asked for something that does not exist."""
        self._rig, self._expected, self._world = rig, expected or Expected(), World(rig, stack)
        self._on: dict[str, set[str]] = {}
        self._nodes: dict[str, set[str]] = defaultdict(set)
        for node in rig.boxes:
            self._count(node)
        self._fewest = {name: len(nodes) for name, nodes in self._nodes.items()}
        self._wanted: dict[str, int] = {}
        self._reached = set(self._fewest)
        """A service that is new is held to its least number once it has reached that."""
        for name in self._expected.min_up:
            check_service(name, rig.past.applied.values())
        self._note_wanted()
        self._judge()
        rig.fate.on_change = self._changed

    @property
    def services(self) -> dict[str, Served]:
        wanted = dict.fromkeys(self._expected.min_up, 0) | self._wanted
        return {name: Served(wanted[name], self._fewest.get(name, 0)) for name in sorted(wanted)}

    def finish(self) -> None:
        self._note_wanted()
        self._reached.update(self._expected.min_up)
        self._judge()
        self._ask("then", self._expected.then)

    def _note_wanted(self) -> None:
        for stack in self._rig.survey.stacks.values():
            for name, count in service_counts(self._rig.state, stack).items():
                self._wanted[name] = max(self._wanted.get(name, 0), count.wanted)

    def _count(self, node: str) -> tuple[set[str], set[str]]:
        """A node that a cut has taken down counts as it was before. Returns what it has lost and gained."""
        box, before = self._rig.boxes[node], self._on.get(node, set())
        now = self._on[node] = box.serving(self._rig.loop.now) | box.due_back
        for name in before - now:
            self._nodes[name].remove(node)
        for name in now - before:
            self._nodes[name].add(node)
        return before - now, now - before

    def _changed(self, node: str) -> None:
        lost, gained = self._count(node) if node in self._rig.boxes else ((), ())
        for name in sorted({*lost, *gained}):
            count = len(self._nodes[name])
            self._fewest[name] = min(self._fewest.get(name, 0), count)
            self._rig.tell(
                f"service {name} is {'down' if name in lost else 'up'} on {node} ({count} serving)"
            )
        self._judge()

    def _judge(self) -> None:
        for name, least in self._expected.min_up.items():
            if (count := len(self._nodes[name])) >= least:
                self._reached.add(name)
            elif name in self._reached:
                self._break(
                    f"service {name} is up on {count} node{'s' * (count != 1)}, and must be on {least}"
                )
        self._ask("always", self._expected.always)

    def _ask(self, role: str, check: Property | None) -> None:
        if check is None or self.breach or self.mistake:
            return
        name = getattr(check, "__name__", "<lambda>").replace("<lambda>", f"`{role}`")
        try:
            if inspect.iscoroutine(answer := check(self._world)):
                answer.close()
                raise _not_plain(role)
            if answer is False:
                self._break(f"{name} returned False")
        except InputError as error:
            self.mistake = error
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # `pytest.fail` raises no `Exception`
            self._break(f"{name} fails at {where_and_why(error)}")

    def _break(self, text: str) -> None:
        self.breach = self.breach or Breach(text, len(self._rig.diary))


def where_and_why(error: BaseException) -> str:
    """The line of the user's own code that raised it, and the first line of what it says."""
    frames = traceback.extract_tb(error.__traceback__)
    line = next((each for each in frames if not each.filename.startswith(_PACKAGE)), frames[-1])
    kind = "" if isinstance(error, AssertionError) else type(error).__name__
    return ": ".join(
        filter(None, (f"line {line.lineno}, `{line.line}`", kind, str(error).partition("\n")[0]))
    )
