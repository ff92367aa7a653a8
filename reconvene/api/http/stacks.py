"""A stack as it travels: what it says, where it was written, and no path for the server to read."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from io import BytesIO
from typing import Any

import msgspec
from msgspec import NODEFAULT, Struct
from msgspec.structs import asdict, replace

from reconvene.domain.content import Attached, Blob, pieces
from reconvene.domain.errors import InputError, Where
from reconvene.domain.limits import MANIFEST_BYTES, MIB, PLAN_FILES_BYTES
from reconvene.domain.spec import Origin, Source, Stack, Tree
from reconvene.projections.validation import as_stored, check_stack
from reconvene.projections.views.preview import DIFF_CHARS
from reconvene.reconciler.content import named_in


class Lines(Struct, frozen=True, omit_defaults=True):
    """Where the parts of a stack stand in the client's files. It only labels errors and warnings."""

    file: str
    lines: tuple[tuple[Where, int], ...] = ()
    sources: tuple[tuple[Where, Source], ...] = ()
    empty_inventory: bool = False
    added: tuple[tuple[tuple[str, ...], "Lines"], ...] = ()
    attached: dict[str, str] = {}
    silenced: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, origin: Origin) -> "Lines":
        brought = defaultdict(list)
        for name, other in origin.added.items():
            brought[id(other)].append(name)
        return cls(
            _label(origin.file),
            tuple(origin.lines.items()),
            tuple(
                (where, Source(_label(source.file), tuple(map(_label, source.uses))))
                for where, source in origin.sources.items()
            ),
            origin.empty_inventory,
            tuple((tuple(names), cls.of(origin.added[names[0]])) for names in brought.values()),
            {text: _label(path) for text, path in origin.attached.items()},
            tuple((_label(file), line) for file, line in origin.silenced),
        )

    def origin(self) -> Origin:
        origin = Origin(self.file, dict(self.lines))
        origin.sources, origin.silenced = dict(self.sources), set(self.silenced)
        origin.empty_inventory, origin.attached = self.empty_inventory, self.attached
        for names, lines in self.added:
            origin.added |= dict.fromkeys(names, lines.origin())
        return origin


def _label(path: str) -> str:
    return path.encode(errors="backslashreplace").decode()


SentStack: Any = msgspec.defstruct(
    "SentStack",
    [
        *(
            (
                each.name,
                each.type,
                each.default if each.default_factory is NODEFAULT else each.default_factory(),
            )
            for each in msgspec.structs.fields(Stack)
            if each.name not in ("origin", "attached")
        ),
        ("origin", Lines | None, None),
    ],
    namespace={"__doc__": Stack.__doc__},
    omit_defaults=True,
)


def sent(stack: Stack) -> Struct:
    """For a stack whose content is attached. Raises `InputError`."""
    if not isinstance(stack, Stack):
        check_stack(stack)
    fields = asdict(as_stored(replace(stack, origin=None, attached=None), Stack))
    del fields["attached"]
    made: Struct = SentStack(**fields | {"origin": stack.origin and Lines.of(stack.origin)})
    return made


def received(sent: Any) -> Stack:
    """Raises `InputError` if it names a path on this machine, which `Fleet` would read."""
    stack = Stack(**asdict(sent) | {"origin": sent.origin and sent.origin.origin()})
    for where, tree in trees_in(stack).items():
        if tree.source is not None:
            cause = "the server reads no path of its own; upload the files, and give their `manifest`"
            raise InputError(cause, where=(*where, "source"))
        if tree.manifest and not 0 <= tree.manifest.size <= MANIFEST_BYTES:
            raise InputError(f"a manifest may have at most {MANIFEST_BYTES // MIB} MiB", where=where)
    return stack


def trees_in(stack: Stack) -> dict[Where, Tree]:
    return {
        ("steps", name, "do", index, "tree"): action
        for name, step in stack.steps.items()
        for index, action in enumerate(step.do)
        if isinstance(action, Tree)
    }


def files_for_diffs(stack: Stack) -> list[bytes]:
    """The manifests and small files that a plan may show, as far as they fit. This blocks."""
    openers = stack.attached.openers if stack.attached else {}
    manifests = {tree.manifest for tree in trees_in(stack).values()}
    files, room = [], PLAN_FILES_BYTES
    for blob in sorted(named_in(stack).keys() & openers.keys(), key=lambda blob: blob.size):
        if blob.size <= room and (blob in manifests or blob.size <= DIFF_CHARS):
            files.append(b"".join(pieces(blob, openers[blob], MIB)))
            room -= blob.size
    return files


def with_files(stack: Stack, files: Mapping[Blob, bytes]) -> Stack:
    attached = Attached()
    attached.openers = {blob: partial(BytesIO, data) for blob, data in files.items()}
    return replace(stack, attached=attached)
