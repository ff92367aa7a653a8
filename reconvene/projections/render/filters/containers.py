"""Filters of lists and mappings. Those that treat lists as sets keep the order of first appearance."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from reconvene.projections.render.metering import data

_LIST_MERGES: dict[str, Callable[[list[Any], list[Any]], list[Any]]] = {
    "replace": lambda old, new: new,
    "keep": lambda old, new: old,
    "append": lambda old, new: old + new,
    "prepend": lambda old, new: new + old,
    "append_rp": lambda old, new: _without(old, new) + new,
    "prepend_rp": lambda old, new: new + _without(old, new),
}


def _identity(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _identity(each)) for key, each in value.items())
    return tuple(map(_identity, value)) if isinstance(value, list) else value


def distinct(items: Iterable[Any], key: Callable[[Any], Any] = lambda each: each) -> list[Any]:
    first: dict[Hashable, Any] = {}
    for each in items:
        first.setdefault(_identity(key(each)), each)
    return list(first.values())


def _without(items: Iterable[Any], others: Iterable[Any]) -> list[Any]:
    unwanted = set(map(_identity, others))
    return [each for each in items if _identity(each) not in unwanted]


def difference(items: Any, others: Any) -> list[Any]:
    return distinct(_without(items, others))


def _flatten(items: Any, levels: int | None = None, skip_nulls: bool = True) -> list[Any]:
    flat = []
    for each in items:
        if isinstance(each, list) and (levels is None or levels > 0):
            flat += data(_flatten(each, levels and levels - 1, skip_nulls))
        elif not (skip_nulls and each in (None, "None", "null")):
            flat.append(each)
    return flat


def _combine(*mappings: Any, recursive: bool = False, list_merge: str = "replace") -> dict[Any, Any]:
    if list_merge not in _LIST_MERGES:
        raise ValueError(f"`list_merge` is one of {', '.join(_LIST_MERGES)}")

    def merge(into: dict[Any, Any], other: Any) -> dict[Any, Any]:
        if not isinstance(other, dict):
            raise ValueError("`combine` takes mappings")
        for key, new in other.items():
            old = into.get(key)
            if recursive and isinstance(old, dict) and isinstance(new, dict):
                new = merge(old, new)
            elif isinstance(old, list) and isinstance(new, list):
                new = data(_LIST_MERGES[list_merge](old, new))
            into[key] = new
        return into

    result: dict[Any, Any] = {}
    for each in _flatten(mappings, 1):
        merge(result, each)
    return result


def _dict2items(mapping: Any, key_name: str = "key", value_name: str = "value") -> list[Any]:
    if not isinstance(mapping, dict):
        raise ValueError("`dict2items` takes a mapping")
    return [{key_name: key, value_name: value} for key, value in mapping.items()]


def _items2dict(items: Any, key_name: str = "key", value_name: str = "value") -> dict[Any, Any]:
    if not all(isinstance(each, dict) and key_name in each and value_name in each for each in items):
        raise ValueError(f"`items2dict` takes a list of mappings with {key_name!r} and {value_name!r}")
    return {each[key_name]: each[value_name] for each in items}


def _subelements(items: Any, path: Any, skip_missing: bool = False) -> Iterator[Any]:
    for each in items.values() if isinstance(items, dict) else items:
        inner = each
        for key in path.split(".") if isinstance(path, str) else path:
            if key not in inner and not skip_missing:
                raise ValueError(f"`subelements` found an item without {key!r}")
            inner = inner[key] if key in inner else []  # noqa: SIM401 (it may be a list)
        yield from ((each, part) for part in inner)


def _listed(generate: Callable[..., Iterable[Any]]) -> Callable[..., list[Any]]:
    """Each row is paid for as it is made, since there may be no end of them."""
    return lambda *arguments, **named: [data(row) for row in generate(*arguments, **named)]


FILTERS: dict[str, Callable[..., Any]] = {
    "combine": _combine,
    "dict2items": _dict2items,
    "items2dict": _items2dict,
    "rekey_on_member": lambda items, key: {
        each[key]: each for each in (items.values() if isinstance(items, dict) else items)
    },
    "flatten": _flatten,
    "subelements": _listed(_subelements),
    "zip": _listed(zip),
    "zip_longest": _listed(itertools.zip_longest),
    "product": _listed(lambda *lists, repeat=1: itertools.product(*lists * len(data(range(repeat))))),
    "union": lambda items, others: distinct([*items, *others]),
    "difference": difference,
    "intersect": lambda items, others: difference(items, _without(items, others)),
    "symmetric_difference": lambda items, others: difference(items, others) + difference(others, items),
}
