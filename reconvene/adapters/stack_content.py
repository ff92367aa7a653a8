"""A stack as a program holds it, whose steps bring their own content, and as it is stored, with blobs."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from functools import cache, partial
from hashlib import sha256
from io import BytesIO
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from reconvene.adapters.documents.tree import EXPANDED_BYTES
from reconvene.adapters.tree_sources import with_trees_read
from reconvene.domain.content import Attached, Blob, Opener, blobs_of, pieces
from reconvene.domain.inlining import inlined
from reconvene.domain.limits import INLINE_CHARS, MIB
from reconvene.domain.manifest import blobs_in
from reconvene.domain.spec import File, Stack


def self_contained(stack: Stack) -> Stack:
    """A stack just read, with steps that work in any other: files have `base64`, or blobs that know their source."""
    openers = stack.attached.openers if stack.attached else {}
    attached, room = Attached(), EXPANDED_BYTES

    def read(blob: Blob) -> bytes:
        return b"".join(pieces(blob, openers[blob], MIB))

    @cache
    def text_of(blob: Blob) -> str | None:
        nonlocal room
        if (length := (blob.size + 2) // 3 * 4) > room:
            return None
        room -= length
        return b64encode(read(blob)).decode()

    @cache
    def with_files(manifest: Blob) -> dict[Blob, Opener]:
        named = {manifest, *blobs_in(read(manifest))}
        return {blob: opener for blob, opener in openers.items() if blob in named}

    def contained(action: Any) -> Any:
        for blob in blobs_of(action):
            if isinstance(action, File) and action.base64_sha256 and (text := text_of(blob)):
                return inlined(action, text)
            blob.sources.update({blob: openers[blob]} if isinstance(action, File) else with_files(blob))
            attached.openers |= blob.sources
        return action

    return replace(_with_actions(stack, contained), attached=attached) if openers else stack


def with_content_attached(stack: Stack) -> Stack:
    """The stack with blobs in place of trees' sources and of long `base64`, and their bytes in `attached`."""
    if not isinstance(stack, Stack):
        return stack  # validation says what is wrong with it
    stack, attached = with_trees_read(stack), Attached()

    @cache
    def blob_of(text: str) -> tuple[Blob, str] | None:
        try:
            data = b64decode(text)
        except ValueError:
            return None
        # An older agent is sent the blob encoded afresh, which must be the very text that the fingerprint names.
        if b64encode(data) != (encoded := text.encode()):
            return None
        attached.openers[blob := Blob.of(data)] = partial(BytesIO, data)
        return blob, sha256(encoded).hexdigest()

    def stored(action: Any) -> Any:
        match action:
            case File(base64=str(text), blob=None, base64_sha256=None) if len(text) > INLINE_CHARS:
                if found := blob_of(text):
                    return replace(action, base64=None, blob=found[0], base64_sha256=found[1])
            case Struct():
                for blob in blobs_of(action):
                    attached.openers |= blob.sources
        return action

    changed = _with_actions(stack, stored)
    if not attached.openers:
        return stack
    attached.openers = (stack.attached.openers if stack.attached else {}) | attached.openers
    return replace(changed, attached=attached)


def _with_actions(stack: Stack, change: Callable[[Any], Any]) -> Stack:
    steps = {name: replace(step, do=tuple(map(change, step.do))) for name, step in stack.steps.items()}
    return replace(stack, steps=steps)
