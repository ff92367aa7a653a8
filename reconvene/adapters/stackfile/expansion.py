"""Turns steps with `for_each` or `use` into ordinary steps, named STEP.ITEM.RECIPE_STEP."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from reconvene.adapters.documents.tree import Item, Scalar, Table, is_null
from reconvene.adapters.stackfile.attachments import Attachments
from reconvene.adapters.stackfile.bindings import Bindings, Late, Variables, printed
from reconvene.adapters.stackfile.filling import at, data, filled, with_contents
from reconvene.adapters.stackfile.layout import RECIPE_STEP, STEP, USING_KEYS, USING_STEP, note_stored_paths
from reconvene.adapters.stackfile.recipes import Recipe, find_recipe, read_recipe
from reconvene.adapters.stackfile.shapes import Reading, mismatch
from reconvene.domain.errors import InputError, Where, unknown
from reconvene.domain.limits import EXPANSIONS, RECIPE_DEPTH, STEPS
from reconvene.domain.spec import Origin, Rollout, Source, Step
from reconvene.domain.values import digest
from reconvene.projections.render.wants import FALSE_WORDS

_LABEL_BYTES = 64


class _Passed(Struct, frozen=True):
    """What steps take from those that use their recipe, and where each key was written."""

    group: tuple[str, ...] | str = ()
    after: tuple[str, ...] = ()
    watch: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    rollout: dict[str, Any] = {}
    was: tuple[str, ...] = ()
    places: dict[str, tuple[Source, int]] = {}


class _Scope(Struct, frozen=True):
    """The stack file, or one use of a recipe."""

    source: Source
    attachments: Attachments
    bindings: Bindings
    passed: _Passed = _Passed()
    recipes: tuple[Path, ...] = ()


class Expansion:
    def __init__(self, origin: Origin, variables: Mapping[str, Any]) -> None:
        self.variables = Variables(variables)
        self._origin = origin
        self._steps: dict[str, Step] = {}
        self._families: dict[str, list[str]] = {}
        """The steps that each loop, item and use became."""
        self._waits: dict[str, tuple[str, ...]] = {}
        self._recipes: dict[Path, Recipe] = {}
        self._taken: set[str] = set()

    def steps(self, written: Mapping[str, Step | Table], attachments: Attachments) -> dict[str, Step]:
        scope = _Scope(Source(self._origin.file), attachments, Bindings(self.variables))
        self._taken.update(written)
        for name, step in written.items():
            if isinstance(step, Step):
                self._steps[name] = step
            else:
                self._expand(name, step, scope)
        return {name: self._linked(name, step) for name, step in self._steps.items()}

    def _expand(self, short: str, written: Item, scope: _Scope) -> list[str]:
        name = scope.bindings.prefix + short
        reading = Reading(scope.attachments)
        try:
            if not isinstance(written, Table):
                raise mismatch(written, "a step", ("steps", name))
            if scope.recipes:
                self._take(name)
            if "for_each" not in written.items:
                return self._one(short, "", written, scope, reading)
            with at(("steps", name, "for_each"), written.lines["for_each"]):
                items = _items(written.items["for_each"], scope.bindings, ("steps", name, "for_each"))
                for label in items:
                    self._take(f"{name}.{label}")
            made = []
            for label, item in items.items():
                bindings = replace(scope.bindings, names=scope.bindings.names | {"item": item})
                reading = Reading(scope.attachments)
                made += self._one(short, f".{label}", written, replace(scope, bindings=bindings), reading)
            self._families[name] = made
            if not items:
                self._waits[name] = _own_waits(written, scope) + scope.passed.after
            return made
        except InputError as error:
            if error.file is None:
                note_stored_paths(reading.lines)
                line = error.line
                Origin(scope.source.file, reading.lines).locate(error)
                error.where = error.where or ("steps", name)
                scope.source.blame(error, line or error.line or written.line)
            raise

    def _take(self, name: str) -> None:
        if name in self._taken:
            raise InputError(f"two steps would be named {name!r}; rename one")
        self._taken.add(name)
        if len(self._taken) > EXPANSIONS:
            raise InputError(f"more than the limit of {EXPANSIONS:,} items, uses and steps")

    def _one(self, short: str, suffix: str, written: Table, scope: _Scope, reading: Reading) -> list[str]:
        """A step for one item, or for none."""
        name = scope.bindings.prefix + short + suffix
        where = ("steps", name)
        bindings = replace(scope.bindings, guarded=bool(scope.passed.conditions) or "when" in written.items)
        own = {key: each for key, each in written.items.items() if key not in ("for_each", "with")}
        reading.lines.update({(*where, key): line for key, line in written.lines.items()})
        reading.lines[where] = (
            self._origin.lines.get(("steps", short), written.line) if not scope.recipes else written.line
        )
        if "use" in own:
            if extra := [key for key in own if key not in USING_KEYS]:
                cause = (
                    f"a step with `use` takes only {', '.join(USING_KEYS)}; put {extra[0]!r} in the recipe"
                )
                raise InputError(cause, where=(*where, extra[0]))
        elif "with" in written.items:
            raise InputError(
                "`with` gives a recipe its parameters, so it needs `use`", where=(*where, "with")
            )
        table = filled(replace(written, items=own), bindings, where)
        read = (USING_STEP if "use" in own else RECIPE_STEP if scope.recipes else STEP).read(
            table, where, reading
        )
        values = read if "use" in own else asdict(read)
        with at((*where, "when")):
            passed = _passed_on(values, written, replace(scope, bindings=bindings), short, suffix)
        if "use" in own:
            line = written.lines["use"]
            with at((*where, "use"), line):
                recipe = self._recipe(values["use"], scope, source := scope.source.using(name, line))
            params = _params(recipe, written, bindings, where, source)
            inner = _Scope(
                replace(source, file=str(recipe.path)),
                recipe.attachments,
                Bindings(self.variables, {"params": params}, f"{name}.", recipe.steps),
                passed,
                (*scope.recipes, recipe.path.resolve()),
            )
            self._waits[name] = passed.after
            self._families[name] = [
                made for step, each in recipe.steps.items() for made in self._expand(step, each, inner)
            ]
            return self._families[name]
        if len(self._steps) >= STEPS:
            raise InputError(f"a stack may have at most {STEPS:,} steps, with loops and recipes expanded")
        self._steps[name] = replace(
            with_contents(read, bindings, where),
            group=passed.group,
            after=passed.after,
            watch=passed.watch,
            when=_all_of(passed.conditions),
            rollout=Rollout(**passed.rollout),
            was=passed.was,
        )
        self._origin.lines.update(reading.lines)
        self._origin.sources[where] = scope.source
        for key, (source, line) in passed.places.items():
            self._origin.sources[*where, key], self._origin.lines[*where, key] = source, line
        return [name]

    def _recipe(self, name: str, scope: _Scope, source: Source) -> Recipe:
        path = find_recipe(name, scope.attachments)
        if (real := path.resolve()) in scope.recipes:
            circle = (*scope.recipes[scope.recipes.index(real) :], real)
            raise InputError(f"these recipes form a circle: {' uses '.join(each.name for each in circle)}")
        if len(scope.recipes) >= RECIPE_DEPTH:
            raise InputError(f"recipes use recipes deeper than the limit of {RECIPE_DEPTH} levels")
        if real not in self._recipes:
            try:
                self._recipes[real] = read_recipe(path, scope.attachments)
            except InputError as error:
                replace(source, file=str(path)).blame(error, error.line)
                raise
        return self._recipes[real]

    def _linked(self, name: str, step: Step) -> Step:
        """The step with each loop or use that it mentions replaced by what that became."""
        if not self._families:
            return step
        watch = [each for other in step.watch for each in self._families.get(other, [other])]
        empty = [other for other in step.watch if self._families.get(other) == []]
        after = self._awaited((*step.after, *empty), set())
        return replace(step, after=tuple(dict.fromkeys(after)), watch=tuple(dict.fromkeys(watch)))

    def _awaited(self, names: tuple[str, ...], seen: set[str]) -> Iterator[str]:
        """An empty loop passes on what it would itself have waited for."""
        for name in names:
            if name not in seen:
                seen.add(name)
                yield from self._families.get(name, [name]) or self._awaited(self._waits[name], seen)


def _items(written: Item, bindings: Bindings, where: Where) -> dict[str, Any]:
    """Each item, by its part of a step's name."""
    if isinstance(written, Scalar) and not is_null(written) and "${{" not in written.text:
        written = replace(written, text=f"${{{{ {written.text} }}}}")
    match found := data(written, bindings, where):
        case dict():
            pairs = [
                (key, {"name": key, "key": key, "value": value} | (value if isinstance(value, dict) else {}))
                for key, value in found.items()
            ]
        case list():
            pairs = [(item.get("name") if isinstance(item, dict) else item, item) for item in found]
        case Late():
            raise InputError("it is expanded when the file is read, so it may read only `vars` and `params`")
        case _:
            raise InputError(f"expected a list or a mapping, not {printed(found)[:60]!r}")
    if len(pairs) > STEPS:
        raise InputError(f"it has {len(pairs):,} items, and a stack may have at most {STEPS:,} steps")
    items = {}
    for number, (name, item) in enumerate(pairs, 1):
        if not isinstance(name, str | int | float) or name == "":
            raise InputError(
                f"item {number} has no name: it must be text, a number, or a mapping with `name`"
            )
        if (label := _label(printed(name))) in items:
            raise InputError(f"the item {printed(name)[:60]!r} is there twice")
        items[label] = item
    return items


