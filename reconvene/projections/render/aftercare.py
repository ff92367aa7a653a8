"""What looks after a task once it has run: its `check`, its `undo`, and what they are told of that run."""

from typing import Any, Literal

from msgspec.structs import replace

from reconvene.domain.errors import InputError, Where
from reconvene.domain.events import AttemptIssued
from reconvene.domain.spec import Call, Run
from reconvene.domain.values import unpack
from reconvene.domain.work import GIVEN, SECRET_MARK, Made, Release, decode_work, is_sealed
from reconvene.projections.render.program import fill_call
from reconvene.projections.render.roster import view
from reconvene.projections.render.templates import Mode, compile_template, is_template
from reconvene.projections.render.want import Want, fitting_step, work_of
from reconvene.projections.state import State, Task


def script_or_call(
    state: State, name: str, last: AttemptIssued, which: Literal["check", "undo"]
) -> str | Call | None:
    """Packed. A call has the values that `last` ran with, since those name the thing that it made."""
    stack = state.stacks[last.stack]
    written: str | Call | None = getattr(fitting_step(stack, name, last), which)
    if not isinstance(written, Call):
        return written
    revision = stack.revisions[last.revision]
    before: str | Call | None = getattr(revision.steps[last.step_in_revision], which)
    rendered: Call | None = getattr(work_of(state, last), which)
    if rendered and written == before:
        return rendered
    names = {"vars": unpack(stack.revisions[stack.defined[name]].vars | revision.vars, state.values)}
    if last.node in state.nodes:
        names["node"] = view(state.nodes[last.node])

    def fill(source: str, mode: Mode, _: Where) -> Any:
        text = unpack(source, state.values)
        return compile_template(text, mode).render(names) if is_template(text, mode) else source

    try:
        return fill_call(written, fill, ())
    except InputError:  # It has been edited to read what only a run can render.
        return rendered if isinstance(before, Call) else before


def undo_of(state: State, name: str, last: AttemptIssued, released: bool) -> Want:
    """Stop the services, then run the `undo`, in the environment that the step ran in.

    A task that has `released` what it holds has run that already.
    """
    step = fitting_step(state.stacks[last.stack], name, last)
    undo = None if released else script_or_call(state, name, last, "undo")
    work = replace(
        work_of(state, last),
        actions=(Release(), Run(undo) if isinstance(undo, str) else undo) if undo else (Release(),),
        outputs=(),
        secret_outputs=(),
        timeout=step.timeout,
        repeatable=step.repeatable or not undo,
        check=None,
        undo=undo if isinstance(undo, Call) else None,
    )
    return Want(work, holds=last.holds)


def made_by(state: State, task: Task) -> Made | None:
    if not task.made:
        return None
    actions = decode_work(state.values[task.made]).actions
    return Made(
        tuple(action for action in actions if isinstance(action, Call)),
        {
            name: f"{SECRET_MARK}{GIVEN}{name}{SECRET_MARK}" if is_sealed(text) else text
            for name, text in task.outputs.items()
        },
    )
