"""A revision made ready for use: its text unpacked, its templates compiled, its steps in order."""

from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec.structs import asdict, replace

from reconvene.domain.errors import InputError, Where, unknown
from reconvene.domain.events import RevisionApplied
from reconvene.domain.quorum import Admission, Endpoint
from reconvene.domain.reasons import reason
from reconvene.domain.spec import Action, Call, File, Quorum, Reboot, Rollout, Service, Step, Tree
from reconvene.domain.values import digest, unpack
from reconvene.projections.render.ansible.inputs import AnsibleFile
from reconvene.projections.render.facts import is_member_fact, is_own_fact
from reconvene.projections.render.roster import view
from reconvene.projections.render.templates import Mode, Path, Template, compile_template, is_template
from reconvene.projections.state import ALL, NodeRecord, State

Fill = Callable[[str, Mode, Where], Any]


def fill_step(step: Step, fill: Fill) -> Step:
    """The step with `fill` applied to each text that may hold expressions, `when`, `key` and `replace_on` aside."""
    return replace(
        step,
        do=tuple(_fill_action(action, fill, ("do", index)) for index, action in enumerate(step.do)),
        env={name: fill(value, "text", ("env", name)) for name, value in step.env.items()},
        user=step.user and fill(step.user, "text", ("user",)),
        owns=tuple(fill(name, "text", ("owns", index)) for index, name in enumerate(step.owns)),
        touches=tuple(fill(name, "text", ("touches", index)) for index, name in enumerate(step.touches)),
        check=fill_call(step.check, fill, ("check",)) if isinstance(step.check, Call) else step.check,
        undo=fill_call(step.undo, fill, ("undo",)) if isinstance(step.undo, Call) else step.undo,
    )


