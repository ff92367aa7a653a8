"""Finds out why messages do not pass through a broker that has accepted the connection.

A broker drops what its ACL denies without a word, but tells what became of a message if it is asked.
Asking repeats messages that were sent before, which the protocol allows, so no peer sees anything new.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from math import inf

import anyio

from reconvene.domain.limits import KIB
from reconvene.domain.names import CONTROLLER_USER
from reconvene.domain.wire import is_piece
from reconvene.reconciler.pacing import Alarm, back_off, monotonic
from reconvene.reconciler.ports.transport import Receipt

Inquire = Callable[[Sequence[tuple[str, bytes]]], Awaitable[Sequence[Receipt]]]

PATIENCE_SECONDS = 5.0
"""A shorter silence needs no explanation."""
LINGER_SECONDS = 60.0
"""By then a broker has dropped a client that died without a word."""
_SAMPLES = 16
_SAMPLE_BYTES = 16 * KIB
"""A larger message is not repeated, since it may be the very one that a slow link is busy with."""


def _denied(topic: str) -> str:
    return f"the broker's ACL denies this user publishing to {topic}"


class ControllerAccess:
    """Asks while the controller is sending or hears nothing. A fleet at rest costs no question."""

    def __init__(self, subscription: str, has_quiet_nodes: Callable[[], bool]) -> None:
        self._subscription, self._has_quiet_nodes = subscription, has_quiet_nodes
        self._echo_topic = subscription.removesuffix("+") + CONTROLLER_USER
        self._vacant_topic = f"{subscription.removesuffix('up/+')}down/{CONTROLLER_USER}"
        self._samples: dict[str, tuple[bytes, float]] = {}
        """The last message on each of the latest topics, and when it was sent."""
        self._sent_at = self._heard_at = -inf
        self._echoed = asyncio.Event()

    def sent(self, topic: str, payload: bytes) -> None:
        if len(payload) <= _SAMPLE_BYTES and not is_piece(payload):
            self._sent_at = monotonic()
            self._samples.pop(topic, None)
            self._samples[topic] = (payload, self._sent_at)
            if len(self._samples) > _SAMPLES:
                del self._samples[next(iter(self._samples))]

    def heard(self, topic: str) -> bool:
        """Returns whether the message is a node's."""
        if topic == self._echo_topic:
            self._echoed.set()
            return False
        self._heard_at = monotonic()
        return True

    async def watch(self, inquire: Inquire, tell: Callable[[str], None]) -> None:
        """For as long as one connection lasts, `tell` what is wrong, or "" if nothing is."""
        began, asked_at, trouble = monotonic(), -inf, ""
        self._heard_at = -inf
        await anyio.sleep(PATIENCE_SECONDS / 5)
        while True:
            now = monotonic()
            silent = now > self._heard_at + PATIENCE_SECONDS and not self._has_quiet_nodes()
            # Agents that were heard may have died since, and still be subscribed.
            overdue = now > max(began + PATIENCE_SECONDS, self._heard_at + LINGER_SECONDS)
            if trouble or silent or self._sent_at >= asked_at:
                asked_at = now
                tell(trouble := await self._diagnose(inquire, silent, overdue))
            await anyio.sleep(PATIENCE_SECONDS * (1 if trouble or now < began + LINGER_SECONDS else 3))

    async def _diagnose(self, inquire: Inquire, silent: bool, overdue: bool) -> str:
        heard_at = self._heard_at
        # While others are heard, a topic that is no longer written to may be that of a removed node.
        oldest = -inf if silent else monotonic() - LINGER_SECONDS
        self._samples = {topic: each for topic, each in self._samples.items() if each[1] >= oldest}
        samples = sorted((topic, each[0]) for topic, each in self._samples.items())
        self._echoed.clear()
        echo, vacant, *receipts = await inquire(
            [(self._echo_topic, b""), (self._vacant_topic, b""), *samples]
        )
        fates = {topic: receipt for (topic, _), receipt in zip(samples, receipts, strict=True)}
        if denied := [topic for topic, fate in fates.items() if fate == "denied"]:
            everywhere = vacant == "denied" and len(denied) == len(fates)
            return _denied(self._vacant_topic.replace(CONTROLLER_USER, "+") if everywhere else denied[0])
        if not silent:
            return ""
        if vacant == "denied" and not fates:
            return _denied(self._vacant_topic.replace(CONTROLLER_USER, "+"))
        if echo == "accepted":
            with anyio.move_on_after(PATIENCE_SECONDS):
                await self._echoed.wait()
        if self._heard_at != heard_at:
            return ""
        if echo == "accepted" and not self._echoed.is_set():
            return f"the broker's ACL denies this user reading {self._subscription}"
        # A subscriber to the vacant topic listens to everything, and is no sign of an agent.
        if overdue and vacant != "accepted" and "accepted" in fates.values():
            whom = "them publishing to" if self._echoed.is_set() else "this user reading, or them writing,"
            return f"agents are subscribed, but none is heard; the broker's ACL may deny {whom} {self._subscription}"
        return ""


class AgentAccess:
    """Asks only while an answer is overdue."""

    def __init__(self, subscription: str) -> None:
        self._subscription = subscription
        self._sample: tuple[str, bytes] | None = None
        self._due = inf
        self._changed = Alarm()

    def expect(self, sample: tuple[str, bytes], seconds: float) -> None:
        """`sample` has been sent, and should be answered within `seconds`."""
        self._sample = sample
        if self._due == inf:
            self._due = monotonic() + seconds
            self._changed.ring(seconds)

    def answered(self) -> None:
        if monotonic() >= self._due:
            self._changed.ring()
        self._due = inf

    def sent(self, topic: str, payload: bytes) -> None:
        pass

    def heard(self, topic: str) -> bool:
        return True

    async def watch(self, inquire: Inquire, tell: Callable[[str], None]) -> None:
        tries, self._due = 0, inf
        while True:
            await self._changed.wait()
            if (sample := self._sample) is None or monotonic() < (due := self._due):
                tries = 0
                tell("")
                if self._due < inf:
                    self._changed.ring(self._due - monotonic())
                continue
            receipt: Receipt = "unknown"
            if len(sample[1]) <= _SAMPLE_BYTES:
                [receipt] = await inquire([sample])
            if self._due == due:
                tell(self._explain(sample[0], receipt))
            self._changed.ring(back_off(tries, PATIENCE_SECONDS, LINGER_SECONDS, 0))
            tries += 1

    def _explain(self, topic: str, receipt: Receipt) -> str:
        match receipt:
            case "denied":
                return _denied(topic)
            case "unheard":
                return f"no controller answers: none is subscribed to {topic} at this broker"
            case "accepted":
                return (
                    "no controller answers, though one is subscribed: the broker's ACL may deny this user "
                    f"reading {self._subscription}, or else the controller's log has the cause"
                )
            case "unknown":
                return (
                    "no controller answers: check that one runs at this broker, that this node's token is "
                    f"current, and that no ACL denies {topic} or {self._subscription}"
                )
