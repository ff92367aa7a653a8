"""Where a stack goes back to, and whether the earlier steps still fit the fleet."""

from collections.abc import Sequence

from reconvene.projections.planner.steps import PlannedStep
from reconvene.projections.render.cache import RenderCache
from reconvene.projections.render.program import Program
from reconvene.projections.render.want import Want
from reconvene.projections.render.wants import Wants, render_all
from reconvene.projections.state import ALL, State


def rollback_target(state: State, name: str) -> int | None:
    """The last converged revision with other steps or variables."""
    record = state.stacks[name]
    return next(
        (each for each in reversed(record.good) if not record.is_alike(each, record.current.revision)), None
    )


def automatic_target(
    state: State, cache: RenderCache, name: str, failed: Sequence[PlannedStep]
) -> int | None:
    """Where `on_failure` goes back to. A rollback never sets off another, nor does what has worked before."""
    record = state.stacks[name]
    if record.current.on_failure != "rollback" or record.current.restores is not None:
        return None
    if (target := rollback_target(state, name)) is None or target == record.good[-1]:
        return target
    before = cache.program(state, name, target)
    first_tries = (step for step in failed if step.name in record.untried)
    return target if any(_has_changed(step, before) for step in first_tries) else None


def _has_changed(step: PlannedStep, before: Program) -> bool:
    if step.name not in before.steps or before.steps[step.name].basis != step.compiled.basis:
        return True
    return any(
        before.revision.vars.get(name) != step.program.revision.vars.get(name)
        for want in step.wants.slots.values()
        if isinstance(want, Want)
        for name in step.compiled.vars_beyond_basis(want.inputs)
    )


def misfit(state: State, cache: RenderCache, name: str, target: int) -> str:
    """Why going back would take away what both revisions want, as after a group was renamed."""
    record, roster = state.stacks[name], cache.roster(state)
    earlier, current = cache.program(state, name, target), cache.program(state, name)
    known = {
        ALL,
        *current.reads_groups,
        *(group for each in state.stacks.values() for group in each.current.groups),
    }
    for group in earlier.reads_groups:
        if group not in known and not roster.members(group):
            return f"revision {target} reads group {group}, which is gone"
    then, now = (render_all(state, roster, each) for each in (earlier, current))
    names = {service for step in earlier.steps.values() for service in step.services}
    then_at = record.good_at.get(target) or record.index[target + 1].position
    for node in sorted(state.services):
        for service, each in state.services[node].items():
            had = each.owner.stack == name and each.since < then_at
            written = service in names or any("${{" in text for text in names)
            if (
                had
                and written
                and _puts(current, now, service, node)
                and not _puts(earlier, then, service, node)
            ):
                return (
                    f"revision {target} would not put service {service} on {node}, whose groups have changed"
                )
    return ""


def _puts(program: Program, wants: dict[str, Wants], service: str, node: str) -> bool:
    for name, step in program.steps.items():
        want = wants[name].slots.get("" if step.spec.once else node)
        if want is not None and (service in want.services if isinstance(want, Want) else step.services):
            return True
    return False
