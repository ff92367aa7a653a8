"""Refuses a change that would leave the fleet unable to converge, by surveying the state it would make."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from reconvene.domain.errors import InputError, Where, unknown
from reconvene.domain.events import ONCE, Event, RevisionApplied
from reconvene.domain.reasons import Reason
from reconvene.domain.splices import is_splice, parts_in, unheld
from reconvene.domain.views import Outage
from reconvene.projections.planner.steps import PlannedStep
from reconvene.projections.planner.survey import Cache, StackSurvey, Survey, survey
from reconvene.projections.render.around import enter_and_leave
from reconvene.projections.render.references import touch_order_error
from reconvene.projections.render.want import Want, all_owned_by, fitting_step, is_replaced, resources
from reconvene.projections.selectors import select_list
from reconvene.projections.state import ALL, State
from reconvene.reconciler.ledger import supposing
from reconvene.reconciler.plan import store_values

Undone = dict[tuple[str, str], list[str]]


class Vetted(NamedTuple):
    undone: Undone
    outages: list[Outage]
    splices: list[Event]
    """To follow the events, so that no reader of the log has to hash those texts again."""


def vet(state: State, events: list[Event], cache: Cache, applied: str | None = None) -> Vetted:
    """Refuse `events`, or say what they would undo and take down. Progress outdates only an outage."""

    def check() -> Vetted:
        check_fleet(future := supposing(state, events), surveyed := survey(future), applied)
        return Vetted(undone(future, surveyed), surveyed.outages(), _splices(future, surveyed, events))

    found = cache.remember(
        "vetting", [events, state.roster_at, [each.current.position for each in state.stacks.values()]], check
    )
    return check() if found.outages else found


def _splices(state: State, surveyed: Survey, events: list[Event]) -> list[Event]:
    """Stores the spliced texts of a new revision, but for those whose long parts are one node's alone."""
    stacks = [surveyed.stacks[each.stack] for each in events if isinstance(each, RevisionApplied)]
    values: dict[str, str] = {}
    for step in (step for stack in stacks for step in stack.steps.values()):
        wants = [each for each in step.wants.by_inputs.values() if isinstance(each, Want)]
        uses = Counter(ref for want in wants for ref in want.values)
        for want in wants:
            for ref, value in want.values.items():
                if is_splice(value) and all(uses[part] > 1 for part in parts_in(value)):
                    values |= unheld({each: want.values[each] for each in (*parts_in(value), ref)}, values)
    return store_values(state, values)


def check_fleet(state: State, surveyed: Survey, applied: str | None = None) -> None:
    """Errors in the stack being applied keep their place in its file; others name their stack."""
    for name, stack in sorted(surveyed.stacks.items(), key=lambda item: item[0] != applied):
        try:
            if name == applied:
                _check_names(state, stack)
            _check_nodes(state, surveyed, stack)
        except InputError as error:
            if name == applied:
                raise
            raise InputError(f"this would break stack {name}: {error}") from None
    _check_owners(surveyed, applied)


def _check_names(state: State, stack: StackSurvey) -> None:
    declared = {ALL, *(group for node in state.nodes.values() for group in node.groups)}
    declared.update(group for other in state.stacks.values() for group in other.current.groups)
    for step in stack.program.steps.values():
        uses: list[tuple[str, Where]] = [(group, ("group",)) for group in step.spec.groups]
        uses += [
            (path[1], at) for at, each in step.templates.items() for path in each.paths if path[0] == "groups"
        ]
        if step.spec.around and step.spec.around.group is not None:
            uses.append((step.spec.around.group, ("around", "group")))
        for group, at in uses:
            if group not in declared:
                error = unknown("group", group, declared, where=("steps", step.name, *at))
                raise InputError(
                    f"{error.cause} (a group with no nodes is declared under `groups`)", where=error.where
                )
        if step.named_canaries:
            own = () if step.spec.rollout.canary is None else ("steps", step.name)
            select_list(state, step.named_canaries, (*own, "rollout", "canary"))


