"""Pulls the bytes of parcels over a link that may lose, repeat and reorder them.

Silence never repeats a request, since the answer may only be waiting its turn on a slow line. It sends a probe,
which asks for no bytes. The controller answers a parcel's requests in order, so one that is still open when a later
one has been answered is lost, and only then are its bytes asked for again.
"""

import logging
from collections.abc import Iterator, Sequence
from itertools import count
from math import inf
from typing import NamedTuple

from reconvene.domain import messages as m
from reconvene.reconciler.agent.reporter import Reporter
from reconvene.reconciler.agent.window import Window
from reconvene.reconciler.pacing import Alarm, back_off, monotonic
from reconvene.reconciler.ports import Sources

FIRST_PROBE_SECONDS = 1.0
LONGEST_PROBE_SECONDS = 15.0

log = logging.getLogger("reconvene")


class _Request(NamedTuple):
    offset: int
    length: int
    at: float
    arrived_then: int


class Parcel:
    """One that is on its way. `changed` is rung whenever there may be something to take or to ask."""

    def __init__(self, name: int, spans: Sequence[m.Span], changed: Alarm) -> None:
        self.name, self.spans, self.changed = name, tuple(spans), changed
        self.size: int | None = None
        self.edition = ""
        self.taken = 0
        self.pieces: dict[int, bytes] = {}
        self.requests: dict[int, _Request] = {}
        self.described = False
        self.probes = 0
        self.probe_at = inf
        self.refusal = ""
        self.outdated = False
        """The controller has wrapped it anew into other bytes, which do not fit those that have arrived."""

    @property
    def is_whole(self) -> bool:
        return self.taken == self.size

    def take(self) -> bytes:
        """The bytes that have arrived and that follow those taken before."""
        taken = bytearray()
        for offset in sorted(self.pieces):
            if offset <= self.taken:
                taken += (fresh := self.pieces.pop(offset)[self.taken - offset :])
                self.taken += len(fresh)
        return bytes(taken)

    def gap(self, longest: int) -> tuple[int, int] | None:
        """The offset and length of the first bytes that have neither arrived nor been asked for."""
        if self.refusal or (self.size is None and self.requests):
            return None
        known = [(offset, len(data)) for offset, data in self.pieces.items()]
        known += [(each.offset, each.length) for each in self.requests.values() if each.length]
        at = self.taken
        for offset, length in [*sorted(known), (longest if self.size is None else self.size, 0)]:
            if offset > at:
                return at, min(offset - at, longest)
            at = max(at, offset + length)
        return None


class Puller:
    """All of an agent's transfers share one window."""

    def __init__(self, reporter: Reporter, sources: Sources) -> None:
        self._reporter, self._sources = reporter, sources
        self._window = Window()
        self._parcels: dict[int, Parcel] = {}
        self._serials: Iterator[int] | None = None

    def _serial(self) -> int:
        """They start by chance, so that an answer to an earlier agent fits no request of this one."""
        self._serials = self._serials or count(int(self._sources.random() * 2**31))
        return next(self._serials)

    def open(self, spans: Sequence[m.Span], changed: Alarm) -> Parcel:
        parcel = Parcel(self._serial(), spans, changed)
        self._parcels[parcel.name] = parcel
        return parcel

    def close(self, parcel: Parcel) -> None:
        self._give_up(self._parcels.pop(parcel.name))

    def reconnected(self) -> None:
        """What was on its way went with the connection."""
        for parcel in self._parcels.values():
            self._give_up(parcel)
            parcel.probes = 0
            parcel.changed.ring()

    def _give_up(self, parcel: Parcel, through: float = inf) -> None:
        for serial in [serial for serial in parcel.requests if serial <= through]:
            self._window.flying -= parcel.requests.pop(serial).length

    async def ask(self, parcels: Sequence[Parcel], progress: m.Arrival | None) -> None:
        """Send what is due for one transfer. It may always have one request open, so none starves another."""
        window, now, pulls = self._window, monotonic(), []
        if not self._reporter.link.is_up:
            return
        for parcel in parcels:
            while (window.has_room or not any(each.requests for each in parcels)) and (
                gap := parcel.gap(window.piece)
            ):
                if not parcel.requests:
                    self._expect(parcel, now)
                pulls.append(self._request(parcel, *gap, now, progress))
            if parcel.requests or parcel.refusal:
                if now >= parcel.probe_at:
                    parcel.probes += 1
                    self._expect(parcel, now)
                    pulls.append(self._request(parcel, 0, 0, now, progress))
                parcel.changed.ring(parcel.probe_at - now)
        for pull in pulls:
            await self._reporter.send(pull)

    async def tell(self, finished: m.Arrival) -> None:
        """It asks for nothing, and gets no answer."""
        await self._reporter.send(m.Pull(0, 0, progress=finished))

    def _expect(self, parcel: Parcel, now: float) -> None:
        first = FIRST_PROBE_SECONDS + 2 * self._window.round_trip
        parcel.probe_at = now + back_off(parcel.probes, first, LONGEST_PROBE_SECONDS, 0)

    def _request(
        self, parcel: Parcel, offset: int, length: int, now: float, progress: m.Arrival | None
    ) -> m.Pull:
        parcel.requests[serial := self._serial()] = _Request(offset, length, now, self._window.arrived)
        self._window.ask(length, now)
        spans, parcel.described = () if parcel.described else parcel.spans, True
        return m.Pull(serial, parcel.name, offset, length, spans, progress)

    def hear(self, piece: m.Piece) -> None:
        parcel, now, window = self._parcels.get(piece.parcel), monotonic(), self._window
        if parcel is None:
            return
        parcel.changed.ring()
        if request := parcel.requests.get(piece.serial):
            self._give_up(parcel, piece.serial)
            parcel.refusal = "" if piece.refusal == "undescribed" else piece.refusal
            if piece.refusal:
                self._give_up(parcel)
                parcel.described = False
            else:
                parcel.probes = 0
            if piece.data:
                window.measure(len(piece.data), request.at, request.arrived_then, now)
                if len(piece.data) < min(request.length, piece.size - piece.offset):
                    window.largest_piece = len(piece.data)
            self._expect(parcel, now)
            if not piece.refusal:
                parcel.outdated |= parcel.edition not in ("", piece.edition)
                parcel.size, parcel.edition = piece.size, piece.edition
        fresh = piece.offset + len(piece.data) > parcel.taken
        if (
            fresh
            and piece.edition == parcel.edition
            and len(piece.data) > len(parcel.pieces.get(piece.offset, b""))
        ):
            parcel.pieces[piece.offset] = piece.data
