"""The trees on a simulated machine. A release is written piece by piece, and only a flush makes it last."""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from reconvene.domain.content import Blob
from reconvene.domain.errors import ActionError
from reconvene.domain.manifest import entries_in
from reconvene.domain.spec import Tree
from reconvene.reconciler.ports.host import TREE_STAMP
from reconvene.replay.world.box import Box
from reconvene.replay.world.process import Process

_Index = dict[str, Blob | None]
"""Each release's manifest, by its name. The one that was last in use comes first."""


class SimTrees:
    def __init__(self, box: Box, process: Process, switching: Callable[[Tree], None]) -> None:
        """`switching` sees each tree just before its link moves, and may raise `ActionError`."""
        self._box, self._disk, self._process, self._switching = box, box.disk, process, switching

    async def _index(self, tree: Tree) -> _Index:
        await self._process.pause()
        if f"text:{tree.path}" in self._disk.seen:
            raise ActionError(f"cannot make the tree {tree.path}: it is a real file")
        return _releases_on(self._box, tree.path)

    async def find(self, tree: Tree) -> str | None:
        return tree.digest if tree.digest in await self._index(tree) else None

    async def manifests(self, tree: Tree) -> Sequence[Blob]:
        await self._process.pause()
        return [manifest for manifest in _releases_on(self._box, tree.path).values() if manifest]

    async def build(self, tree: Tree) -> str:
        index = await self._index(tree)
        try:
            files = _files(self._box, tree)
        except KeyError as error:
            raise ActionError(f"cannot make the tree {tree.path}: the node lacks {error}") from None
        for half in (files[::2], files[1::2]):
            await self._process.write("a part of a release", partial(_write, self._box, tree, half))
        await self._process.write("the flush of a release", self._disk.flush)
        index[tree.digest] = tree.manifest
        await self._process.write("the naming of a release", partial(_save, self._box, tree, index))
        return tree.digest

    async def switch(self, tree: Tree, release: str) -> str:
        def land() -> None:
            self._switching(tree)
            _point_at(self._box, tree, release)

        await self._process.write("the switch of a link", land)
        return TREE_STAMP + release

    async def clear(self, tree: Tree) -> None:
        def land() -> None:
            _save(self._box, tree, kept)
            for name in list(self._disk.seen):
                if name.startswith(top := f"release:{tree.path}:") and name[len(top) :][:64] not in kept:
                    del self._disk.seen[name]
                    self._disk.durable.pop(name, None)
            self._box.fate.on_change(self._box.name)

        kept = dict(list((await self._index(tree)).items())[: tree.keep + 1])
        await self._process.write("the clearing of releases", land)

    async def stamp(self, path: str) -> str | None:
        await self._process.pause()
        return self._disk.seen.get(f"file:{path}")


def _releases_on(box: Box, path: str) -> _Index:
    return msgspec.json.decode(box.disk.seen.get(f"releases:{path}", "{}"), type=_Index)


def install(box: Box, tree: Tree) -> str:
    """Make it as an attempt before the simulation left it. Returns the link's stamp."""
    _write(box, tree, _files(box, tree), sync=True)
    return _point_at(box, tree, tree.digest)


def _files(box: Box, tree: Tree) -> list[tuple[str, bytes]]:
    held = box.content.whole
    entries = entries_in(held[tree.digest]) if tree.manifest else ()
    return [(each.path, held[each.value]) for each in entries if each.kind == "file"]


def _write(box: Box, tree: Tree, files: Sequence[tuple[str, bytes]], sync: bool = False) -> None:
    for path, data in files:
        box.disk.write(f"release:{tree.path}:{tree.digest}/{path}", data.decode(errors="replace"), sync)


def _point_at(box: Box, tree: Tree, release: str) -> str:
    """Returns the link's stamp."""
    _save(box, tree, {release: tree.manifest} | _releases_on(box, tree.path))
    box.disk.write(f"file:{tree.path}", stamp := TREE_STAMP + release, sync=True)
    box.fate.on_change(box.name)
    return stamp


def _save(box: Box, tree: Tree, index: _Index) -> None:
    box.disk.write(f"releases:{tree.path}", msgspec.json.encode(index).decode(), sync=True)
