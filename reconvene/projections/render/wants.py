"""Renders a step for each of its slots. A template is rendered again only when an input it names changes."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from reconvene.domain.errors import InputError, Where
from reconvene.domain.events import ONCE
from reconvene.domain.limits import SHARING_NODES, STEP_SECRETS_BYTES
from reconvene.domain.reasons import Reason, reason
from reconvene.domain.spec import File, Step
from reconvene.domain.values import digest
from reconvene.domain.work import SECRET_MARK
from reconvene.projections.render.ansible.scope import Hosts
from reconvene.projections.render.facts import (
    NodeWithFacts,
    NotKnownYetError,
    fact,
    facts_of_members,
    is_own_fact,
)
from reconvene.projections.render.outputs import Outputs
from reconvene.projections.render.program import CompiledStep, Program, fill_step
from reconvene.projections.render.roster import Roster, view
from reconvene.projections.render.sandbox import Secret
from reconvene.projections.render.sharing import Sharing
from reconvene.projections.render.splicing import Splicer
from reconvene.projections.render.templates import Mode, Names, Path
from reconvene.projections.render.want import Want, want_of
from reconvene.projections.state import NO_TASK, State

FALSE_WORDS = ("", "false", "no", "off", "0")


class Wants:
    """A step's wants, by slot. A reason stands for one that cannot be known yet; unwanted slots are absent."""

    def __init__(self) -> None:
        self.slots: dict[str, Want | Reason] = {}
        self.error: InputError | None = None
        """The first failure to render that no later output or arrival could mend."""
        self.moving = False
        """A `once` step is wanted, but its service is on a node that has left the group, and is undone first."""
        self.changed_at = 0
        """When a slot last changed in place."""
        self.by_inputs: dict[tuple[str, ...], Want | Reason | None] = {}

    @cached_property
    def overall(self) -> str | None:
        """What a watcher elsewhere sees of the step: one digest of its distinct fingerprints."""
        known = {want.fingerprint if isinstance(want, Want) else "" for want in self.slots.values()}
        return None if "" in known else digest(sorted(known), 16)


def is_fixed(program: Program, step: CompiledStep) -> bool:
    """Whether the step's wants depend on nothing but the revision and the roster."""
    return not (step.paths or step.ansible or step.spec.once or step.spec.watch or program.quorums)


def stamp(state: State, program: Program, step: CompiledStep, earlier: Mapping[str, Wants]) -> list[object]:
    """Everything that the step's wants depend on, cheap to compare, but for what `refresh` follows."""
    parts: list[object] = [program, state.roster_at]
    stack = state.stacks[program.revision.stack]
    if step.spec.once:
        parts.append(stack.tasks_at.get(step.name))
    if step.ansible:
        parts += [
            state.facts_at,
            dict(state.secrets),
            [each.current.revision for each in state.stacks.values()],
        ]
    if step.paths or step.spec.watch or program.quorums:
        parts += [
            stack.outputs_at.get(name)
            for name in step.reads_steps
            if name in step.gathers or program.steps[name].spec.once
        ]
        parts += [earlier[name] for name in step.spec.watch]
        parts += [state.secrets.get(path[1]) for path in step.paths if path[0] == "secrets"]
        parts.append(step.reads_groups and state.available_at)
        parts.append(step.gathers_facts and state.facts_at)
        parts.append(program.quorum_of(step) and stack.tasks_at.get(step.name))
    return parts


