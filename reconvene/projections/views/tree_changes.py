"""What differs between two trees, in a few lines."""

from collections import Counter
from collections.abc import Callable

from reconvene.domain.content import Blob
from reconvene.domain.manifest import Entry, entries_in
from reconvene.domain.spec import Tree

ENTRIES_SHOWN = 10


def tree_changes(old: Tree | None, new: Tree, read: Callable[[Blob], bytes | None]) -> list[str]:
    """`read` gives a manifest, if it is at hand."""
    before, after = _entries(old, read), _entries(new, read)
    lines = [f"--- {new.path if old else '/dev/null'}", f"+++ {new.path}"]
    lines += [*([f"-{_summary(old, before)}"] if old else []), f"+{_summary(new, after)}"]
    if before is None or after is None:
        return lines
    changes = {
        path: "added" if path not in before else "removed" if path not in after else "changed"
        for path in sorted(before.keys() | after.keys())
        if before.get(path) != after.get(path)
    }
    counts = Counter(changes.values())
    lines.append(f"@@ {', '.join(f'{counts[how]:,} {how}' for how in ('added', 'changed', 'removed'))} @@")
    for path, how in list(changes.items())[:ENTRIES_SHOWN]:
        sign = {"added": "+", "removed": "-", "changed": "~"}[how]
        lines.append(f"{sign} {path if path.isprintable() else repr(path)}")
    if len(changes) > ENTRIES_SHOWN:
        lines.append(f"[and {len(changes) - ENTRIES_SHOWN:,} more]")
    return lines


def _entries(tree: Tree | None, read: Callable[[Blob], bytes | None]) -> dict[str, Entry] | None:
    listed = read(tree.manifest) if tree and tree.manifest else None
    return {entry.path: entry for entry in entries_in(listed)} if listed else None


def _summary(tree: Tree, entries: dict[str, Entry] | None) -> str:
    name = f"tree {tree.digest[:16]}"
    if entries is None:
        return f"[{name} from {tree.url}]" if tree.url else f"[{name}]"
    files = [entry.size for entry in entries.values() if entry.kind == "file"]
    return f"[{name}: {len(files):,} file{'s' * (len(files) != 1)}, {sum(files):,} bytes]"