def _check_nodes(state: State, surveyed: Survey, stack: StackSurvey) -> None:
    for step in stack.steps.values():
        if step.wants.error:
            raise step.wants.error
        if step.window and step.wants.slots:
            for node in surveyed.roster.members(*step.spec.groups) if step.spec.once else step.wants.slots:
                step.window.on(state.nodes[node])
        if not step.retired and step.spec.when is None and ONCE not in step.wants.slots:
            _check_inputs(state, stack, step)
        if step.spec.around and step.compiled.around_templates:
            for node in filter(None, step.wants.slots):
                enter_and_leave(step.program, step.compiled, step.spec.around, state.nodes[node])
    for group in stack.program.quorums:
        seen: dict[str, str] = {}
        for node in surveyed.roster.members(group):
            url = stack.program.endpoint(group, state.nodes[node]).peer_url
            if seen.setdefault(url, node) != node:
                raise InputError(
                    f"{seen[url]} and {node} both have {url}", where=("groups", group, "quorum", "peer_url")
                )


def _check_inputs(state: State, stack: StackSurvey, step: PlannedStep) -> None:
    """What a step needs of each node, even though it cannot be rendered until some output exists."""
    needs = [
        (path, at)
        for at, each in step.compiled.templates.items()
        for path in sorted(each.required - each.optional)
    ]
    needs += [(("node", "vars", by), ("rollout", "by"))] if (by := step.compiled.rollout.by) else []
    for path, at in needs:
        where = ("steps", step.name, *at)
        for node in step.wants.slots:
            if path[:2] == ("node", "vars") and path[2:] and path[2] not in state.nodes[node].vars:
                raise unknown(f"variable of node {node}", path[2], state.nodes[node].vars, where=where)
            if path[0] == "steps" and path[2] == "outputs":
                source = stack.steps[path[1]]
                if not (source.spec.once or source.spec.when or node in source.wants.slots):
                    raise InputError(
                        f"step {path[1]} does not run on {node}: read steps.{path[1]}.by_node", where=where
                    )


def _claims(surveyed: Survey, step: PlannedStep) -> Iterator[tuple[str, tuple[str, ...], tuple[str, ...]]]:
    """What the step would own and touch on each node. Before it can be rendered, only what is written out."""
    spec = step.spec
    owns = resources(name for name in all_owned_by(spec) if "${{" not in name)
    for node in surveyed.roster.members(*spec.groups) if step.wants.moving and spec.when is None else ():
        yield node, owns, resources(spec.touches)
    for slot, want in step.wants.slots.items():
        for node in surveyed.roster.members(*spec.groups) if slot == ONCE else (slot,):
            if isinstance(want, Want):
                yield node, want.holds, want.touches
            elif spec.when is None and want.kind != "leaving":
                yield node, owns, resources(spec.touches)


def _check_owners(surveyed: Survey, applied: str | None) -> None:
    steps = [step for stack in surveyed.stacks.values() for step in stack.steps.values()]
    owners: dict[tuple[str, str], PlannedStep] = {}
    for step in sorted(
        (step for step in steps if step.compiled.owning), key=lambda step: step.stack == applied
    ):
        for node, holds, _ in _claims(surveyed, step):
            for name in holds:
                if (first := owners.setdefault((node, name), step)) is not step:
                    cause = f"{name} on {node} would have two owners: {first.label} and {step.label}"
                    raise InputError(cause, where=("steps", step.name) if step.stack == applied else ())
    for step in (step for step in steps if step.spec.touches and step.stack == applied):
        for node, _, touches in _claims(surveyed, step):
            for name in touches:
                owner = owners.get((node, name))
                if (
                    owner
                    and owner.stack == step.stack
                    and owner.name in (step.name, *step.compiled.ancestors)
                ):
                    raise touch_order_error(step.name, owner.name, name)


def undone(state: State, surveyed: Survey) -> Undone:
    """The nodes on which each step is to be undone."""
    found: Undone = {}
    for stack in surveyed.stacks.values():
        for step in stack.steps.values():
            for slot, task in step.tasks.items():
                want = step.wants.slots.get(slot)
                leaves = isinstance(want, Reason) and want.kind == "leaving"
                if want is None or leaves or is_replaced(task, want):
                    issued = task.open.issued if task.open else task.last
                    if issued and (
                        want
                        or surveyed.is_undone(step, slot)
                        or fitting_step(step.record, step.name, issued).undo
                    ):
                        found.setdefault((stack.name, step.name), []).append(issued.node)
    return found
