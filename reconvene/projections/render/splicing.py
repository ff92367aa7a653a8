"""Names a node's text by its hash, without putting the text together."""

from collections.abc import Mapping
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from reconvene.domain.limits import SHARED_CHARS
from reconvene.domain.splices import Item, Piece, is_splice, splice
from reconvene.domain.values import PREFIX, Packed, reference
from reconvene.domain.work import SECRET_MARK


class _Shared(NamedTuple):
    ref: str
    ascii: memoryview | None
    has_secrets: bool


class Splicer:
    """A text is hashed only if `values`, which are those of the state, lack its splice."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self._shared: dict[str, _Shared] = {}
        self._head: list[Item] = []
        self._head_hash = sha256()
        self.packed: dict[str, Packed] = {}
        """What each stand-in is to be packed as."""

    @cached_property
    def _known(self) -> dict[str, str]:
        return {value: ref for ref, value in self._values.items() if is_splice(value)}

    def text(self, pieces: list[Piece]) -> str:
        """The text, or for a long one a stand-in: its reference, and then the secrets that it has."""
        shared = sum([end - start for text, start, end in pieces if len(text) > SHARED_CHARS])
        is_one_value = len(pieces) == 1 and pieces[0] == Piece.of(pieces[0].text)
        if is_one_value or shared <= SHARED_CHARS:
            return "".join(map(Piece.read, pieces))
        items: list[Item] = []
        values, secrets, head = {}, set(), 0
        for piece in pieces:
            if len(piece.text) > SHARED_CHARS:
                known = self._about(piece.text)
                items.append((known.ref, piece.start, piece.end))
                values[known.ref], head, has_secrets = piece.text, len(items), known.has_secrets
            else:
                items.append(piece.read())
                has_secrets = SECRET_MARK in piece.text
            if has_secrets:
                secrets.update(piece.read().split(SECRET_MARK)[1::2])
        if (ref := self._known.get(value := splice(items))) is None:
            ref = self._known[value] = self._hash(pieces, items, head)
        marks = "".join([f"{SECRET_MARK}{name}{SECRET_MARK}" for name in sorted(secrets)])
        self.packed[stand_in := ref + marks] = Packed(ref, {ref: value, **values})
        return stand_in

    def _about(self, text: str) -> _Shared:
        if text not in self._shared:
            data = memoryview(text.encode()) if text.isascii() else None
            self._shared[text] = _Shared(reference(text), data, SECRET_MARK in text)
        return self._shared[text]

    def _hash(self, pieces: list[Piece], items: list[Item], head: int) -> str:
        """The first `head` pieces are hashed again only if they differ from those of the last text."""
        if items[:head] != self._head:
            self._head, self._head_hash = items[:head], sha256()
            for piece in pieces[:head]:
                data = self._shared[piece.text].ascii if piece.text in self._shared else None
                self._head_hash.update(data[piece.start : piece.end] if data else piece.read().encode())
        whole = self._head_hash.copy()
        whole.update("".join(map(Piece.read, pieces[head:])).encode())
        return PREFIX + whole.hexdigest()
