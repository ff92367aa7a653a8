"""The blobs of `file` actions. A node keeps each path's present and previous one: to go back, and as a base."""

from collections.abc import Callable, Iterable, Sequence

from reconvene.domain.spec import File, Tree
from reconvene.domain.work import Job
from reconvene.reconciler.agent.content import Need
from reconvene.reconciler.agent.context import AgentContext
from reconvene.reconciler.agent.records import Records
from reconvene.reconciler.pacing import monotonic

UNWATCHED_SECONDS = 24 * 3600.0
_OWNER = "attached\0"


def owner_of(task: str, file: File | Tree) -> str:
    return f"{_OWNER}{task}\0{file.path}"


async def fetch(
    agent: AgentContext, task: str, actions: Iterable[Job], attempt: str, also: Sequence[Need] = ()
) -> None:
    """`also` comes in the same transfer. The disk must have room for the copies that `file` actions make too."""
    needs = [
        Need(action.blob, next(iter(await agent.host.content.kept(owner_of(task, action))), None))
        for action in actions
        if isinstance(action, File) and action.blob
    ]
    if needs or also:
        await agent.content.fetch([*also, *needs], attempt, spare=sum(need.blob.size for need in needs))


async def keep(agent: AgentContext, task: str, file: File) -> None:
    if file.blob:
        earlier = await agent.host.content.kept(owner_of(task, file))
        latest = list(dict.fromkeys([file.blob.sha256, *earlier]))
        await agent.content.keep(owner_of(task, file), latest[:2])


class Owners:
    """A task that the controller no longer has watched may be gone, or may only be waiting for its next run."""

    def __init__(self, records: Records, is_watched: Callable[[str], bool]) -> None:
        self._records, self._is_watched = records, is_watched
        self._unwatched_since: dict[str, float] = {}

    def is_wanted(self, owner: str) -> bool:
        if not owner.startswith(_OWNER):
            return True
        _, task, path = owner.split("\0", 2)
        installed, since = self._records.tasks.get(task), self._unwatched_since.pop(owner, monotonic())
        if self._is_watched(task) and installed and path in installed.files:
            return True
        if wanted := monotonic() < since + UNWATCHED_SECONDS:
            self._unwatched_since[owner] = since
        return wanted