def fill_call(call: Call, fill: Fill, where: Where) -> Call:
    def nested(value: Any, at: Where) -> Any:
        if isinstance(value, dict):
            return {key: nested(each, (*at, key)) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [nested(each, (*at, index)) for index, each in enumerate(value)]
        return fill(value, "value", at) if isinstance(value, str) else value

    return replace(call, arguments=nested(call.arguments, (*where, "call", "with")))


def _fill_action(action: Action, fill: Fill, where: Where) -> Action:
    def fields(value: Any, at: Where, *names: str) -> Any:
        filled = {
            name: fill(text, "content" if name == "content" else "text", (*at, name))
            for name in names
            if (text := getattr(value, name)) is not None
        }
        return replace(value, **filled)

    match action:
        case File():
            action = fields(action, (*where, "file"), "path", "content", "url", "sha256", "owner")
        case Tree():
            action = fields(action, (*where, "tree"), "path", "url", "sha256")
        case Service(command=command, ready=ready):
            at = (*where, "service")
            if isinstance(command, tuple):
                command = tuple(
                    fill(word, "text", (*at, "command", index)) for index, word in enumerate(command)
                )
            ready = ready and fields(ready, (*at, "ready"), "tcp", "http")
            action = replace(fields(action, at, "name", "unit"), command=command, ready=ready)
        case Call():
            action = fill_call(action, fill, where)
    return action


class CompiledStep:
    """One step, and all that follows from its definition alone."""

    def __init__(self, name: str, step: Step, revision: RevisionApplied) -> None:
        self.name = name
        self.spec = step
        self.templates: dict[Where, Template] = {}
        self.ansible = dict(_ansible_files(name, step, revision))
        fill_step(step, self._compile)
        for key, source in (("when", step.when), ("key", step.key), ("replace_on", step.replace_on)):
            if source is not None:
                self._compile(source, "expression", (key,))
        self.around_templates = {
            key: located(source, "text", ("steps", name, "around", "env", key))
            for key, source in (step.around.env if step.around else {}).items()
            if is_template(source, "text")
        }
        """Kept apart from the others, since nothing that they read makes the step run again."""
        read = {path for each in self.around_templates.values() for path in each.paths}
        self.around_secrets = sorted(path[1] for path in read if path[0] == "secrets")
        self.paths: list[Path] = sorted(
            {path for each in self.templates.values() for path in each.paths}.union(
                *(each.paths for each in self.ansible.values())
            )
        )
        self.reads_steps = self._second("steps")
        self.reads_groups = self._second("groups")
        self.gathers_facts = any(map(is_member_fact, self.paths))
        self.reads_facts = self.gathers_facts or any(map(is_own_fact, self.paths))
        self.reads_quorum = any(path[0] == "quorum" for path in self.paths)
        self.after = tuple(dict.fromkeys((*step.after, *step.watch, *self.reads_steps)))
        self.waits_for = {
            other: reason("after", (revision.stack, other, None), other=other) for other in self.after
        }
        self.ancestors: set[str] = set()
        self.definition = digest(
            [step.do, step.env, step.user, step.outputs, step.key, step.when, *step.secret_outputs], 16
        )
        self.basis = ""
        """Changes with each revision that changes what the step does."""
        self.lineage = ""
        """Changes with the basis of the step, or of any that it is after."""
        self.gathers = {path[1] for path in self.paths if path[0] == "steps" and path[2:3] == ("by_node",)}
        """The steps whose outputs it reads from every node."""
        self.services = tuple(action.name for action in step.do if isinstance(action, Service))
        """Their names as written."""
        self.reboots = any(isinstance(action, Reboot) for action in step.do)
        self.disruptive = self.reboots or bool(self.services)
        self.owning = bool(step.owns) or any(isinstance(action, Service | File | Tree) for action in step.do)
        given = {key: value for key, value in asdict(step.rollout).items() if value is not None}
        rollout: Rollout = replace(revision.rollout, **given)
        if step.once:
            rollout = replace(rollout, canary=None, tolerate=0, by=None, offline="wait")
        self.rollout = replace(
            rollout, batch=rollout.batch or (1 if self.disruptive or step.around else "100%")
        )
        self.named_canaries = rollout.canary if isinstance(rollout.canary, tuple) else ()

    def vars_beyond_basis(self, inputs: Mapping[str, str]) -> list[str]:
        """The stack's variables among a task's inputs that only the `{{ }}` of a node's variable names."""
        if not self.ansible:
            return []
        names = (name.removeprefix("vars.") for name in inputs if name.startswith("vars."))
        return [name for name in names if ("vars", name) not in self.paths]

    def _compile(self, source: str, mode: Mode, where: Where) -> str:
        if where not in self.ansible and is_template(source, mode):
            self.templates[where] = located(source, mode, ("steps", self.name, *where))
        return source

    def _second(self, root: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(path[1] for path in self.paths if path[0] == root and len(path) > 1))


class Program:
    """Raises `InputError` for a bad expression, an unknown step or a cycle."""

    def __init__(self, packed: RevisionApplied, values: Mapping[str, str]) -> None:
        self.revision = revision = unpack(packed, values)
        steps = {name: CompiledStep(name, step, revision) for name, step in revision.steps.items()}
        self.steps = {name: steps[name] for name in _order(steps)}
        for each in self.steps.values():
            each.ancestors = {name for parent in each.after for name in (parent, *steps[parent].ancestors)}
            read = [
                revision.vars.get(path[1]) if path[1:] else revision.vars
                for path in each.paths
                if path[0] == "vars"
            ]
            sources = [steps[name].basis for name in (*each.spec.watch, *each.reads_steps)]
            each.basis = digest([each.definition, each.spec.group, read, sources], 16)
            each.lineage = digest([each.basis, [steps[name].lineage for name in each.after]], 16)
        self.reads_groups = tuple(
            dict.fromkeys(group for each in steps.values() for group in each.reads_groups)
        )
        self.quorums: dict[str, Quorum] = {
            group: settings.quorum for group, settings in revision.groups.items() if settings.quorum
        }
        for group, quorum in self.quorums.items():
            if quorum.step in steps and steps[quorum.step].spec.replace_on is not None:
                cause = f"a member of quorum group {group} cannot be undone while it votes"
                raise InputError(cause, where=("steps", quorum.step, "replace_on"))

    def quorum_of(self, step: CompiledStep) -> str | None:
        """The quorum group whose admission the step's tasks need."""
        for group, quorum in self.quorums.items():
            if quorum.step == step.name or (step.reads_quorum and group in step.spec.groups):
                return group
        return None

    def is_inside(self, step: CompiledStep, group: str) -> bool:
        """Whether the step is part of making a member of `group`, and so cannot wait for it to settle."""
        if not (quorum := self.quorums.get(group)):
            return False
        on_members = step.spec.groups == (group,) and not step.spec.once
        return on_members or step.name in (quorum.step, *self.steps[quorum.step].ancestors)

    def endpoint(self, group: str, node: NodeRecord) -> Endpoint:
        """Where the node's member of a quorum group listens. Raises `InputError`."""
        urls = []
        for key in ("peer_url", "client_url"):
            source, where = getattr(self.quorums[group], key), ("groups", group, "quorum", key)
            try:
                urls.append(
                    compile_template(source, "text").render({"vars": self.revision.vars, "node": view(node)})
                )
            except InputError as error:
                raise InputError(f"on {node.name}: {error.cause}", where=where) from None
        return Endpoint(node.name, *urls)

    def is_seated(self, state: State, group: str, admission: Admission) -> bool:
        """Whether an admission is still a wanted member's: the same incarnation, at the same address."""
        node = state.nodes.get(admission.endpoint.node)
        if node is None or node.state == "leaving" or group not in (*node.groups, ALL):
            return False
        if state.presence[node.name].incarnation != admission.incarnation:
            return False
        try:
            return self.endpoint(group, node).peer_url == admission.endpoint.peer_url
        except InputError:
            return True  # A missing variable is no ground for throwing a member out.


def _ansible_files(name: str, step: Step, revision: RevisionApplied) -> Iterator[tuple[Where, AnsibleFile]]:
    for index, action in enumerate(step.do):
        if isinstance(action, File) and action.syntax:
            where = ("do", index, "file", "content")
            try:
                yield where, AnsibleFile(action, revision.vars)
            except InputError as error:
                raise InputError(error.cause, where=("steps", name, *where)) from None


def located(source: str, mode: Mode, where: Where) -> Template:
    try:
        return compile_template(source, mode)
    except InputError as error:
        raise InputError(error.cause, where=where) from None


def _order(steps: Mapping[str, CompiledStep]) -> Iterator[str]:
    for step in steps.values():
        for parent in step.after:
            if parent not in steps:
                raise unknown("step", parent, steps, where=("steps", step.name, *_mention(step, parent)))
    try:
        yield from TopologicalSorter({name: step.after for name, step in steps.items()}).static_order()
    except CycleError as error:
        cycle = list(reversed(error.args[1]))
        where = ("steps", cycle[0], *_mention(steps[cycle[0]], cycle[1]))
        raise InputError(f"these steps form a cycle: {' after '.join(cycle)}", where=where) from None


def _mention(step: CompiledStep, parent: str) -> Where:
    for key, names in (("after", step.spec.after), ("watch", step.spec.watch)):
        if parent in names:
            return (key, names.index(parent))
    return next(
        at for at, each in step.templates.items() if any(p[:2] == ("steps", parent) for p in each.paths)
    )
