"""Script a story on a simulated fleet, in virtual time, with every invariant checked as it goes.

A story is a plain function of a `Simulation`. Run it once, or cut the power at every point of it:

    def story(sim):
        sim.apply(stack)                        # each node that is added gets a machine and an agent
        assert sim.wait("shop").state == "converged"
        sim.fail("app", env={"VERSION": "2"})   # or sim.hang(...), or sim.behave(...)
        sim.apply(stack, vars={"version": 2})
        assert sim.wait("shop").state == "failed"
        assert sim.runs("shop", "app", "web-2") == 1

    with Simulation() as sim:
        story(sim)
    report = sweep(story, cuts=50)
    assert report.ok, report

Time passes only in `run`, `until`, `wait`, `settle` and the commands. Commands raise what the real ones raise.
A broken invariant raises `InvariantError`, and a wait that cannot end raises `AssertionError`.

While a story waits, an operator sets missing secrets, answers each `wait: signal`, gives approvals, and has
held tasks run again. When only a window is awaited, the operator sets the clock to its opening. To do any of the
last four yourself, set `sim.operator.signals`, `.approves`, `.resolves` or `.skips` to false.
A swept story must allow for its cut: a node may be offline for a few seconds, so that a
stack is `blocked` in passing, and a non-repeatable step may be held and run a second time.

`sim.power_off(node)` before the node is added keeps it dark from the start.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import inf
from typing import Any, Self

from msgspec.structs import replace

from reconvene.adapters.stack_content import with_content_attached
from reconvene.domain import events as e
from reconvene.domain.spec import Node, Stack
from reconvene.domain.views import FINAL, NodeStatus, StackStatus, TaskStatus
from reconvene.domain.wire import fleet_id
from reconvene.domain.work import Signal, Work
from reconvene.projections.views.status import node_status, stack_status
from reconvene.reconciler import execs
from reconvene.reconciler.commands import apply, nodes, steer
from reconvene.reconciler.ledger import stamped
from reconvene.reconciler.requests import Request
from reconvene.replay.operator import Operator
from reconvene.replay.properties import Watcher
from reconvene.replay.rig import BROKER, CONTROLLER, FLEET_KEY, Rig
from reconvene.replay.world.cluster import SimCluster
from reconvene.replay.world.host import Act

SILENCE_SECONDS = 2.5
"""Longer than a heartbeat and than a resend."""


class Simulation:
    """A fleet with its controller and broker running. A place is a node's name, `CONTROLLER` or `BROKER`."""

    def __init__(self, seed: int = 0, history: Sequence[e.Event] = ()) -> None:
        self.rig = Rig(seed, history or stamped([e.FleetCreated(fleet_id(FLEET_KEY))], 0))
        self.operator = Operator(self.rig)
        self.command = self.operator.command
        """Runs any decider of `reconciler.commands`."""
        self.set_secret = self.operator.set_secret
        self.watcher: Watcher | None = None
        self.rig.start(CONTROLLER)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.rig.close()

    # Commands

    def apply(
        self,
        stack: Stack,
        *,
        vars: Mapping[str, Any] | None = None,
        prune: bool = False,
        allow_outage: bool = False,
        limit: str | None = None,
        now: bool = False,
    ) -> None:
        stack = self.rig.stand_ins.lightened(
            replace(with_content_attached(stack), vars={**stack.vars, **(vars or {})})
        )
        self.command(
            partial(apply.apply, stack=stack, prune=prune, allow_outage=allow_outage, limit=limit, now=now),
            stack,
        )

    def delete(self, stack: str, *, now: bool = False) -> None:
        self.command(partial(apply.delete, name=stack, now=now))

    def rollback(self, stack: str, *, request_id: str | None = None) -> None:
        request = (
            Request.of(FLEET_KEY, "operator", request_id, "rollback", {"stack": stack})
            if request_id
            else None
        )
        self.command(partial(apply.rollback, name=stack), request=request)

    def cancel(self, stack: str, *, force: bool = False) -> None:
        self.command(partial(steer.cancel, stack=stack, force=force))

    def pause(self, stack: str) -> None:
        self.command(partial(steer.pause, stack=stack))

    def resume(self, stack: str) -> None:
        self.command(partial(steer.resume, stack=stack))

    def retry(self, stack: str) -> None:
        self.command(partial(steer.retry, stack=stack))

    def approve(self, stack: str, step: str) -> None:
        self.command(partial(steer.approve, stack=stack, step=step))

    def rerun(self, stack: str, step: str, node: str | None = None) -> None:
        self.command(partial(steer.rerun, stack=stack, step=step, node=node))

    def resolve(self, stack: str, step: str, node: str, *, done: bool) -> None:
        self.command(partial(steer.resolve, stack=stack, step=step, node=node, done=done))

    def signal(
        self, attempt: str, *, failed: bool = False, outputs: Mapping[str, str] | None = None
    ) -> e.Event:
        """Returns the `SignalReceived` or `SignalRejected`."""
        return self.operator.signal(Signal(self.rig.sources.new_id(), attempt, failed, dict(outputs or {})))

    def signal_on(self, node: str, attempt: str, *, outputs: Mapping[str, str] | None = None) -> None:
        """Leave a signal with the node's agent."""
        signal = Signal(self.rig.sources.new_id(), attempt, False, dict(outputs or {}))
        self.rig.boxes[node].post(signal)

    def add_node(
        self, name: str, *groups: str, vars: Mapping[str, Any] | None = None, locked: bool = False
    ) -> None:
        self.command(
            partial(nodes.add, name=name, node=Node(groups=groups, vars=dict(vars or {}), locked=locked))
        )

    def lock(self, node: str) -> None:
        self.command(partial(nodes.lock, name=node))

    def unlock(self, node: str) -> None:
        self.command(partial(nodes.unlock, name=node))

    def remove_node(self, node: str, *, force: bool = False) -> None:
        self.command(partial(nodes.remove, name=node, force=force))

    def exec(
        self,
        selector: str,
        *command: str,
        batch: int | None = None,
        timeout: float | None = None,
        act: Act | None = None,
    ) -> str:
        """Request an ad-hoc command that does `act` on each node. Returns its id, for `answers`."""
        id = self.rig.sources.new_id()
        self.rig.conduct.exec_acts[id] = act or Act()
        self.command(lambda state: execs.request(state, id, selector, command, batch, timeout))
        return id

    def answers(self, id: str) -> dict[str, e.ExecClosed]:
        """Wait until each node of an ad-hoc command has its answer."""
        self.until(lambda: id not in self.rig.state.execs)
        return {each.node: each for each in self.events if isinstance(each, e.ExecClosed) and each.exec == id}

    # Faults

    def power_off(self, *places: str) -> None:
        """They stay off until `power_on`."""
        self.rig.kept_off.update(places)
        for place in places:
            self.rig.cut(place)

    def power_on(self, *places: str) -> None:
        self.rig.kept_off -= set(places) - self.rig.absent
        for place in places:
            self.rig.start(place)

    def kill_agent(self, node: str) -> None:
        """Its scripts and services go on. It stays dead until `power_on`."""
        self.rig.kept_off.add(node)
        self.rig.kill_agent(node)

    def partition(self, *places: str) -> None:
        self.rig.broker.cut_off.update(places)

    def heal(self) -> None:
        """End every partition, and switch everything on."""
        self.rig.broker.cut_off.clear()
        self.power_on(CONTROLLER, BROKER, *self.rig.boxes)

    def reimage(self, node: str) -> None:
        self.rig.install(node)

    def change_facts(self, node: str, **facts: Any) -> None:
        box = self.rig.boxes[node]
        box.facts = replace(box.facts, **facts)

    def damage_journal(self, node: str) -> None:
        self.rig.kill_agent(node)
        self.rig.boxes[node].journal.spoil("it is not a database")
        self.rig.start(node)

    def drift(self, stack: str, step: str, node: str) -> None:
        """Make the step's check fail there, and edit its files, until it runs again."""
        self.rig.conduct.spoil(self.rig.boxes[node], stack, step)

    def behave(
        self,
        step: str,
        act: Act,
        *,
        node: str | None = None,
        stack: str | None = None,
        env: Mapping[str, str] | None = None,
        undo: bool = False,
        times: float = inf,
    ) -> None:
        """Say what the actions do in the step's next `times` attempts that match. The latest rule wins."""

        def rule(issued: e.AttemptIssued, work: Work) -> Act | None:
            nonlocal times
            named = issued.step == step and node in (None, issued.node) and stack in (None, issued.stack)
            undoes = issued.purpose in ("undo", "release")
            if not (named and undoes == undo and times > 0 and (env or {}).items() <= work.env.items()):
                return None
            times -= 1
            return act

        self.rig.conduct.rules.append(rule)

    def fail(self, step: str, **which: Any) -> None:
        """Its scripts, handlers, files and services fail. `which` is as for `behave`."""
        self.behave(step, Act(code=1), **which)

    def hang(self, step: str, **which: Any) -> None:
        """Its scripts and handlers never end."""
        self.behave(step, Act(seconds=inf), **which)

    def mend(self) -> None:
        """Drop every rule, so that new attempts succeed."""
        self.rig.conduct.rules.clear()

    # Letting time pass

    def run(self, seconds: float) -> None:
        """The operator does nothing meanwhile."""
        self.rig.run(seconds)

    def set_clock(self, time: float) -> None:
        """Set every machine's wall clock, in seconds since the epoch. No timer runs out because of that."""
        self.rig.set_clock(time)

    def until(self, condition: Callable[[], object], seconds: float = 600.0) -> None:
        """Stop at the first instant at which `condition()` holds."""
        for _ in range(max(1, int(seconds))):
            if self.rig.run(min(seconds, 1.0), condition):
                return
            self.operator.attend()
        raise AssertionError(f"the condition did not hold within {seconds:g} simulated seconds")

    def wait(self, stack: str, *states: str) -> StackStatus:
        """Wait until the stack pauses for breath in one of `states`, by default in any final state."""
        wanted = states or FINAL
        if not self.operator.work_until(lambda: self.rig.survey.stacks[stack].state in wanted):
            status = self.status(stack)
            raise AssertionError(
                f"stack {stack} stays {status.state} ({status.reason}), not {' or '.join(wanted)}"
            )
        return self.status(stack)

    def settle(self, silence: float = SILENCE_SECONDS) -> Mapping[str, str]:
        """Wait until nothing more will happen, and return the state of each stack."""
        return self.operator.settle(silence)

    # Looking

    @property
    def now(self) -> float:
        return self.rig.loop.now

    @property
    def clock(self) -> float:
        """The wall clock, which windows go by."""
        return self.rig.sources.now()

    @property
    def events(self) -> list[e.Event]:
        return list(self.rig.log.events)

    def status(self, stack: str) -> StackStatus:
        return stack_status(self.rig.state, self.rig.survey.stacks[stack])

    def task(self, stack: str, step: str, node: str) -> TaskStatus | None:
        return next(
            (each for each in self.status(stack).tasks if (each.step, each.node) == (step, node)), None
        )

    def node(self, name: str) -> NodeStatus:
        return node_status(self.rig.state, name, {})

    def runs(self, stack: str, step: str, node: str | None = None) -> int:
        """How many attempts of the step have begun to act, on one node or on all. A resumed one counts once."""
        return sum(self.rig.conduct.runs[stack, step, name] for name in ([node] if node else self.rig.boxes))

    def services(self, node: str) -> dict[str, dict[str, str]]:
        """The services that are running there, each with its environment."""
        daemons = box.daemons if (box := self.rig.boxes.get(node)) else {}
        return {name: daemon.context.env for name, daemon in daemons.items()}

    def cluster(self, group: str) -> SimCluster:
        """The modelled cluster, with `voters()`, `seats` and `has_majority()`."""
        return self.rig.conduct.clusters[group]
