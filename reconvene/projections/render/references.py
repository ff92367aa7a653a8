"""Checks that whatever a revision's expressions and settings name exists, and may be used there."""

from graphlib import CycleError, TopologicalSorter

from reconvene.domain.errors import InputError, Where, unknown
from reconvene.domain.facts import FACT_NAMES
from reconvene.domain.names import check_name
from reconvene.domain.spec import Rollout
from reconvene.projections.render.facts import is_own_fact
from reconvene.projections.render.program import CompiledStep, Program, located
from reconvene.projections.render.templates import Path, Template
from reconvene.projections.render.want import all_owned_by, resources
from reconvene.projections.state import ALL

_PARTS = {
    "node": ("name", "vars", "groups", "facts"),
    "groups": ("members", "available"),
    "steps": ("outputs", "by_node"),
    "quorum": ("initial_cluster", "state"),
}


def check_references(program: Program) -> None:
    for group, settings in program.revision.groups.items():
        where = ("groups", group)
        if settings.ready_after:
            _check_member_step(program, group, settings.ready_after, (*where, "ready_after"))
        if quorum := settings.quorum:
            _check_member_step(program, group, quorum.step, (*where, "quorum", "step"))
            step = program.steps[quorum.step].spec
            if step.groups != (group,) or step.when is not None:
                cause = f"the step that starts the members of {group!r} must run on all of that group and no other"
                raise InputError(cause, where=("steps", quorum.step, "group"))
            for key in ("client_url", "peer_url"):
                _check_setting(program, "a member's address", getattr(quorum, key), (*where, "quorum", key))
    rollouts: dict[Where, Rollout] = {
        ("steps", name): each.spec.rollout for name, each in program.steps.items()
    }
    for at, rollout in {(): program.revision.rollout, **rollouts}.items():
        if rollout.window:
            _check_setting(
                program, "a time zone", rollout.window.timezone, (*at, "rollout", "window", "timezone")
            )
    for each in program.steps.values():
        for inner, template in each.templates.items():
            for path in template.paths:
                _check_path(program, template, path, ("steps", each.name, *inner))
                _check_use(program, each, path, inner)
        for name, template in each.around_templates.items():
            for path in template.paths:
                place = ("steps", each.name, "around", "env", name)
                if path[0] not in ("vars", "node", "secrets"):
                    raise InputError("`around` may read only `vars`, `node` and `secrets`", where=place)
                if is_own_fact(path):
                    raise InputError("`around` cannot read `node.facts`", where=place)
                _check_path(program, template, path, place)
    _check_touches(program)


def _check_setting(program: Program, what: str, source: str, where: Where) -> None:
    template = located(source, "text", where)
    for path in template.paths:
        if path[0] not in ("vars", "node"):
            raise InputError(f"{what} may read only `vars` and `node`", where=where)
        if is_own_fact(path):
            raise InputError(f"{what} cannot read `node.facts`", where=where)
        _check_path(program, template, path, where)


def _check_member_step(program: Program, group: str, name: str, where: Where) -> None:
    if name not in program.steps:
        raise unknown("step", name, program.steps, where=where)
    if program.steps[name].spec.once:
        raise InputError(f"step {name!r} is `once`, but must run on each node of {group!r}", where=where)


def _check_path(program: Program, template: Template, path: Path, where: Where) -> None:
    root = path[0]
    depth = 2 if root in ("groups", "steps") else 1
    if root == "vars":
        if path[1:] and path[1] not in program.revision.vars and path not in template.optional:
            raise unknown("variable", path[1], program.revision.vars, where=where)
    elif root == "secrets":
        check_name("secret", path[1], where)
    elif is_own_fact(path) and path[2:] and path[2] not in FACT_NAMES:
        raise unknown("fact", path[2], FACT_NAMES, where=where)
    elif len(path) > depth:
        if path[depth] not in _PARTS[root]:
            raise unknown(f"part of `{'.'.join(path[:depth])}`", path[depth], _PARTS[root], where=where)
    elif root != "node":
        forms = " or ".join(f"{root}.{'NAME.' if depth == 2 else ''}{part}" for part in _PARTS[root])
        raise InputError(f"`{root}` is read as {forms}, with every name written out", where=where)


def _check_use(program: Program, step: CompiledStep, path: Path, inner: Where) -> None:
    where = ("steps", step.name, *inner)
    if step.spec.once and path[0] in ("node", "quorum"):
        raise InputError(f"a `once` step may run on any node, so it cannot read `{path[0]}`", where=where)
    if path[0] == "quorum" and not program.quorum_of(step):
        raise InputError("`quorum` can be read only by a step of a quorum group", where=where)
    is_secret = path[0] == "secrets"
    if path[0] == "steps" and path[2] == "outputs" and path[3:]:
        is_secret = path[3] in program.steps[path[1]].spec.secret_outputs
        if is_secret and path in step.templates[inner].computed:
            cause = f"a secret output is filled in on the node, so it can only stand alone: ${{{{ {'.'.join(path)} }}}}"
            raise InputError(cause, where=where)
    if is_secret and not (inner[0] == "env" or inner[-2:] == ("file", "content")):
        raise InputError("a secret can be used only in `env` and in a file's content", where=where)
    if path[0] == "steps" and path[2] == "outputs":
        source = program.steps[path[1]].spec
        if path[3:] and path[3] not in source.all_outputs:
            raise unknown(f"output of step {path[1]}", path[3], source.all_outputs, where=where)
        if step.spec.once and not source.once:
            raise InputError(f"step {path[1]} runs on each node: read steps.{path[1]}.by_node", where=where)


def _check_touches(program: Program) -> None:
    """A toucher first runs before its owner, so it cannot also come after it."""
    order = {name: set(step.after) for name, step in program.steps.items()}
    for toucher in program.steps.values():
        for owner in program.steps.values() if toucher.spec.touches else ():
            owned = resources(all_owned_by(owner.spec))
            groups = {*toucher.spec.groups}, {*owner.spec.groups}
            meet = groups[0] & groups[1] or ALL in groups[0] | groups[1]
            for name in resources(toucher.spec.touches) if meet else ():
                if name in owned:
                    order[owner.name].add(toucher.name)
                    try:
                        TopologicalSorter(order).prepare()
                    except CycleError:
                        raise touch_order_error(toucher.name, owner.name, name) from None


def touch_order_error(toucher: str, owner: str, resource: str) -> InputError:
    cause = (
        f"it touches {resource}, so it must run before its owner, step {owner}, but it comes after that step"
    )
    return InputError(
        f"it both owns and touches {resource}" if toucher == owner else cause,
        where=("steps", toucher, "touches"),
    )
