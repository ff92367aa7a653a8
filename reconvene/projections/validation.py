"""Checks what a stack says by itself, whether it came from a file or was built in Python."""

import base64
import re
from math import isfinite
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from reconvene.domain import limits
from reconvene.domain.errors import InputError, Where
from reconvene.domain.events import RevisionApplied
from reconvene.domain.names import check_name, check_variable
from reconvene.domain.spec import (
    RELOAD_SIGNALS,
    STOP_SIGNALS,
    Action,
    Amount,
    Call,
    File,
    Group,
    Node,
    Reload,
    Rollout,
    Run,
    Service,
    Stack,
    Step,
    Tree,
    Window,
    signal_name,
)
from reconvene.domain.values import map_text, pack
from reconvene.projections.render.program import Program
from reconvene.projections.render.references import check_references
from reconvene.projections.render.templates import is_template
from reconvene.projections.schedules import check_cron, check_zone
from reconvene.projections.selectors import parse

T = TypeVar("T")


def check_stack(stack: Stack) -> Stack:
    """The stack in its canonical form. Raises `InputError`."""
    stack = _canonical(stack)
    check_name("stack", stack.name, ("stack",))
    for what, count, limit in (
        ("steps", len(stack.steps), limits.STEPS),
        ("nodes", len(stack.nodes), limits.NODES),
    ):
        _require(count <= limit, f"a stack may have at most {limit:,} {what}", (what,))
    for name, node in stack.nodes.items():
        check_node(name, node, ("nodes", name))
    for name, group in stack.groups.items():
        _check_group(name, group, ("groups", name))
    _check_rollout(stack.rollout, ("rollout",))
    for name, step in stack.steps.items():
        _check_step(name, step, stack.rollout, ("steps", name))
    _check_earlier_names(stack)
    values: dict[str, str] = {}
    check_references(Program(revision_of(stack, 0, values), values))
    return stack


def revision_of(stack: Stack, number: int, values: dict[str, str]) -> RevisionApplied:
    revision = RevisionApplied(
        stack.name, number, stack.steps, stack.vars, stack.groups, (), stack.rollout, stack.on_failure
    )
    return replace(pack(revision, values), nodes=tuple(sorted(stack.nodes)))


def check_node(name: str, node: Node, where: Where = ()) -> None:
    check_name("node", name, where)
    for group in node.groups:
        check_name("group", group, where and (*where, "groups"))


def canonical_node(node: Node) -> Node:
    return replace(node, groups=tuple(sorted(set(node.groups) - {"all"})))


def as_stored(value: T, kind: type[T]) -> T:
    """The value as it would come back from the log, which also checks every type in it."""
    try:
        stored = msgspec.json.encode(value)
        _check_nesting(msgspec.json.decode(stored))
        return msgspec.json.decode(stored, type=kind)
    except (msgspec.ValidationError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"this is not a valid {kind.__name__}: {error}") from None


def _check_nesting(plain: object) -> None:
    level = [plain]
    for _ in range(limits.STORED_LEVELS + 1):
        level = [
            inner
            for each in level
            if isinstance(each, dict | list)
            for inner in (each.values() if isinstance(each, dict) else each)
        ]
    if level:
        raise ValueError(f"it is nested deeper than the limit of {limits.STORED_LEVELS} levels")


def _canonical(stack: Stack) -> Stack:
    if not isinstance(stack, Stack):
        raise InputError(f"expected a Stack, such as `reconvene.load` returns, not {type(stack).__name__}")
    stored = as_stored(replace(stack, origin=None, attached=None), Stack)
    return replace(
        stored,
        steps={
            name: replace(step, group=step.groups, rollout=_canonical_rollout(step.rollout))
            for name, step in stored.steps.items()
        },
        nodes={name: canonical_node(node) for name, node in stored.nodes.items()},
        rollout=_canonical_rollout(stored.rollout),
        origin=stack.origin,
        attached=stack.attached,
    )


def _canonical_rollout(rollout: Rollout) -> Rollout:
    """A `canary` that is text, and not written as an amount, is a selector."""
    if isinstance(rollout.canary, str) and not re.fullmatch(r"[\d.]*|[^=]*%", rollout.canary):
        return replace(rollout, canary=(rollout.canary,))
    return rollout


def _require(condition: object, cause: str, where: Where) -> None:
    if not condition:
        raise InputError(cause, where=where)


