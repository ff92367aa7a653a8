"""The trees that steps own. What builds them is imported only when one is needed, for the agent's memory."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from anyio.from_thread import check_cancelled
from anyio.to_thread import run_sync

from reconvene.adapters.host.disk import Draft, as_action_error
from reconvene.domain import manifest
from reconvene.domain.content import Blob
from reconvene.domain.errors import ActionError, InputError
from reconvene.domain.spec import Tree
from reconvene.reconciler.ports.blobs import Blobs
from reconvene.reconciler.ports.host import TREE_STAMP

if TYPE_CHECKING:
    from reconvene.adapters.host.releases import Releases

T = TypeVar("T")


class LocalTrees:
    def __init__(self, work: Path, blobs: Blobs) -> None:
        self._work, self._blobs = work, blobs

    async def _with_releases(self, tree: Tree, use: Callable[["Releases"], T]) -> T:
        from reconvene.adapters.host.releases import open_releases

        def run() -> T:
            with open_releases(self._work, tree.path) as releases:
                return use(releases)

        try:
            with as_action_error(f"make the tree {tree.path}"):
                return await run_sync(run)
        except InputError as error:
            raise ActionError(f"cannot make the tree {tree.path}: {error}") from None

    async def find(self, tree: Tree) -> str | None:
        return await self._with_releases(tree, lambda releases: releases.find(tree.digest, check_cancelled))

    async def manifests(self, tree: Tree) -> list[Blob]:
        from reconvene.adapters.host.releases import kept_manifests

        return await run_sync(kept_manifests, self._work / tree.path)

    async def build(self, tree: Tree) -> str:
        from reconvene.adapters.archives import Archive
        from reconvene.adapters.host import unpacking

        with ExitStack() as opened:
            if tree.url:
                from reconvene.adapters.host.download import download

                draft = await self._with_releases(
                    tree, lambda releases: opened.enter_context(closing(Draft(releases.folder / "download")))
                )
                with as_action_error(f"make the tree {tree.path}"):
                    await download(tree.url, tree.digest, draft.fd)

            def fill(top: Path) -> list[manifest.Entry]:
                if tree.url:
                    with open(draft.fd, "rb", closefd=False) as file:
                        return unpacking.from_archive(top, Archive(file, check_cancelled), check_cancelled)
                with self._blobs.open(tree.digest) as stream:
                    if Blob.of(listed := stream.read()) != tree.manifest:
                        raise unpacking.SpoiltError(tree.digest)
                return unpacking.from_blobs(top, manifest.checked(listed), self._blobs.open, check_cancelled)

            try:
                return await self._with_releases(tree, lambda releases: releases.build(tree.digest, fill))
            except unpacking.SpoiltError as error:
                await self._blobs.drop([str(error)])
                raise ActionError(
                    f"cannot make the tree {tree.path}: the node's copy of the content {error} was damaged, "
                    "and a retry fetches it again"
                ) from None

    async def switch(self, tree: Tree, release: str) -> str:
        return TREE_STAMP + await self._with_releases(tree, lambda releases: releases.switch(release))

    async def clear(self, tree: Tree) -> None:
        await self._with_releases(tree, lambda releases: releases.clear(tree.keep))

    async def stamp(self, path: str) -> str | None:
        return await run_sync(_look, self._work / path, abandon_on_cancel=True)


def _look(path: Path) -> str | None:
    try:
        path.stat()
        return TREE_STAMP + os.readlink(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return f"no link: {error.strerror}"
