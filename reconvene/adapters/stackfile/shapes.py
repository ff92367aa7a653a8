"""Shapes: each reads one kind of value from a tree and gives its JSON Schema, so the two cannot drift."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, get_args, get_origin

from msgspec import Struct, structs

from reconvene.adapters.documents import scalars
from reconvene.adapters.documents.tree import Item, Scalar, Sequence, Table, is_null, to_data
from reconvene.adapters.stackfile.attachments import Attachments
from reconvene.domain.errors import InputError, Where, unknown

Schema = dict[str, Any]


class Reading(Struct, frozen=True):
    """One pass over one file. Errors name a path, and `lines` turns that into a line."""

    attachments: Attachments
    lines: dict[Where, int] = {}


class Shape(Struct, frozen=True):
    read: Callable[[Item, Where, Reading], Any]
    schema: Schema


def mismatch(item: Item, wanted: str, where: Where) -> InputError:
    if isinstance(item, Scalar):
        found = scalars.quoted(item.text) if item.text else "an empty value"
    else:
        found = "a list" if isinstance(item, Sequence) else "a mapping"
        if wanted == "text":
            found += "; put quotes around text that begins with [ or {, or that holds ': '"
    return InputError(f"expected {wanted}, not {found}", where=where)


def leaf(wanted: str, meaning: Callable[[str], Any], schema: Schema) -> Shape:
    """A scalar, which means the same with quotes as without."""

    def read(item: Item, where: Where, _: Reading) -> Any:
        if not isinstance(item, Scalar):
            raise mismatch(item, wanted, where)
        return item.text

    return then(Shape(read, schema), meaning)


def choice(*words: str) -> Shape:
    def pick(text: str) -> str:
        if text not in words:
            raise unknown("value", text[:60], words)
        return text

    return leaf(" or ".join(words), pick, {"enum": list(words)})


def then(shape: Shape, convert: Callable[[Any], Any]) -> Shape:
    """`shape`, with what it reads passed through `convert`."""

    def read(item: Item, where: Where, reading: Reading) -> Any:
        value = shape.read(item, where, reading)
        try:
            return convert(value)
        except InputError as error:
            raise InputError(error.cause, where=(*where, *error.where)) from None

    return Shape(read, shape.schema)


def optional(shape: Shape) -> Shape:
    """`shape`, or a null, which reads as `None`."""

    def read(item: Item, where: Where, reading: Reading) -> Any:
        return None if is_null(item) else shape.read(item, where, reading)

    return Shape(read, _or_null(shape.schema))


def _or_null(schema: Schema) -> Schema:
    """Widened rather than wrapped, so that an editor can point at the very key that is wrong."""
    for word, null in (("type", "null"), ("enum", None), ("anyOf", {"type": "null"})):
        if word in schema:
            return schema if null in schema[word] else {**schema, word: [*schema[word], null]}
    return schema


def one_or_list(one: Shape, each: Shape) -> Shape:
    def read(item: Item, where: Where, reading: Reading) -> Any:
        if not isinstance(item, Sequence):
            return one.read(item, where, reading)
        values = []
        for index, element in enumerate(item.items):
            reading.lines[path := (*where, index)] = element.line
            values.append(each.read(element, path, reading))
        return tuple(values)

    return Shape(read, {"anyOf": [one.schema, {"type": "array", "items": each.schema}]})


def one_or_mapping(one: Shape, mapping: Shape) -> Shape:
    def read(item: Item, where: Where, reading: Reading) -> Any:
        return (one if isinstance(item, Scalar) else mapping).read(item, where, reading)

    return Shape(read, {"anyOf": [one.schema, mapping.schema]})


def several(each: Shape) -> Shape:
    """A list, or the one value that it would hold."""
    return one_or_list(then(each, lambda value: (value,)), each)


def named(each: Shape) -> Shape:
    """A mapping whose keys the user chooses."""

    def read(item: Item, where: Where, reading: Reading) -> dict[str, Any]:
        table = _table(item, "a mapping of names to values", where)
        values = {}
        for name, value in table.items.items():
            reading.lines[path := (*where, name)] = table.lines[name]
            # In `{port:80}` and `{port=80}`, YAML sees one key that has no value.
            if is_null(value) and (run_on := re.fullmatch(r"([\w-]+)[:=]\s*([^:].*)", name)):
                raise InputError(f"write '{run_on[1]}: {run_on[2]}', with a colon and a space", where=path)
            values[name] = each.read(value, path, reading)
        return values

    return Shape(read, {"type": ["object", "null"], "additionalProperties": each.schema})


def record(keys: Mapping[str, Shape], required: Collection[str] = ()) -> Shape:
    """A mapping with fixed keys, read as a dict. A key whose shape reads `None` is left out."""
    wanted = f"a mapping with keys such as {', '.join(list(keys)[:3])}"

    def read(item: Item, where: Where, reading: Reading) -> dict[str, Any]:
        table = _table(item, wanted, where)
        values = {}
        for key, each in table.items.items():
            reading.lines[path := (*where, key)] = table.lines[key]
            if key not in keys:
                raise unknown("key", key, keys, where=path)
            if (value := keys[key].read(each, path, reading)) is not None:
                values[key] = value
        for key in required:
            if values.get(key, "") == "":
                raise InputError(
                    f"the key {key!r} is {'empty' if key in table.items else 'missing'}", where=where
                )
        return values

    schema: Schema = {
        "type": ["object"] if required else ["object", "null"],
        "properties": {key: shape.schema for key, shape in keys.items()},
        "additionalProperties": False,
    }
    return Shape(read, schema | ({"required": list(required)} if required else {}))


def _table(item: Item, wanted: str, where: Where) -> Table:
    if isinstance(item, Table):
        return item
    if is_null(item):
        return Table(item.line, {}, {})
    raise mismatch(item, wanted, where)


def _spelled(json_type: str, pattern: str) -> Schema:
    return {"type": [json_type, "string"], "pattern": f"^(?:{pattern})$"}


TEXT = leaf("text", str, {"type": ["string", "number", "boolean"]})
TEXT_OR_EMPTY = Shape(TEXT.read, _or_null(TEXT.schema))
DATA = Shape(lambda item, _where, _reading: to_data(item, scalars.scalar), {})
TRUTH = leaf("true or false", scalars.truth, {"enum": [True, False, 0, 1, *scalars.TRUTH]})
COUNT = leaf("a whole number", scalars.count, _spelled("integer", scalars.COUNT))
AMOUNT = leaf(
    "a count or a percentage", scalars.amount, _spelled("integer", f"{scalars.COUNT}|{scalars.PERCENT}")
)
DURATION = leaf("a duration", scalars.duration, _spelled("number", scalars.DURATION))
MODE = leaf("an octal mode", scalars.mode, _spelled("integer", scalars.MODE))

_BY_TYPE: dict[frozenset[object], Shape] = {
    frozenset({str}): TEXT,
    frozenset({bool}): TRUTH,
    frozenset({int}): COUNT,
    frozenset({float}): DURATION,
    frozenset({int, str}): AMOUNT,
    frozenset({tuple[str, ...]}): several(TEXT),
    frozenset({tuple[str, ...], str}): one_or_list(TEXT, TEXT),
    frozenset({dict[str, str]}): named(TEXT_OR_EMPTY),
    frozenset({dict[str, Any]}): named(DATA),
}


def keys_of(kind: type[Struct], /, **special: Shape | None) -> dict[str, Shape]:
    """A key for each field of a domain type. `special` replaces a key's shape, or drops the key."""
    keys = {}
    for field in structs.fields(kind):
        if shape := special[field.name] if field.name in special else _of_type(field.type):
            keys[field.name] = shape if field.required or field.name in special else optional(shape)
    return keys


def struct(kind: type[Struct], /, **special: Shape | None) -> Shape:
    """A mapping with the fields of a domain type, read as that type."""
    required = [field.name for field in structs.fields(kind) if field.required]
    return then(record(keys_of(kind, **special), required), lambda values: kind(**values))


def _of_type(annotation: Any) -> Shape:
    is_union = get_origin(annotation) not in (None, Literal, tuple, dict)
    members = frozenset(get_args(annotation) if is_union else [annotation]) - {type(None)}
    if members in _BY_TYPE:
        return _BY_TYPE[members]
    (only,) = members
    return choice(*get_args(only)) if get_origin(only) is Literal else struct(only)
