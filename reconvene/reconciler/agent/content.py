"""Brings the content that attempts need into the node's folder of blobs, and says what stays there."""

import re
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from hashlib import sha256
from math import inf
from typing import NamedTuple, TypeVar

import anyio
import msgspec

from reconvene.domain import messages as m
from reconvene.domain.content import Blob
from reconvene.domain.errors import ActionError
from reconvene.domain.limits import CONTENT_BYTES, MIB, PARCEL_BYTES, PARCEL_SPANS
from reconvene.domain.values import PREFIX, references, unpack
from reconvene.reconciler.agent.pulling import Parcel, Puller
from reconvene.reconciler.agent.records import Records
from reconvene.reconciler.agent.reporter import Reporter
from reconvene.reconciler.pacing import Alarm, monotonic
from reconvene.reconciler.parcels import Label, Unwrapper
from reconvene.reconciler.ports import Sources
from reconvene.reconciler.ports.blobs import Blobs, Part
from reconvene.reconciler.setbacks import Setbacks

PARCELS_AT_ONCE = 4
"""Of one transfer, and only two if they are full. The first is unwrapped as it comes, and the others wait."""
MISMATCHES = 3
SWEEP_SECONDS = 3600.0
_BLOCK_BYTES = 4096
"""The most that a disk is taken to waste on one file."""

T = TypeVar("T")


class Need(NamedTuple):
    """`base` is the hash of a blob that is probably alike. It does no harm if the node lacks it."""

    blob: Blob
    base: str | None = None


def _checked(blob: Blob) -> Blob:
    """The controller would drop a request for any other, and the attempt would wait for ever."""
    if not (re.fullmatch("[0-9a-f]{64}", blob.sha256) and 0 <= blob.size <= CONTENT_BYTES):
        raise ActionError(f"the content {blob.sha256[:80]!r} has an impossible hash or size")
    return blob


class Content:
    def __init__(self, blobs: Blobs, records: Records, reporter: Reporter, sources: Sources) -> None:
        self._blobs, self._records, self._reporter = blobs, records, reporter
        self.puller = Puller(reporter, sources)
        self._claimed: dict[str, anyio.Event] = {}
        """Each blob that some transfer is bringing, and the end of that transfer."""
        self._sweeping = anyio.Lock(fast_acquire=True)
        self._sweep_at = -inf

    async def fetch(self, needs: Iterable[Need], attempt: str = "", spare: int = 0) -> None:
        """Return once every blob is in `host.content`, however long the link takes. Raises `ActionError`.

        The disk must have room for `spare` more bytes. The progress is shown as that of `attempt`.
        """
        wanted = {_checked(need.blob).sha256: need for need in needs}
        async with self._sweeping:
            lacking = await self._blobs.lacking(wanted)
        size = spare + sum(wanted[name].blob.size - have + _BLOCK_BYTES for name, have in lacking.items())
        if size > (room := await self._blobs.room()):
            raise ActionError(
                f"the disk of the agent's folder is too full: the step needs {size / MIB:,.1f} MiB, "
                f"and {room / MIB:,.1f} MiB are free"
            )
        await self._bring({name: wanted[name] for name in lacking}, attempt, text=False)

    async def keep(self, owner: str, hashes: Iterable[str]) -> None:
        """Say what `owner` needs from now on. What it gives up is dropped once the node is idle."""
        await self._records.retry_on_disk_error(partial(self._blobs.keep, owner, list(dict.fromkeys(hashes))))
        self._sweep_at = -inf

    async def sweep(self, is_wanted: Callable[[str], bool], is_idle: Callable[[], bool]) -> None:
        """Forget the owners that are not wanted. An open attempt may need what it has not claimed yet."""
        async with self._sweeping:
            if not is_idle():
                return
            for owner in await self._blobs.owners():
                if not is_wanted(owner) and is_idle():
                    await self.keep(owner, ())
            if monotonic() >= self._sweep_at and is_idle():
                self._sweep_at = monotonic() + SWEEP_SECONDS
                await self._blobs.sweep()

    async def unpacked(self, value: T, attempt: str = "") -> T:
        """`value`, with the texts that travel by hash put in. Raises `ActionError`."""
        if not (refs := dict.fromkeys(references(value))):
            return value
        if not self._reporter.can_pull:
            return await self._reporter.unpacked(value)
        return unpack(value, {ref: await self._text(ref.removeprefix(PREFIX), attempt) for ref in refs})

    async def _text(self, name: str, attempt: str) -> str:
        while True:
            await self._bring({name: Need(_checked(Blob(name, 0)))}, attempt, text=True)
            async with self._sweeping:
                if await self._blobs.lacking([name]):
                    continue
                if sha256(data := await self._blobs.read(name)).hexdigest() == name:
                    return data.decode()
                await self._blobs.drop([name])

    async def _bring(self, needs: dict[str, Need], attempt: str, text: bool) -> None:
        mismatches = Counter[str]()
        while needs:
            async with self._claim(needs) as ours:
                lacking = await self._blobs.lacking(ours)
                bases = [base for name in lacking if (base := needs[name].base)]
                absent = await self._blobs.lacking(bases)
                transfer = _Transfer(self.puller, self._blobs, self._records, attempt, text)
                for name, have in lacking.items():
                    blob, base = needs[name]
                    # A base that has rotted on this disk would spoil every try.
                    transfer.add(blob, have, "" if not base or base in absent or mismatches[name] else base)
                await transfer.run()
                needs = {name: needs[name] for name in await self._blobs.lacking(needs)}
            mismatches.update(name for name in needs if name in transfer.ended)
            if spoiled := [name for name in needs if mismatches[name] >= MISMATCHES]:
                raise ActionError(
                    f"the content {spoiled[0]} keeps arriving with another checksum; run `reconvene verify`"
                )

    @asynccontextmanager
    async def _claim(self, names: Collection[str]) -> AsyncIterator[list[str]]:
        """Those that no other transfer is bringing, as soon as there are any."""
        while not (ours := [name for name in names if name not in self._claimed]):
            await self._claimed[next(iter(names))].wait()
        self._claimed.update(dict.fromkeys(ours, ended := anyio.Event()))
        try:
            yield ours
        finally:
            for name in ours:
                del self._claimed[name]
            ended.set()


