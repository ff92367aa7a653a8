"""Makes a tree's link name the wanted release: one that was kept, or one built from what the node lacks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from reconvene.domain.content import Blob
from reconvene.domain.errors import ActionError, InputError
from reconvene.domain.manifest import Entry, entries_in
from reconvene.domain.spec import Tree
from reconvene.domain.work import Job
from reconvene.reconciler.agent.content import Need
from reconvene.reconciler.agent.context import AgentContext


async def needs_of(agent: AgentContext, actions: Iterable[Job], attempt: str) -> list[Need]:
    """The files of the releases that the node does not have. Their manifests are fetched to find out."""
    needs: list[Need] = []
    for tree in actions:
        if isinstance(tree, Tree) and tree.manifest:
            kept = await agent.host.trees.manifests(tree)
            if tree.manifest not in kept:
                needs += await _listed(agent, tree.manifest, kept, attempt)
    return needs


async def make_current(agent: AgentContext, tree: Tree, attempt: str) -> str:
    """Returns the link's stamp. Raises `ActionError`."""
    trees, patiently = agent.host.trees, agent.records.retry_on_disk_error
    if not (release := await patiently(partial(trees.find, tree))):
        if tree.manifest:
            needs = await _listed(agent, tree.manifest, await trees.manifests(tree), attempt)
            await agent.content.fetch(needs, attempt)
        release = await patiently(partial(trees.build, tree))
    stamp = await patiently(partial(trees.switch, tree, release))
    await patiently(partial(trees.clear, tree))
    return stamp


async def content_of(agent: AgentContext, tree: Tree) -> list[str]:
    """The hashes of all that its kept releases were made from, with which the next one is compared."""
    hashes: dict[str, None] = {}
    for manifest in await agent.host.trees.manifests(tree):
        hashes[manifest.sha256] = None
        hashes.update((entry.value, None) for entry in await _files(agent, manifest))
    return list(hashes)


async def _listed(agent: AgentContext, manifest: Blob, kept: Sequence[Blob], attempt: str) -> list[Need]:
    await agent.content.fetch([Need(manifest, kept[0].sha256 if kept else None)], attempt)
    earlier = await _files(agent, kept[0]) if kept else []
    return list(_needs(await _files(agent, manifest), earlier))


async def _files(agent: AgentContext, manifest: Blob) -> list[Entry]:
    """None, if the node no longer has the manifest whole."""
    with suppress(ActionError, InputError):
        listed = await agent.host.content.read(manifest.sha256)
        return [entry for entry in entries_in(listed) if entry.kind == "file"]
    return []


def _needs(files: list[Entry], earlier: list[Entry]) -> Iterator[Need]:
    """A new path may be an old one under another version number, or in another folder."""
    paths, same = {entry.path for entry in files}, {entry.path: entry.value for entry in earlier}
    gone = {
        guise: entry.value for entry in earlier if entry.path not in paths for guise in _guises(entry.path)
    }
    for entry in files:
        base = same.get(entry.path) or next(filter(None, map(gone.get, _guises(entry.path))), None)
        yield Need(entry.blob, base)


def _guises(path: str) -> tuple[str, str]:
    return "/" + re.sub(r"\d+", "", path), path.rpartition("/")[2]
