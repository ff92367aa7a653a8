"""The texts of a stack in which a slip can stand."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from reconvene.domain.errors import Where
from reconvene.domain.spec import File, Reload, Run, Service, Stack, Step
from reconvene.projections.render.program import fill_step
from reconvene.projections.render.templates import Mode

Role = Literal["content", "ansible", "script", "env", "argument", "code", "setting", "value", "when", "key"]
"""`code` is an argument or a variable that its program is likely to expand. A `value` goes to a handler."""

_INTERPRETER = re.compile(
    r"(.*/)?((ba|da|a|z|k|fi|pw|c|tc|s)?sh|su|runuser|[gm]?awk|perl|php|envsubst|watch)"
)
_CODE_VARIABLE = re.compile(r"(?i)(.*_)?(CMD|COMMAND|SCRIPT|FORMAT|TEMPLATE|PROMPT|PS\d)")


class Text(NamedTuple):
    where: Where
    source: str
    role: Role


class Slip(NamedTuple):
    """`line` counts from 0, within the text."""

    kind: str
    line: int
    words: str


def texts_of(stack: Stack) -> Iterator[Text]:
    for name, step in stack.steps.items():
        for text in (*_templated(step), *_others(step)):
            yield text._replace(where=("steps", name, *text.where))
    for name, group in stack.groups.items():
        for key in ("client_url", "peer_url") if group.quorum else ():
            yield Text(("groups", name, "quorum", key), getattr(group.quorum, key), "setting")


def _templated(step: Step) -> list[Text]:
    found: list[Text] = []

    def note(source: str, mode: Mode, where: Where) -> str:
        if mode == "content" and isinstance(file := step.do[int(where[1])], File) and file.syntax:
            found.append(Text(where, source, "ansible"))
        elif mode == "content" or mode == "value":
            found.append(Text(where, source, mode))
        elif mode == "text":
            found.append(Text(where, source, _role(step, where)))
        return source

    fill_step(step, note)
    return found


def _role(step: Step, where: Where) -> Role:
    match where:
        case (*_, "env", str(name)):
            return "code" if _CODE_VARIABLE.fullmatch(name) else "env"
        case ("do", int(action), "service", "command", int(index)):
            before = getattr(step.do[action], "command", ())[:index]
            return "code" if any(map(_INTERPRETER.fullmatch, before)) else "argument"
    return "setting"


def _others(step: Step) -> Iterator[Text]:
    if step.when:
        yield Text(("when",), step.when, "when")
    if step.key:
        yield Text(("key",), step.key, "key")
    if step.replace_on:
        yield Text(("replace_on",), step.replace_on, "key")
    scripts: dict[Where, object] = {("check",): step.check, ("undo",): step.undo}
    if around := step.around:
        scripts |= {("around", "enter"): around.enter, ("around", "leave"): around.leave}
        for name, value in around.env.items():
            yield Text(where := ("around", "env", name), value, _role(step, where))
    for index, action in enumerate(step.do):
        match action:
            case Run():
                scripts["do", index, "run"] = action.script
            case File():
                scripts["do", index, "file", "validate"] = action.validate
            case Service(ready=ready, reload=reload):
                scripts["do", index, "service", "command"] = action.command
                scripts["do", index, "service", "ready", "run"] = ready and ready.run
                scripts["do", index, "service", "reload", "run"] = isinstance(reload, Reload) and reload.run
    yield from (Text(where, script, "script") for where, script in scripts.items() if isinstance(script, str))
