"""The keys of a stack file: those of the domain types, but for the differences that are spelled out here."""

from collections.abc import Collection
from typing import Any

from reconvene.adapters.documents import scalars
from reconvene.adapters.documents.tree import Item, Scalar
from reconvene.adapters.stackfile.descriptions import described
from reconvene.adapters.stackfile.shapes import (
    DATA,
    DURATION,
    MODE,
    TEXT,
    TEXT_OR_EMPTY,
    TRUTH,
    Reading,
    Schema,
    Shape,
    choice,
    keys_of,
    leaf,
    mismatch,
    named,
    one_or_list,
    one_or_mapping,
    optional,
    record,
    several,
    struct,
    then,
)
from reconvene.domain.errors import InputError, Where
from reconvene.domain.spec import (
    Action,
    Amount,
    Call,
    File,
    Group,
    Node,
    Reboot,
    Reload,
    Rollout,
    Run,
    Service,
    Stack,
    Step,
    WaitForSignal,
    Window,
)

IGNORED_KEYS = r"^(x-|\$schema$)"
"""Top-level keys that hold anchors, or that an editor reads."""

_STORED_AS = {"script": "run", "template": "content", "source": "base64"}


def _attached(*, verbatim: bool) -> Shape:
    def read(item: Item, where: Where, reading: Reading) -> str:
        if not isinstance(item, Scalar) or not item.text:
            raise mismatch(item, "the path of a file", where)
        if "\n" in item.text:
            raise InputError("expected the path of a file; text goes under `run` or `content`", where=where)
        if "${{" in item.text:
            raise InputError("this path is read with the stack file, so it holds no expression", where=where)
        return reading.attachments.read(item.text, where, verbatim=verbatim)

    return Shape(read, TEXT.schema)


def _at_most_one(values: Collection[str], keys: Collection[str], advice: str) -> list[str]:
    given = [key for key in values if key in keys]
    if len(given) > 1:
        raise InputError(f"{given[0]!r} and {given[1]!r} cannot go together; {advice}", where=(given[1],))
    return given


def _file(values: dict[str, Any]) -> File:
    _at_most_one(values, ("content", "template", "source", "url"), "a file comes from one of them")
    return File(**{_STORED_AS.get(key, key): value for key, value in values.items()})


def _reboot(wanted: bool) -> Reboot:
    if not wanted:
        raise InputError("only `reboot: true` is an action; use `when` to make a step conditional")
    return Reboot()


def _unit_reload(text: str) -> bool:
    try:
        return scalars.truth(text)
    except InputError:
        raise InputError("expected {signal: NAME}, {run: SCRIPT}, or `true` for a unit") from None


_UNIT_RELOAD = leaf("true or false", _unit_reload, TRUTH.schema)
_FILE_KEYS = keys_of(File, content=TEXT_OR_EMPTY, base64=None, mode=optional(MODE)) | {
    "template": optional(_attached(verbatim=False)),
    "source": optional(_attached(verbatim=True)),
}
_ACTIONS = {
    "run": then(TEXT, Run),
    "script": then(_attached(verbatim=False), Run),
    "file": then(record(_FILE_KEYS, ["path"]), _file),
    "service": struct(Service, reload=optional(one_or_mapping(_UNIT_RELOAD, struct(Reload)))),
    "wait": then(choice("signal"), lambda _: WaitForSignal()),
    "reboot": then(TRUTH, _reboot),
    "call": then(
        record({"handler": TEXT, "with": named(DATA)}, ["handler"]),
        lambda values: Call(values["handler"], values.get("with", {})),
    ),
}
_ACTION_KEYS = {key: optional(shape) for key, shape in _ACTIONS.items()}


def _action(values: dict[str, Action]) -> Action:
    if not _at_most_one(values, _ACTIONS, "begin each action with its own '- '"):
        raise InputError(f"expected an action: one of {', '.join(_ACTIONS)}")
    return next(iter(values.values()))


def _step(values: dict[str, Any]) -> Step:
    given = _at_most_one(values, ("do", *_ACTIONS), "list the actions under 'do', in order")
    if not given:
        raise InputError(f"this step has no action; give it 'do' or one of {', '.join(_ACTIONS)}")
    actions = values.pop(given[0])
    return Step(**values, do=actions if given == ["do"] else (actions,))


def _canary(text: str) -> Amount | tuple[str, ...]:
    try:
        return scalars.amount(text)
    except InputError:
        return (text,)


_WINDOW = then(
    record({"cron": TEXT, "for": DURATION, "timezone": optional(TEXT)}, ["cron", "for"]),
    lambda values: Window(duration=values.pop("for"), **values),
)
_ROLLOUT = struct(
    Rollout,
    window=optional(_WINDOW),
    canary=optional(one_or_list(leaf("a count, a percentage or nodes", _canary, TEXT.schema), TEXT)),
)
_STEP_KEYS = keys_of(Step, do=optional(several(then(record(_ACTION_KEYS), _action))), rollout=_ROLLOUT)
STACK_FILE = record(
    {"stack": TEXT}
    | keys_of(
        Stack,
        name=None,
        origin=None,
        steps=named(then(record(_STEP_KEYS | _ACTION_KEYS, ["group"]), _step)),
        nodes=named(struct(Node)),
        groups=named(struct(Group)),
        rollout=_ROLLOUT,
    )
    | {"inventory": optional(several(TEXT))},
    ["stack"],
)


def stored_path(where: Where) -> Where:
    """The path by which the rest of Reconvene knows a part of the file: every action is `do`, INDEX."""
    if len(where) < 3 or where[0] != "steps" or where[2] not in ("do", *_ACTIONS):
        return where
    inner = where[3:] if where[2] == "do" else where[2:]
    if not inner or isinstance(inner[0], str):
        inner = (0, *inner)
    if inner[1:] in (("script",), ("file", "template"), ("file", "source")):
        inner = (*inner[:-1], _STORED_AS[str(inner[-1])])
    return (*where[:2], "do", *inner)


def schema() -> Schema:
    """The JSON Schema of stack files, for editors."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Reconvene stack file",
        **described(STACK_FILE.schema),
        "patternProperties": {IGNORED_KEYS: {}},
    }