class _Transfer:
    """One pass over some blobs. It may leave some lacking, which the next pass takes up from the disk."""

    def __init__(self, puller: Puller, blobs: Blobs, records: Records, attempt: str, text: bool) -> None:
        self._puller, self._blobs, self._records = puller, blobs, records
        self._attempt, self._text = attempt, text
        self._spans: list[m.Span] = []
        self._done = self._total = 0
        self._changed = Alarm()
        self._coming: deque[Parcel] = deque()
        self._later: deque[list[m.Span]] = deque()
        self._setbacks = Setbacks("cannot fetch content")
        self.ended: set[str] = set()
        """The blobs that arrived to their last byte, or that could not be unwrapped."""

    def add(self, blob: Blob, have: int, base: str) -> None:
        """A text's size is not known before its first parcel."""
        size = have + PARCEL_BYTES if self._text else blob.size
        have = min(have, size)
        self._done, self._total = self._done + have, self._total + blob.size
        for offset in range(have, max(size, have + 1), PARCEL_BYTES):
            self._spans.append(m.Span(blob.sha256, offset, min(PARCEL_BYTES, size - offset), base))

    async def run(self) -> None:
        self._later.extend(_grouped(self._spans))
        try:
            while self._coming or self._later:
                self._look_ahead()
                if not await self._unwrap(self._coming[0]):
                    return
                self._puller.close(self._coming.popleft())
            if self._attempt and self._total:
                await self._puller.tell(m.Arrival(self._attempt, self._total, self._total))
        finally:
            for parcel in self._coming:
                self._puller.close(parcel)

    def _look_ahead(self) -> None:
        while self._later and len(self._coming) < PARCELS_AT_ONCE:
            if sum(span.length for each in self._coming for span in each.spans) > PARCEL_BYTES:
                return
            self._coming.append(self._puller.open(self._later.popleft(), self._changed))

    async def _more(self, parcel: Parcel) -> bytes:
        """The next of its bytes, or none if they cannot be had."""
        while not parcel.outdated:
            shown = self._attempt and self._total > self._done
            progress = m.Arrival(self._attempt, self._done, self._total) if shown else None
            await self._puller.ask(self._coming, progress)
            if (data := parcel.take()) or parcel.is_whole:
                return data
            if parcel.refusal == "missing":
                raise ActionError(
                    "the controller's store lacks content that the step needs; apply the stack again"
                )
            if parcel.refusal or parcel.probes > 2:
                self._setbacks.note("the controller does not send it")
            await self._changed.wait()
        return b""

    async def _unwrap(self, parcel: Parcel) -> bool:
        data = b""
        while b"\n" not in data:
            if not (more := await self._more(parcel)):
                return False
            data += more
        line, _, data = data.partition(b"\n")
        try:
            label = msgspec.json.decode(line, type=Label)
            prefix = [await self._blobs.read(parcel.spans[i].base, *where) for i, *where in label.prefix]
            unwrapper = Unwrapper(b"".join(prefix))
            del prefix
            due = deque(
                (span, span.offset, size) for span, size in zip(parcel.spans, label.sizes, strict=True)
            )
            if self._text:
                self._total = label.sizes[0]
            while True:
                if parts := list(self._parts(due, unwrapper.take(data))):
                    await self._records.retry_on_disk_error(partial(self._blobs.add, parts))
                if not due or not (data := await self._more(parcel)):
                    break
            if due and not parcel.outdated:
                raise ValueError("it ends too soon")
        except ValueError as error:
            self._setbacks.note(f"what arrived cannot be unwrapped: {error}")
            self.ended.update(span.sha256 for span in parcel.spans)
            return False
        return not due

    def _parts(self, due: deque[tuple[m.Span, int, int]], content: bytes) -> Iterator[Part]:
        """Share out content among the spans that are `due`, each with the offset reached and its blob's size."""
        used = 0
        while due:
            span, at, size = due[0]
            left = max(min(span.offset + span.length, size) - at, 0)
            data = content[used : used + left]
            if left and not data:
                return
            used, self._done = used + len(data), self._done + len(data)
            if last := at + len(data) >= size:
                self.ended.add(span.sha256)
            yield Part(span.sha256, at, data, last)
            if len(data) < left:
                due[0] = (span, at + len(data), size)
            else:
                due.popleft()


def _grouped(spans: Sequence[m.Span]) -> Iterator[list[m.Span]]:
    group: list[m.Span] = []
    for span in spans:
        if len(group) == PARCEL_SPANS or sum(each.length for each in group) + span.length > PARCEL_BYTES:
            yield group
            group = []
        group.append(span)
    if group:
        yield group