def _check_amount(amount: Amount | None, least: int, where: Where) -> None:
    if isinstance(amount, str):
        share = re.fullmatch(r"\d{1,3}(\.\d+)?%", amount) and float(amount[:-1])
        fits = share is not None and share <= 100 and (share > 0 or not least)
        _require(
            fits,
            f"{amount!r} is neither a count nor a percentage {'above 0' if least else 'from 0'} and up to 100%",
            where,
        )
    elif amount is not None:
        _require(amount >= least, f"must be at least {least}", where)


def _check_seconds(seconds: float | None, where: Where, zero: bool = False) -> None:
    fits = seconds is None or (isfinite(seconds) and (seconds > 0 or (zero and seconds == 0)))
    _require(fits, "must be a duration" + ("" if zero else " above zero"), where)


def _check_group(name: str, group: Group, where: Where) -> None:
    check_name("group", name, where)
    _check_seconds(group.settle, (*where, "settle"), zero=True)
    _check_seconds(group.lost_after, (*where, "lost_after"), zero=True)
    _check_amount(group.max_disrupted, 1, (*where, "max_disrupted"))
    _check_amount(group.min_available, 0, (*where, "min_available"))
    if group.quorum and (tls := group.quorum.tls):
        _require(
            (tls.cert is None) == (tls.key is None), "`cert` and `key` go together", (*where, "quorum", "tls")
        )


def _check_rollout(rollout: Rollout, where: Where) -> None:
    _check_amount(rollout.batch, 1, (*where, "batch"))
    _check_amount(rollout.tolerate, 0, (*where, "tolerate"))
    if rollout.window:
        _check_window(rollout.window, (*where, "window"))
    _check_seconds(rollout.soak, (*where, "soak"), zero=True)
    if isinstance(rollout.canary, tuple):
        for text in rollout.canary:
            parse(text, (*where, "canary"))
    else:
        _check_amount(rollout.canary, 0, (*where, "canary"))


def _check_window(window: Window, where: Where) -> None:
    check_cron(window.cron, (*where, "cron"))
    _check_seconds(window.duration, (*where, "for"))
    _require(
        1 <= window.duration <= limits.WINDOW_SECONDS, "must be from a second to 366 days", (*where, "for")
    )
    if not is_template(window.timezone, "text"):
        check_zone(window.timezone, (*where, "timezone"))


def _check_step(name: str, step: Step, defaults: Rollout, where: Where) -> None:
    check_name("step", name, where)
    _require(step.groups, "names no group", (*where, "group"))
    _require(step.do, "has no action", where)
    for index, action in enumerate(step.do):
        _check_action(action, (*where, "do", index))
    for variable in step.env:
        check_variable(variable, (*where, "env", variable))
    for index, output in enumerate(step.outputs):
        check_name("step's output", output, (*where, "outputs", index))
    for index, output in enumerate(step.secret_outputs):
        check_name("step's output", output, (*where, "secret_outputs", index))
    for key, script in (("check", step.check), ("undo", step.undo)):
        if isinstance(script, Call):
            _check_action(script, (*where, key))
        else:
            _check_script(script, (*where, key))
    if around := step.around:
        _require(around.enter or around.leave, "needs `enter` or `leave`", (*where, "around"))
        _check_script(around.enter, (*where, "around", "enter"))
        _check_script(around.leave, (*where, "around", "leave"))
        for variable in around.env:
            check_variable(variable, (*where, "around", "env", variable))
    _check_seconds(step.timeout, (*where, "timeout"))
    _check_seconds(step.check_every, (*where, "check_every"))
    _check_amount(step.retries, 0, (*where, "retries"))
    _check_rollout(step.rollout, (*where, "rollout"))
    canary = not step.once and (defaults.canary if step.rollout.canary is None else step.rollout.canary)
    _require(canary or not step.rollout.soak, "`soak` needs a `canary`", (*where, "rollout", "soak"))
    _require(
        canary or step.approve != "after_canary",
        "`after_canary` needs a `rollout.canary`",
        (*where, "approve"),
    )

    def without_nul(text: str) -> str:
        _require("\0" not in text, "holds a NUL character; a binary file goes by `source`", where)
        return text

    map_text(step, without_nul)


