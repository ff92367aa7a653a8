"""What a restless operator does to a fleet in a chaos run, and how they put it right afterwards."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from reconvene.domain.errors import InputError, RejectedError
from reconvene.domain.spec import Node, Run, Service, Stack, Step
from reconvene.projections.verdicts import reason_of
from reconvene.reconciler.commands import nodes
from reconvene.replay.properties import Watcher
from reconvene.replay.scenario import Simulation
from reconvene.replay.upgrades import Upgrade

EXTRA_NODES = 3
_START_AFRESH = ("leftover", "stranded")
"""Reasons whose remedy is to delete a cluster that never was, or is no more, and to apply again."""


def neighbour_of(stack: Stack) -> Stack:
    """A second stack on the same nodes, with a service of its own and a step that touches the first one's."""
    services = [
        f"service:{action.name}"
        for step in stack.steps.values()
        for action in step.do
        if isinstance(action, Service) and step.repeatable and "${{" not in action.name
    ]
    env = {"ROUND": "${{ vars.round }}"}
    name = f"beside-{stack.name}"[:60]
    steps = {
        "patch": Step(group="all", do=(Run("patch"),), env=env, touches=tuple(services[:1])),
        "monitor": Step(group="all", do=(Service(name, ("monitor",)),), env=env, undo="forget"),
    }
    return Stack(name, steps, vars={"round": 0})


class Steering:
    """An operator who lets the files be, and only holds the upgrade up."""

    def __init__(self, sim: Simulation, upgrade: Upgrade) -> None:
        self._sim, self._upgrade = sim, upgrade
        steers = (sim.cancel, sim.pause, sim.resume, sim.retry)
        self.moves: list[Callable[[], object]] = [partial(steer, upgrade.stack.name) for steer in steers]
        self.favourite = self.moves[2]

    def begin(self) -> None:
        self._upgrade.apply(self._sim)

    def repair(self) -> None:
        upgrade = self._upgrade
        self._sim.resume(upgrade.stack.name)
        if upgrade.fail is None:
            self._sim.apply(upgrade.stack, prune=upgrade.prune, allow_outage=upgrade.allow_outage)


