"""The YAML format, and the JSON of `ansible-inventory --list`, which has lists where YAML has mappings."""

from collections.abc import Iterator

from reconvene.adapters.documents.syntax import parse
from reconvene.adapters.documents.text import located
from reconvene.adapters.documents.tree import Item, Scalar, Sequence, Table, is_null
from reconvene.adapters.inventory.listing import Listing
from reconvene.adapters.inventory.patterns import expand
from reconvene.adapters.inventory.values import variables
from reconvene.domain.errors import InputError, unknown

_KEYS = ("hosts", "vars", "children")


def read_structured(text: str, file: str, listing: Listing) -> None:
    root = parse(text, file)
    if is_null(root):
        return
    if not isinstance(root, Table):
        raise InputError("expected a mapping of groups, such as 'all:'", line=root.line)
    if isinstance(plugin := root.items.get("plugin"), Scalar) and plugin.text:
        raise InputError(
            "inventory plugins are not run; save the output of `ansible-inventory --list` and name that",
            line=plugin.line,
        )
    for name, group in root.items.items():
        if name != "_meta" and not _holds_anchors(name, group):
            _group(name, group, file, listing)
    if isinstance(meta := root.items.get("_meta"), Table) and "hostvars" in meta.items:
        for name, line, item in _entries(meta.items["hostvars"]):
            if name in listing.hosts:
                with located(line=line):
                    listing.add_hosts([name], None, "all", variables(item))


def _holds_anchors(name: str, item: Item) -> bool:
    is_group = is_null(item) or (isinstance(item, Table) and not item.items.keys().isdisjoint(_KEYS))
    return name.startswith(("x-", ".", "_")) and not is_group


def _group(name: str, item: Item, file: str, listing: Listing) -> None:
    listing.add_group(name)
    if isinstance(item, Sequence):
        _hosts(item, name, listing)
    elif isinstance(item, Table):
        for key, value in item.items.items():
            if key == "hosts":
                _hosts(value, name, listing)
            elif key == "vars":
                with located(line=item.lines[key]):
                    for variable, data in variables(value).items():
                        listing.set_variable(name, variable, data)
            elif key == "children":
                for child, line, body in _entries(value):
                    listing.add_child(name, child, file, line)
                    _group(child, body, file, listing)
            else:
                cause = unknown("key", key, _KEYS).cause
                raise InputError(f"in the group {name!r}: {cause}", line=item.lines[key])
    elif not is_null(item):
        raise InputError(f"the group {name!r} must be a mapping of hosts, vars and children", line=item.line)


def _hosts(item: Item, group: str, listing: Listing) -> None:
    for pattern, line, body in _entries(item):
        with located(line=line):
            if len(pattern.split()) > 1:
                raise InputError("a host's name has no spaces; end each host with a colon, as in 'web-1:'")
            listing.add_hosts(*expand(pattern), group, variables(body))


def _entries(item: Item) -> Iterator[tuple[str, int, Item]]:
    """The name, line and body of each entry in a mapping, a list of names or a single name."""
    if isinstance(item, Table):
        yield from ((name, item.lines[name], body) for name, body in item.items.items())
    elif not is_null(item):
        for each in item.items if isinstance(item, Sequence) else [item]:
            if not isinstance(each, Scalar):
                raise InputError("expected a name; write 'name:' with no '- ' before it", line=each.line)
            yield each.text, each.line, Scalar(each.line, "", True)
