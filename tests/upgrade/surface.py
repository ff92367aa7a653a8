"""Prints what programs can rely on in the `reconvene` that it imports, one fact to a line.

A later release must print every line of an earlier one. `python -P tests/upgrade/surface.py` with a release on
PYTHONPATH made that release's `surface.txt` in tests/fixtures/.
"""

import inspect
from importlib import import_module
from importlib.util import find_spec

import msgspec
from msgspec import inspect as shapes
from typer.main import get_command

import reconvene
from reconvene.cli.app import build

PUBLIC = ("reconvene", "reconvene.events", "reconvene.testing")
SENT = ("reconvene.domain.views", "reconvene.domain.events", "reconvene.domain.messages")


def signature(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    spread = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    needed = [each.name for each in parameters if each.default is each.empty and each.kind not in spread]
    yield f"{name} needs ({', '.join(needed)})"
    if inspect.iscoroutinefunction(function):
        yield f"{name} is awaited"
    for place, each in enumerate(parameters, 1):
        is_plain = isinstance(each.default, str | int | float | tuple | None)
        words = f"{name} takes {each.name}" + (f"={each.default!r}" if is_plain else "")
        yield words + (f" in place {place}" if each.kind is each.POSITIONAL_OR_KEYWORD else "")


def python(name, value):
    yield name
    if inspect.isfunction(value):
        yield from signature(name, value)
    elif inspect.isclass(value):
        for base in value.__mro__[1:]:
            if issubclass(base, Exception) and base is not Exception:
                yield f"{name} is caught as {base.__name__}"
        if issubclass(value, msgspec.Struct) or inspect.isfunction(value.__init__):
            yield from signature(name, value)
        ours = [vars(each) for each in value.__mro__ if each.__module__.startswith("reconvene")]
        for member in {member for each in ours for member in each if not member.startswith("_")}:
            yield from python(f"{name}.{member}", getattr(value, member))


def json_fields(name, shape, seen):
    """Each object's keys, with every type and fixed value that a key can have."""
    match shape:
        case shapes.StructType():
            title = shape.tag or shape.cls.__name__
            yield f"json {name} can be {title}"
            if shape.cls not in seen:
                seen.add(shape.cls)
                for field in shape.fields:
                    yield from json_fields(f"{title}.{field.encode_name}", field.type, seen)
        case shapes.UnionType():
            for each in shape.types:
                yield from json_fields(name, each, seen)
        case shapes.Metadata():
            yield from json_fields(name, shape.type, seen)
        case shapes.CollectionType():
            yield from json_fields(f"{name}[]", shape.item_type, seen)
        case shapes.DictType():
            yield from json_fields(f"{name}{{}}", shape.value_type, seen)
        case shapes.LiteralType():
            yield from (f"json {name} can be {each!r}" for each in shape.values)
        case _:
            yield f"json {name} can be {type(shape).__name__.removesuffix('Type').lower()}"


def commands(name, command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield f"$ {name}"
    yield from (f"$ {name} takes argument {place}" for place in range(1, len(arguments) + 1))
    for each in command.params:
        if each not in arguments:
            form = "" if each.is_flag else " VALUE..." if each.multiple else " VALUE"
            yield from (f"$ {name} {flag}{form}" for flag in (*each.opts, *each.secondary_opts))
            if each.envvar:
                yield f"$ {name} reads {each.envvar}"
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", child)


def keys(path, schema, definitions):
    """The paths that the JSON Schema of stack files allows, such as `steps.*.rollout.batch`."""
    if not isinstance(schema, dict):
        return
    yield f"key {path}"
    if (name := schema.get("$ref", "").rpartition("/")[2]) in definitions:
        rest = {each: body for each, body in definitions.items() if each != name}
        yield from keys(path, definitions[name], rest)
    choices = [each for word in ("anyOf", "oneOf", "allOf") for each in schema.get(word, ())]
    for each in (*choices, schema.get("then"), schema.get("else")):
        yield from keys(path, each, definitions)
    within = [("*", schema.get("additionalProperties")), ("*", schema.get("items"))]
    for key, each in (*schema.get("properties", {}).items(), *within):
        yield from keys(f"{path}.{key}", each, definitions)


def surface():
    modules = [import_module(each) for each in PUBLIC if find_spec(each)]
    public = {f"{each.__name__}.{name}": getattr(each, name) for each in modules for name in each.__all__}
    facts = {fact for name, value in public.items() for fact in python(name.partition(".")[2], value)}
    sent = [each for module in SENT for each in vars(import_module(module)).values()]
    documents = [each for each in (*public.values(), *sent) if isinstance(each, msgspec.StructMeta)]
    seen = set()
    for each in documents:
        facts.update(fact for fact in json_fields("", shapes.type_info(each), seen) if fact[5] != " ")
    schema = reconvene.schema()
    facts.update(keys("stack", schema, schema.get("$defs", {})))
    return facts.union(commands("reconvene", get_command(build())))


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
