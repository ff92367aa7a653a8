"""The keys of a stack file: those of the domain types, but for the differences that are spelled out here."""

import re
from collections.abc import Collection
from typing import Any, cast

from msgspec.structs import replace

from reconvene.adapters.documents import scalars
from reconvene.adapters.documents.tree import Item, Scalar, Table
from reconvene.adapters.stackfile.descriptions import described
from reconvene.adapters.stackfile.includes import with_includes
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
    Tree,
    WaitForSignal,
    Window,
)

IGNORED_KEYS = r"^(x-|\$schema$)"
"""Top-level keys that hold anchors, or that an editor reads."""

_STORED_AS = {"script": "run", "template": "content", "source": "base64"}


def _path(item: Item, where: Where) -> str:
    if not isinstance(item, Scalar) or not item.text:
        raise mismatch(item, "the path of a file", where)
    if "\n" in item.text:
        raise InputError("expected the path of a file; text goes under `run` or `content`", where=where)
    return item.text


def _attached_text(item: Item, where: Where, reading: Reading) -> str:
    if "${{" in (path := _path(item, where)):
        raise InputError("this path is read with the stack file, so it holds no expression", where=where)
    return reading.attachments.read(path, where)


_ATTACHED_TEXT = Shape(_attached_text, TEXT.schema)
_SOURCE = Shape(
    lambda item, where, reading: reading.attachments.source(_path(item, where), where), TEXT.schema
)


def _at_most_one(values: Collection[str], keys: Collection[str], advice: str) -> list[str]:
    given = [key for key in values if key in keys]
    if len(given) > 1:
        raise InputError(f"{given[0]!r} and {given[1]!r} cannot go together; {advice}", where=(given[1],))
    return given


def _file(values: dict[str, Any]) -> File:
    _at_most_one(values, ("content", "template", "source", "url"), "a file comes from one of them")
    source: File = values.pop("source", File(""))
    return replace(source, **{_STORED_AS.get(key, key): value for key, value in values.items()})


def _tree(values: dict[str, Any]) -> Tree:
    _at_most_one(values, ("source", "url"), "a tree comes from one of them")
    return Tree(manifest=values.pop("source", None), **values)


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
_FILE_KEYS = keys_of(
    File,
    content=TEXT_OR_EMPTY,
    base64=None,
    blob=None,
    base64_sha256=None,
    template_name=None,
    includes=None,
    vars=None,
    mode=optional(MODE),
) | {
    "template": optional(_ATTACHED_TEXT),
    "source": optional(_SOURCE),
}
_TREE_SOURCE = Shape(
    lambda item, where, reading: reading.attachments.tree(_path(item, where), where), TEXT.schema
)
_ACTIONS = {
    "run": then(TEXT, Run),
    "script": then(_ATTACHED_TEXT, Run),
    "file": with_includes(then(record(_FILE_KEYS, ["path"]), _file)),
    "tree": then(record(keys_of(Tree, manifest=None, source=optional(_TREE_SOURCE)), ["path"]), _tree),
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
_SCRIPT_OR_CALL = optional(
    one_or_mapping(TEXT, then(record({"call": _ACTIONS["call"]}, ["call"]), lambda values: values["call"]))
)
_STEP_KEYS = keys_of(
    Step,
    check=_SCRIPT_OR_CALL,
    undo=_SCRIPT_OR_CALL,
    do=optional(several(then(record(_ACTION_KEYS), _action))),
    rollout=_ROLLOUT,
)
STEP = then(record(_STEP_KEYS | _ACTION_KEYS, ["group"]), _step)
RECIPE_STEP = then(record(_STEP_KEYS | _ACTION_KEYS), lambda values: _step({"group": ()} | values))
_PASSED_KEYS = {key: _STEP_KEYS[key] for key in ("group", "after", "watch", "when", "rollout", "was")}
USING_STEP = record({"use": TEXT} | _PASSED_KEYS, ["use"])
USING_KEYS = ("use", "with", "for_each", *_PASSED_KEYS)
_AS_WRITTEN = Shape(lambda item, _where, _reading: item, {})


def _open_to_expressions(schema: Schema) -> Schema:
    """In a loop or a recipe, an expression may stand for any value."""
    opened = dict(schema)
    if "properties" in schema:
        opened["properties"] = {
            key: {"anyOf": [_open_to_expressions(each), {"type": "string", "pattern": r"\$\{\{"}]}
            for key, each in schema["properties"].items()
        }
    if "anyOf" in schema:
        opened["anyOf"] = [_open_to_expressions(each) for each in schema["anyOf"]]
    if "items" in schema:
        opened["items"] = _open_to_expressions(schema["items"])
    return opened


def _expanding_schema(required: list[str]) -> Schema:
    loop = {"for_each": Shape(DATA.read, {"type": ["string", "array", "object"]})}
    using = record(_PASSED_KEYS | loop | {"use": TEXT, "with": named(DATA)}, required)
    looping = record(_STEP_KEYS | _ACTION_KEYS | loop, required)
    return {
        "if": {"required": ["use"]},
        "then": _open_to_expressions(using.schema),
        "else": _open_to_expressions(looping.schema),
    }


def _written_step(item: Item, where: Where, reading: Reading) -> Step | Table:
    """One that expands stays as it was written, until the variables are known."""
    if not (isinstance(item, Table) and item.items.keys() & {"for_each", "use", "with"}):
        return cast(Step, STEP.read(item, where, reading))
    if "group" not in item.items:
        raise InputError("the key 'group' is missing", where=where)
    return item


_WRITTEN_STEP = Shape(
    _written_step,
    {
        "if": {"type": "object", "anyOf": [{"required": ["for_each"]}, {"required": ["use"]}]},
        "then": _expanding_schema(["group"]),
        "else": STEP.schema,
    },
)
RECIPE_FILE = record(
    {"params": named(_AS_WRITTEN), "steps": named(Shape(_AS_WRITTEN.read, _expanding_schema([])))}, ["steps"]
)
STACK_VARS = record({"vars": optional(named(DATA))})
STACK_FILE = record(
    {"stack": TEXT}
    | keys_of(
        Stack,
        name=None,
        origin=None,
        attached=None,
        steps=named(_WRITTEN_STEP),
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


def note_stored_paths(lines: dict[Where, int]) -> None:
    for where, line in list(lines.items()):
        if (stored := stored_path(where)) != where:
            for path in (stored, stored[:4], stored[:3]):
                lines.setdefault(path, line)


def without_ignored_keys(root: Item) -> Item:
    if not isinstance(root, Table):
        return root
    return replace(
        root, items={key: item for key, item in root.items.items() if not re.match(IGNORED_KEYS, key)}
    )


def schema(*, recipe: bool = False) -> Schema:
    """The JSON Schema of stack files, or of recipe files, for editors."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Reconvene recipe" if recipe else "Reconvene stack file",
        **described((RECIPE_FILE if recipe else STACK_FILE).schema),
        "patternProperties": {IGNORED_KEYS: {}},
    }