class Renderer:
    def __init__(
        self, state: State, roster: Roster, program: Program, step: CompiledStep, earlier: Mapping[str, Wants]
    ) -> None:
        self._state, self._roster, self._program, self._step = state, roster, program, step
        self._stack = program.revision.stack
        self._tasks = state.stacks[self._stack].tasks
        self._watched = {name: earlier[name] for name in step.spec.watch}
        self._quorum = program.quorum_of(step)
        self._names: dict[str, Any] = {
            "vars": program.revision.vars,
            "groups": {},
            "secrets": {},
            "steps": {},
        }
        self._secrets: dict[str, int] = {}
        self._unknown: dict[Path, Reason] = {}
        self._digests: dict[Path, str] = {}
        self._texts: dict[tuple[object, ...], Any] = {}
        self._local = [path for path in step.paths if self._is_local(path)]
        for path in step.paths:
            if path not in self._local:
                self._digests[path] = self._share(path)
        self._shared = tuple(self._digests.values())
        self._watches_all = False
        self._hosts = Hosts(state, roster, program.revision.vars)
        self._ansible_inputs: dict[Where, dict[Path, str]] = {}
        self._node: str | None = None
        self._shares = len(roster.members(*step.spec.groups)) >= SHARING_NODES
        self._sharing, self._splicer = Sharing(), Splicer(state.values)

    def wants(self, before: Wants | None) -> Wants:
        """`before` must come from the same revision."""
        wants = Wants()
        step = self._step.spec
        members = self._roster.members(*step.groups)
        host = self._tasks.get(self._step.name, {}).get(ONCE, NO_TASK).host if step.once else None
        if host in self._state.nodes and host not in members:
            wants.moving = bool(members)
            return wants
        slots = members if not step.once else [ONCE] if members or self._tasks.get(self._step.name) else []
        if not (self._local or self._watched or self._quorum or self._step.ansible):
            if slots and (want := self._memoised(wants, before, self._shared, slots[0])):
                wants.slots = dict.fromkeys(slots, want)
            return wants
        for slot in slots:
            if want := self._want(wants, before, slot):
                wants.slots[slot] = want
        if self._quorum:
            self._keep_leavers(wants, self._quorum)
        return wants

    def refresh(self, wants: Wants, nodes: Iterable[str]) -> set[str] | None:
        """Follow new outputs and facts on these nodes. Returns the slots that changed, or `None` if others may have."""
        if self._quorum or self._step.spec.once or self._watches_all:
            return None
        changed = set()
        for node in nodes:
            if self._roster.is_member(node, self._step.spec.groups):
                want = self._want(wants, None, node)
                if want != wants.slots.pop(node, None):
                    changed.add(node)
                if want:
                    wants.slots[node] = want
        if changed:
            wants.changed_at = self._state.position
            wants.__dict__.pop("overall", None)
        return changed

    def _want(self, wants: Wants, before: Wants | None, slot: str) -> Want | Reason | None:
        if (standing := self._standing(slot)) is not True:
            return standing or None
        if isinstance(local := self._localise(slot), Reason):
            return local
        self._node = None if slot == ONCE else slot
        for where, file in self._step.ansible.items():
            self._ansible_inputs[where] = inputs = file.inputs(self._hosts, self._node)
            local += inputs.values()
        return self._memoised(wants, before, (*self._shared, *local), slot)

    def _memoised(
        self, wants: Wants, before: Wants | None, key: tuple[str, ...], slot: str
    ) -> Want | Reason | None:
        if key not in wants.by_inputs:
            known = before is not None and key in before.by_inputs
            wants.by_inputs[key] = before.by_inputs[key] if before and known else self._render(wants, slot)
        return wants.by_inputs[key]

    def _is_local(self, path: Path) -> bool:
        if path[0] == "steps":
            return path[2] == "outputs" and not self._program.steps[path[1]].spec.once
        return path[0] in ("node", "quorum")

    def _share(self, path: Path) -> str:
        """Put an input that is the same for every node among the names, and return its digest."""
        match path:
            case ("groups", group, which):
                listed, known = self._roster.listing(self._state, group, which)
                self._names["groups"].setdefault(group, {})[which] = listed
                return known
            case ("groups", group, which, "facts", *_):
                lists = self._names["groups"][group]
                members = [each["name"] for each in lists[which]]
                found = facts_of_members(self._state, members, path)
                if not isinstance(found, Reason):
                    lists[which] = [NodeWithFacts(self._state, name) for name in members]
                return self._note_fact(path, found)
            case ("secrets", name):
                self._names["secrets"][name] = Secret(name)
                self._secrets[name] = self._state.secrets.get(name, (0, ""))[0]
                return str(self._secrets[name])
            case ("steps", name, "by_node"):
                source = self._program.steps[name].spec
                tasks = self._tasks.get(name, {})
                slots = [ONCE] if source.once else self._roster.members(*source.groups)
                done = [task for slot in slots if (task := tasks.get(slot, NO_TASK)).ever_done]
                by_node = {
                    task.last.node: Outputs(task.outputs, source.secret_outputs) for task in done if task.last
                }
                self._names["steps"].setdefault(name, {})["by_node"] = by_node
            case ("steps", name, *_):
                self._put_outputs(name, ONCE)
        return digest(self._look_up(path), 16)

    def _note_fact(self, path: Path, found: object) -> str:
        """Remember why the fact is not known, if it is not, and return its digest."""
        self._unknown.pop(path, None)
        if isinstance(found, Reason):
            self._unknown[path] = found
        return digest(found, 16)

    def _put_outputs(self, step: str, slot: str) -> None:
        task = self._tasks.get(step, {}).get(slot, NO_TASK)
        named = [path[3] for path in self._step.paths if path[:3] == ("steps", step, "outputs") and path[3:]]
        self._names["steps"].setdefault(step, {})["outputs"] = Outputs(
            task.outputs if task.ever_done else {}, self._program.steps[step].spec.secret_outputs, named
        )

    def _secrets_read(self) -> dict[str, int]:
        """The version of each. A secret output's name changes with its value, so it needs none."""
        outputs = [each["outputs"] for each in self._names["steps"].values() if "outputs" in each]
        return self._secrets | {name: 0 for each in outputs for name in each.secrets.values()}

    def _look_up(self, path: Path) -> list[Any]:
        """The input's value in a list, which is empty if there is none."""
        value: Any = self._names
        for key in path:
            if isinstance(value, Outputs) and key in value.secrets:
                return [value.secrets[key]]
            if not isinstance(value, dict) or key not in value:
                return []
            value = value[key]
        return [value]

    def _localise(self, slot: str) -> list[str] | Reason:
        """Put the slot's own inputs among the names, and return their digests."""
        if self._local:
            state, reads = self._state, self._step.reads_facts
            self._names["node"] = NodeWithFacts(state, slot) if reads else view(state.nodes[slot])
        for path in self._local:
            if is_own_fact(path):
                self._digests[path] = self._note_fact(path, fact(self._state, slot, path))
                continue
            if path[0] == "steps":
                self._put_outputs(path[1], slot)
            self._digests[path] = digest(self._look_up(path), 16)
        for name, watched in self._watched.items():
            own = watched.slots.get(slot)
            self._watches_all |= own is None
            seen = watched.overall if own is None else own.fingerprint if isinstance(own, Want) else None
            if seen is None:
                return self._step.waits_for[name]
            self._digests["watch", name] = seen
        return [self._digests[path] for path in (*self._local, *(("watch", name) for name in self._watched))]

    def _standing(self, node: str) -> Reason | bool | None:
        """True if the node's place in the quorum group lets the step be rendered, else what stands instead."""
        if not (group := self._quorum):
            return True
        cluster = self._state.clusters.get(group)
        admission = cluster.admissions.get(node) if cluster else None
        if admission and admission.phase != "joining":
            if not self._program.is_seated(self._state, group, admission):
                return self._waiting("leaving", group)
            self._names["quorum"] = {"initial_cluster": admission.initial_cluster, "state": admission.state}
            return True
        owes_undo = cluster and node in cluster.left and node in self._tasks.get(self._step.name, ())
        if owes_undo and self._program.quorums[group].step == self._step.name:
            return None
        return self._waiting("admission", group)

    def _keep_leavers(self, wants: Wants, group: str) -> None:
        """A member is not undone until it has left."""
        cluster = self._state.clusters.get(group)
        members = self._roster.members(group)
        for node in cluster.admissions if cluster else ():
            if node in self._tasks.get(self._step.name, ()) and node not in members:
                wants.slots[node] = self._waiting("leaving", group)

    def _waiting(self, kind: str, group: str) -> Reason:
        return reason(kind, (self._stack, f"quorum:{group}", ONCE), group=group)

    def _render(self, wants: Wants, slot: str) -> Want | Reason | None:
        step = self._step.spec
        try:
            if step.when is not None:
                if missing := self._missing(self._step.templates["when",].paths):
                    return missing
                if not _holds(self._fill(step.when, "expression", ("when",))):
                    return None
            if missing := self._missing(self._step.paths):
                return missing
            key = step.key and self._fill(step.key, "expression", ("key",))
            inputs = {".".join(path): known for path, known in self._digests.items()}
            for read in self._ansible_inputs.values():
                inputs |= {
                    ".".join(path): known
                    for path, known in read.items()
                    if path[:2] != ("node", "vars") or known
                }
            watched = [self._digests["watch", name] for name in self._watched]
            inputs["definition"] = self._step.definition
            filled = fill_step(step, self._fill)
            secrets = self._secrets_in(filled)
            if sum(len(self._state.secrets[name][1]) for name in secrets) > STEP_SECRETS_BYTES:
                raise InputError(f"its secrets are larger than {STEP_SECRETS_BYTES:,} bytes")
            want = want_of(filled, secrets, watched, key, inputs, self._splicer.packed)
            if step.replace_on is None:
                return want
            value = self._fill(step.replace_on, "expression", ("replace_on",))
            return replace(want, identity=digest(value, 16))
        except NotKnownYetError as error:
            return error.why
        except InputError as error:
            cause = (
                f"on {slot}: {error.cause}"
                if self._local or (self._step.ansible and self._node)
                else error.cause
            )
            may_mend = self._step.reads_steps or self._step.reads_facts or self._hosts.gave_facts
            if not (may_mend or any(path[-1] == "available" for path in self._step.paths)):
                wants.error = wants.error or InputError(cause, where=("steps", self._step.name, *error.where))
            return reason("unrenderable", error=InputError(error.cause, where=error.where))

    def _secrets_in(self, filled: Step) -> Mapping[str, int]:
        """Of those that Ansible templates may print on some node, a node is sent only the ones in its own text."""
        read = self._secrets_read()
        if not self._step.ansible:
            return read
        used = {
            path[1] for each in self._step.templates.values() for path in each.paths if path[0] == "secrets"
        }
        texts = (action.content or "" for action in filled.do if isinstance(action, File))
        used.update(name for text in texts for name in text.split(SECRET_MARK)[1::2])
        used.update(read.keys() - self._secrets.keys())
        return {name: read.get(name, self._hosts.secret_version(name)) for name in sorted(used)}

    def _missing(self, paths: list[Path]) -> Reason | None:
        for path in paths:
            if path in self._unknown:
                return self._unknown[path]
            if path[0] == "secrets" and not self._secrets[path[1]]:
                return reason("secret", name=path[1])
            needed = path[0] == "steps" and len(path) == 4 and not self._look_up(path)
            if needed and any(
                path in each.paths and path not in each.optional for each in self._step.templates.values()
            ):
                return reason("output", (self._stack, path[1], None), name=path[3], other=path[1])
        return None

    def _fill(self, source: str, mode: Mode, where: Where) -> Any:
        if where in self._step.ansible:
            key, render = (where, *self._ansible_inputs[where].values()), self._ansible_text
        elif template := self._step.templates.get(where):
            key, render = (where, *[self._digests[path] for path in template.paths]), self._text
        else:
            return source
        if key not in self._texts:
            try:
                self._texts[key] = render(where)
            except InputError as error:
                raise InputError(error.cause, where=where) from None
        return self._texts[key]

    def _text(self, where: Where) -> Any:
        template = self._step.templates[where]
        if self._shares and self._node and _may_be_long(where) and template.parts:
            pieces = self._sharing.pieces(template.parts, self._node, Names(self._names, self._digests))
            if pieces is not None:
                return self._splicer.text(pieces)
        return template.render(self._names)

    def _ansible_text(self, where: Where) -> str:
        file = self._step.ansible[where]
        if self._shares and self._node and ("groups",) in self._ansible_inputs[where]:
            pieces = file.pieces(self._hosts, self._node, self._sharing)
            if pieces is not None:
                return self._splicer.text(pieces)
        return file.render(self._hosts, self._node)


def render_all(state: State, roster: Roster, program: Program) -> dict[str, Wants]:
    wants: dict[str, Wants] = {}
    for name, step in program.steps.items():
        wants[name] = Renderer(state, roster, program, step, wants).wants(None)
    return wants


def _may_be_long(where: Where) -> bool:
    """Whether the text is only passed on to the node, and so need never be put together here."""
    return where[0] == "env" or where[3:4] in (("content",), ("command",), ("with",))


def _holds(condition: object) -> bool:
    """Variables and outputs are often text, so the usual spellings of no are false too."""
    return condition.strip().lower() not in FALSE_WORDS if isinstance(condition, str) else bool(condition)