def _label(name: str) -> str:
    """A name that cannot stand as it is gets a digest, so that it never depends on the other items."""
    if re.fullmatch(r"[\w.@-]+", name) and len(name.encode()) <= _LABEL_BYTES:
        return name
    words = "-".join(re.findall(r"[\w.@]+", name)).encode()[: _LABEL_BYTES // 2].decode(errors="ignore")
    return f"{words}-{digest(name, 8)}".lstrip("-")


def _own_waits(written: Table, scope: _Scope) -> tuple[str, ...]:
    """What a loop with no items is after, as far as that does not depend on an item."""
    table = replace(
        written, items={key: written.items[key] for key in ("after", "watch") if key in written.items}
    )
    names = [
        each for item in table.items.values() for each in ([item] if isinstance(item, Scalar) else item.items)
    ]
    known = [each.text for each in names if isinstance(each, Scalar) and not is_null(each)]
    return tuple(scope.bindings.step(name) for name in known if "${{" not in name)


def _passed_on(values: dict[str, Any], written: Table, scope: _Scope, short: str, suffix: str) -> _Passed:
    """A step's own keys, joined with those from above."""
    above, bindings = scope.passed, scope.bindings
    rollout = {
        key: each for key, each in asdict(values.get("rollout", Rollout())).items() if each is not None
    }
    # A `was` that reads the item is already that item's whole name.
    was = written.items.get("was")
    whole = was is not None and bool(re.search(r"\$\{\{[^}]*\bitem\b", repr(was)))
    names = [short + suffix, *(old if whole else old + suffix for old in values.get("was", ()))]
    prefixes = [bindings.prefix, *(f"{old}." for old in above.was)]
    if len(prefixes) * len(names) > STEPS:
        raise InputError(f"`was` gives a step more than {STEPS:,} earlier names")
    keys = ("group", "after", "watch", "when", "rollout", "was")
    return _Passed(
        values.get("group") or above.group,
        (*map(bindings.step, values.get("after", ())), *above.after),
        (*map(bindings.step, values.get("watch", ())), *above.watch),
        (*above.conditions, *([bindings.expression(values["when"])] if values.get("when") else [])),
        rollout | above.rollout,
        tuple(prefix + name for prefix in prefixes for name in names)[1:],
        above.places | {key: (scope.source, written.lines[key]) for key in keys if key in written.items},
    )


def _all_of(conditions: tuple[str, ...]) -> str | None:
    """One `when` for several. Each may give text, in which the usual spellings of no are false."""
    if len(conditions) < 2:
        return conditions[0] if conditions else None
    return " and ".join(
        f"({each}) and (({each}) is not string or ({each}) | trim | lower not in {FALSE_WORDS})"
        for each in conditions
    )


def _params(
    recipe: Recipe, written: Table, bindings: Bindings, where: Where, source: Source
) -> dict[str, Any]:
    table = written.items.get("with", Table(written.line, {}, {}))
    if is_null(table):
        table = Table(table.line, {}, {})
    if not isinstance(table, Table):
        raise mismatch(table, "a mapping of parameters to values", (*where, "with"))
    params = {}
    for key, item in table.items.items():
        with at((*where, "with", key), table.lines[key]):
            if key not in recipe.params:
                raise unknown(f"parameter of {recipe.path}:", key, recipe.params)
            if not is_null(item):
                params[key] = data(item, bindings, (*where, "with", key))
    for key, default in recipe.params.items():
        if key in params:
            continue
        if is_null(default):
            cause = f"the recipe needs the parameter {key!r} ({recipe.path}:{default.line})"
            raise InputError(cause, where=(*where, "with"))
        try:
            params[key] = data(
                default, Bindings(bindings.variables, {"params": dict(params)}), ("params", key)
            )
        except InputError as error:
            replace(source, file=str(recipe.path)).blame(error, error.line)
            raise
    return params
