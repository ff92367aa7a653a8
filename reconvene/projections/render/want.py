"""A want: what one task should be, and the work that would make it so."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec.structs import replace

from reconvene.domain.errors import InputError
from reconvene.domain.events import AttemptIssued
from reconvene.domain.inlining import inlined
from reconvene.domain.limits import WORK_BYTES
from reconvene.domain.spec import Action, Call, File, Service, Step, Tree, Value
from reconvene.domain.values import Packed, canonical, digest, pack
from reconvene.domain.work import SECRET_MARK, Job, Work, decode_work
from reconvene.projections.state import StackRecord, State, Task


class Want(Value, frozen=True):
    """`work` is packed, and `values` has the text that the log may not hold yet."""

    work: Work
    fingerprint: str = ""
    values: dict[str, str] = {}
    inputs: dict[str, str] = {}
    holds: tuple[str, ...] = ()
    touches: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    identity: str = ""
    """A digest of the value of `replace_on`. It is no part of the fingerprint, so adding that key runs nothing."""


def is_replaced(task: Task, want: object) -> bool:
    """Whether what the task has must be undone before it runs."""
    return bool(task.identity and isinstance(want, Want) and want.identity not in ("", task.identity))


def want_of(
    step: Step,
    secrets: Mapping[str, int],
    watched: list[str],
    key: object,
    inputs: dict[str, str],
    stand_ins: Mapping[str, Packed],
) -> Want:
    """The want of a rendered step. `key`, if the step has one, stands in for all else in the fingerprint."""
    values: dict[str, str] = {}
    work = Work(
        actions=tuple(map(_checked, step.do)),
        env=step.env,
        user=step.user,
        secrets=tuple(secrets),
        outputs=step.all_outputs,
        secret_outputs=step.secret_outputs,
        timeout=step.timeout,
        repeatable=step.repeatable,
        sync=step.sync,
        check=step.check if isinstance(step.check, Call) else None,
        undo=step.undo if isinstance(step.undo, Call) else None,
    )
    work = pack(work, values, stand_ins)
    if len(canonical(work)) > WORK_BYTES:
        raise InputError(f"its actions and environment are larger than {WORK_BYTES:,} bytes")
    effects = [_effect(inlined(action)) for action in work.actions]
    covered = {"key": key} if step.key is not None else [effects, work.env, work.user, secrets, watched]
    holds = resources(all_owned_by(step))
    return Want(work, digest(covered), values, inputs, holds, resources(step.touches), services_in(work))


def _effect(action: Job) -> Job:
    """The action without the keys whose edit is no reason to run it again."""
    if isinstance(action, Tree):
        return replace(action, keep=0)
    if not isinstance(action, Service):
        return action
    return replace(action, ready=action.ready and replace(action.ready, timeout=0.0), reload=False)


def services_in(work: Work) -> tuple[str, ...]:
    return tuple(action.name for action in work.actions if isinstance(action, Service))


def owned_by(action: Action) -> tuple[str, ...]:
    if isinstance(action, Service):
        unit = [f"unit:{action.unit.removesuffix('.service')}"] if action.unit else []
        return (f"service:{action.name}", *unit)
    return (f"file:{action.path}",) if isinstance(action, File | Tree) else ()


def all_owned_by(step: Step) -> list[str]:
    return [*step.owns, *(name for action in step.do for name in owned_by(action))]


def resources(names: Iterable[str]) -> tuple[str, ...]:
    return _tidy(*names)


@lru_cache(maxsize=256)
def _tidy(*names: str) -> tuple[str, ...]:
    tidy = (f"file:{posixpath.normpath(name[5:])}" if name.startswith("file:") else name for name in names)
    return tuple(dict.fromkeys(tidy))


def _checked(action: Action) -> Action:
    """Refuse what only shows once a value is in place, and keep a file with a secret private."""
    if isinstance(action, Service) and not action.name:
        raise InputError("the service's name is empty")
    if not isinstance(action, File | Tree):
        return action
    if isinstance(action, Tree) and action.path.rpartition("/")[2] in ("", ".", ".."):
        raise InputError(f"{action.path!r} is not the path of a link: it must end in a name")
    if not action.path or action.path.endswith("/"):
        raise InputError(f"{action.path!r} is not the path of a file")
    if action.url is not None and not re.match(r"(?i)https?://", action.url):
        raise InputError(f"{action.url!r} is not an http or https URL")
    if action.sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", action.sha256):
        raise InputError(f"{action.sha256!r} is not a SHA-256, which has 64 hex digits")
    if isinstance(action, Tree):
        return action
    private = action.mode is None and SECRET_MARK in (action.content or "")
    if action.syntax:
        action = replace(action, syntax=None, template_name=None, includes={}, vars={})
    return replace(action, mode=0o600) if private else action


def work_of(state: State, issued: AttemptIssued) -> Work:
    return decode_work(state.values[issued.work])


def fitting_step(stack: StackRecord, step: str, last: AttemptIssued) -> Step:
    """The packed step whose `check` and `undo` fit what `last` did: the newest with the same actions."""
    ran = stack.revisions[last.revision].steps[last.step_in_revision]
    newest = stack.revisions[stack.defined[step]].steps[step]
    return newest if newest.do == ran.do else ran
