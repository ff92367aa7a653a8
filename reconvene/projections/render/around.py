"""Renders a step's `around` for the node that is being updated."""

from reconvene.domain.errors import InputError
from reconvene.domain.spec import Around, Run
from reconvene.domain.values import pack
from reconvene.domain.work import Work
from reconvene.projections.render.program import CompiledStep, Program
from reconvene.projections.render.roster import view
from reconvene.projections.render.sandbox import Secret
from reconvene.projections.render.want import Want
from reconvene.projections.state import NodeRecord


def enter_and_leave(
    program: Program, step: CompiledStep, around: Around, node: NodeRecord
) -> tuple[Want, Want]:
    """Raises `InputError`."""
    secrets = {name: Secret(name) for name in step.around_secrets}
    names, env = {"vars": program.revision.vars, "node": view(node), "secrets": secrets}, dict(around.env)
    for name, template in step.around_templates.items():
        try:
            env[name] = template.render(names)
        except InputError as error:
            where = ("steps", step.name, "around", "env", name)
            raise InputError(f"on {node.name}: {error.cause}", where=where) from None

    def want(script: str | None) -> Want:
        values: dict[str, str] = {}
        actions = (Run(script or ":"),)
        work = Work(
            actions=actions, env=env, secrets=tuple(secrets), timeout=step.spec.timeout, sync=step.spec.sync
        )
        return Want(pack(work, values), values=values)

    return want(around.enter), want(around.leave)