class Commands:
    def __init__(self, sim: Simulation, stack: Stack) -> None:
        self._sim, self._rig, self._chance = sim, sim.rig, sim.rig.fate.random
        self._originals = [stack, neighbour_of(stack)][: self._chance.randint(1, 2)]
        self._stacks = {each.name: each for each in self._originals}
        self.moves: list[Callable[[], object]] = [
            self.revise,
            self._reshape,
            self._recast,
            self._change_nodes,
            self._change_nodes,
            lambda: sim.cancel(self._stack().name, force=self._chance.random() < 0.5),
            lambda: sim.pause(self._stack().name),
            lambda: sim.resume(self._stack().name),
            lambda: sim.retry(self._stack().name),
            lambda: sim.rollback(self._stack().name),
            lambda: sim.delete(self._stack().name),
            lambda: self._chance.choice((sim.lock, sim.unlock))(self._node()),
            lambda: sim.remove_node(self._node(), force=self._chance.random() < 0.3),
            lambda: sim.command(partial(nodes.rotate, names=[self._node()])),
            self._change_secret,
            self._rerun,
            self._resolve,
            self._signal,
        ]
        self.favourite: Callable[[], object] = self.revise

    def begin(self) -> None:
        for stack in self._originals:
            self._sim.apply(stack)
        self._sim.watcher = Watcher(self._rig)
        if self._chance.random() < 0.5:
            self._sim.settle(0)

    def repair(self) -> None:
        """Go back to the original stacks, and lift whatever holds them."""
        sim = self._sim
        for node, record in list(self._rig.state.nodes.items()):
            if record.state == "locked":
                sim.unlock(node)
        for stack in self._originals:
            verdicts = (each.verdict for each in self._rig.survey.stacks[stack.name].quorums)
            if any(each and (why := reason_of(each)) and why.kind in _START_AFRESH for each in verdicts):
                sim.delete(stack.name)
                sim.settle(0)
            with suppress(InputError):
                sim.apply(stack, prune=True, allow_outage=True)
            sim.resume(stack.name)

    def revise(self) -> None:
        stack, chance = self._stack(), self._chance
        name = chance.choice([*stack.vars] or [""])
        if isinstance(value := stack.vars.get(name), int):
            changed = not value if isinstance(value, bool) else value ^ chance.randint(1, 3)
            stack = replace(stack, vars={**stack.vars, name: changed})
        elif stack.steps:
            name, step = chance.choice([*stack.steps.items()])
            step = replace(step, env={**step.env, "CHAOS": str(chance.randrange(3))})
            stack = replace(stack, steps={**stack.steps, name: step})
        self._apply(stack)

    def _reshape(self) -> None:
        """Take a step away, or bring the others back."""
        original = self._chance.choice(self._originals)
        gone = self._chance.choice([*original.steps, ""])
        steps = {
            name: replace(step, after=tuple(each for each in step.after if each != gone))
            for name, step in original.steps.items()
            if name != gone
        }
        self._apply(replace(self._stacks[original.name], steps=steps))

    def _recast(self) -> None:
        """Rename a step, or change it to or from `once`."""
        stack = self._stack()
        if not stack.steps:
            return
        old, step = self._chance.choice([*stack.steps.items()])
        if self._chance.random() < 0.3:
            self._apply(replace(stack, steps={**stack.steps, old: replace(step, once=not step.once)}))
            return
        names = {name: name for name in stack.steps} | {old: f"{old}_2"}
        steps = {
            names[name]: replace(
                each, after=tuple(names[n] for n in each.after), watch=tuple(names[n] for n in each.watch)
            )
            for name, each in stack.steps.items()
        }
        groups = {
            name: replace(group, ready_after=group.ready_after and names.get(group.ready_after))
            for name, group in stack.groups.items()
        }
        self._apply(replace(stack, steps=steps, groups=groups))

    def _change_nodes(self) -> None:
        chance, original = self._chance, self._originals[0]
        stack = self._stacks[original.name]
        listed = dict(stack.nodes)
        if not original.nodes:
            return
        name, model = chance.choice([*original.nodes.items()])
        kind = chance.choice(("add", "add", "drop", "replace", "regroup"))
        if kind in ("add", "replace"):
            number = chance.randint(1, EXTRA_NODES)
            listed[f"extra-{number}"] = _sibling(model, number)
        if kind in ("drop", "replace"):
            listed.pop(name, None)
        if kind == "regroup":
            listed[name] = replace(model, groups=chance.choice(((), model.groups)))
        self._apply(replace(stack, nodes=listed))

    def _apply(self, stack: Stack) -> None:
        self._sim.apply(stack, prune=True)
        self._stacks[stack.name] = stack

    def _change_secret(self) -> None:
        for name in list(self._rig.state.secrets)[:1]:
            self._sim.set_secret(name, f"the secret {self._chance.random()}")

    def _rerun(self) -> None:
        stack = self._stack()
        step = self._chance.choice([*stack.steps] or [""])
        self._sim.rerun(stack.name, step, self._chance.choice((None, self._node())))

    def _resolve(self) -> None:
        """Have something run again that has failed, or whose node is silent."""
        stack = self._stack().name
        for task in self._sim.status(stack).tasks:
            if task.node and task.attention and self._chance.random() < 0.5:
                with suppress(RejectedError):
                    self._sim.resolve(stack, task.step, task.node, done=False)

    def _signal(self) -> None:
        """Early, late, twice or misdirected, through the store or through some node's agent."""
        past, chance = self._rig.past, self._chance
        if waiting := [issued for issued in past.issued.values() if issued.waits][-4:]:
            issued = chance.choice(waiting)
            signal = replace(self._sim.operator.signal_for(issued), failed=chance.random() < 0.2)
            if box := self._rig.boxes.get(chance.choice(("", issued.node, issued.node, self._node()))):
                box.post(signal)
            else:
                self._sim.operator.signal(signal)

    def _stack(self) -> Stack:
        return self._chance.choice([*self._stacks.values(), self._stacks[self._originals[0].name]])

    def _node(self) -> str:
        return self._chance.choice([*self._rig.past.nodes] or [""])


def _sibling(node: Node, number: int) -> Node:
    """A node like this one. Its large numbers differ, since they may well be ports."""
    shifted = {
        name: value + 100 * number for name, value in node.vars.items() if type(value) is int and value > 999
    }
    return Node(groups=node.groups, vars={**node.vars, **shifted})
