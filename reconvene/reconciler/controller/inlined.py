"""Serves stored content as base64, to agents that lack the feature `content`."""

from base64 import b64encode
from collections.abc import Callable

from reconvene.domain import messages as m
from reconvene.domain.content import Blob
from reconvene.domain.errors import FormatError, StoreError
from reconvene.domain.inlining import base64_reference
from reconvene.domain.limits import CHUNK_BYTES
from reconvene.domain.spec import File
from reconvene.projections.render.want import work_of
from reconvene.projections.state import State
from reconvene.reconciler.pacing import Alarm
from reconvene.reconciler.ports import Content
from reconvene.reconciler.setbacks import Setbacks


class InlinedFetches:
    """One fetch waits for each node and reference. An agent repeats one that goes unanswered."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[str, str], tuple[Blob, int]] = {}
        self._alarm = Alarm()

    def take(self, state: State, node: str, fetch: m.Fetch) -> None:
        """Only what the node's open attempts name is served."""
        for current in state.open_on(node):
            for action in work_of(state, current.issued).actions:
                if isinstance(action, File) and action.blob and base64_reference(action) == fetch.ref:
                    self._waiting[node, fetch.ref] = action.blob, fetch.offset
                    self._alarm.ring()

    async def serve(self, content: Content, send: Callable[[str, m.Chunk], None]) -> None:
        setbacks = Setbacks("reading content")
        while True:
            await self._alarm.wait()
            while self._waiting:
                node, ref = next(iter(self._waiting))
                blob, offset = self._waiting.pop((node, ref))
                try:
                    send(node, await _chunk(content, ref, blob, offset))
                    setbacks.clear()
                except (StoreError, FormatError) as error:
                    setbacks.note(error)


async def _chunk(content: Content, ref: str, blob: Blob, offset: int) -> m.Chunk:
    """Each three bytes make four characters."""
    group, within = divmod(offset, 4)
    data = await content.read(blob.sha256, min(group * 3, blob.size), CHUNK_BYTES // 4 * 3)
    return m.Chunk(ref, offset, (blob.size + 2) // 3 * 4, b64encode(data)[within:])