def _check_earlier_names(stack: Stack) -> None:
    heirs: dict[str, str] = {}
    for name, step in stack.steps.items():
        for index, old in enumerate(step.was):
            check_name("step", old, where := ("steps", name, "was", index))
            _require(
                old not in stack.steps, f"step {old} is still in the stack, so it has not been renamed", where
            )
            _require(heirs.setdefault(old, name) == name, f"step {heirs[old]} was {old} already", where)


def _check_script(script: str | None, where: Where) -> None:
    if script is not None:
        _require(script.strip(), "the script is empty", where)
        advice = 'script text is never templated, so `${{` has no meaning here: put the value in `env` and use "$NAME"'
        _require("${{" not in script, advice, where)


def _check_one_of(given: dict[str, object], where: Where) -> None:
    count = sum(value is not None for value in given.values())
    _require(count == 1, f"needs exactly one of {', '.join(given)}", where)


def _check_signal(signal: str, known: tuple[str, ...], where: Where) -> None:
    _require(signal_name(signal) in known, f"expected one of {', '.join(known)}, not {signal!r}", where)


def _check_reload(service: Service, where: Where) -> None:
    if isinstance(reload := service.reload, Reload):
        _check_one_of({"signal": reload.signal, "run": reload.run}, where)
        _check_script(reload.run, (*where, "run"))
        if reload.signal is not None:
            _check_signal(reload.signal, RELOAD_SIGNALS, (*where, "signal"))
    elif reload:
        _require(service.unit, "`true` is for a unit; a command needs `signal` or `run`", where)


def _check_action(action: Action, where: Where) -> None:
    match action:
        case Run():
            _check_script(action.script, (*where, "run"))
        case File():
            where = (*where, "file")
            _check_one_of(
                {"content": action.content, "source": action.blob or action.base64, "url": action.url}, where
            )
            _require(
                not action.blob or action.base64 is None, "`blob` and `base64` cannot go together", where
            )
            _require(action.blob or not action.base64_sha256, "`base64_sha256` needs `blob`", where)
            _require((action.url is None) == (action.sha256 is None), "`url` and `sha256` go together", where)
            _require(0 <= (action.mode or 0) <= 0o7777, "is not a file mode", (*where, "mode"))
            _require(action.syntax in (None, "ansible"), "the only `syntax` is ansible", (*where, "syntax"))
            _require(
                not action.syntax or action.content is not None,
                "`syntax` is for a `template` or `content`",
                (*where, "syntax"),
            )
            _require(
                action.syntax or not (action.includes or action.vars or action.template_name),
                "`includes`, `vars` and `template_name` need `syntax`",
                where,
            )
            _check_script(action.validate, (*where, "validate"))
            try:
                base64.b64decode(action.base64 or "", validate=True)
            except ValueError:
                raise InputError("`base64` does not hold base64", where=where) from None
        case Tree():
            where = (*where, "tree")
            _require(action.source is None, "its `source` has not been read", where)
            _check_one_of({"source": action.manifest, "url": action.url}, where)
            _require((action.url is None) == (action.sha256 is None), "`url` and `sha256` go together", where)
            _check_amount(action.keep, 0, (*where, "keep"))
        case Service(command=command, ready=ready, stop=stop):
            where = (*where, "service")
            _check_one_of({"command": command, "unit": action.unit}, where)
            _require(command != (), "the command is empty", (*where, "command"))
            _check_script(command if isinstance(command, str) else None, (*where, "command"))
            if ready:
                probes: dict[str, object] = {"tcp": ready.tcp, "http": ready.http, "run": ready.run}
                _check_seconds(ready.stable, (*where, "ready", "stable"), zero=True)
                if not ready.stable or any(probe is not None for probe in probes.values()):
                    _check_one_of(probes, (*where, "ready"))
                _check_script(ready.run, (*where, "ready", "run"))
                _check_seconds(ready.timeout, (*where, "ready", "timeout"))
            if stop:
                advice = "systemd stops a unit: set KillSignal= and TimeoutStopSec= in its file"
                _require(action.unit is None, advice, (*where, "stop"))
                _check_signal(stop.signal, STOP_SIGNALS, (*where, "stop", "signal"))
                _check_seconds(stop.timeout, (*where, "stop", "timeout"))
            _check_reload(action, (*where, "reload"))
        case Call():
            _require(action.handler, "names no handler", (*where, "call"))
