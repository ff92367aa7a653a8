"""A broker, a folder and one program, with the controller's half of the conversation."""

import secrets
import shlex
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import anyio
import msgspec

from reconvene.adapters.mqtt.broker import embedded_broker
from reconvene.adapters.mqtt.client import MqttTransport
from reconvene.conformance.program import Program
from reconvene.conformance.rules import BreachError, UndecidedError
from reconvene.domain import messages as m
from reconvene.domain import wire
from reconvene.domain.work import Result

HOST, NODE = "127.0.0.1", "candidate"
LOOK_SECONDS, RESEND_SECONDS = 0.05, 0.5

T = TypeVar("T")
Json = dict[str, Any]


class Stage:
    program: Program

    def __init__(self, folder: Path, timeout: float) -> None:
        self.folder, self._timeout = folder, timeout
        self.token = wire.Token.issue(secrets.token_bytes(32), NODE, 0)
        self.up = wire.topic(self.token.fleet, "up", NODE)
        self.down = wire.topic(self.token.fleet, "down", NODE)
        self.reports: list[m.Report] = []
        """Those of the present process, from its first answer on."""
        self.fetches: list[m.Fetch] = []
        self.is_greeted = self.has_spoken = False
        self.position = self.port = 0
        self.gate = folder / "gate"
        """A gated script runs for as long as this file exists, so none outlives the folder."""
        self.link = AsyncExitStack()

    @property
    def latest(self) -> m.Report:
        return self.reports[-1]

    async def start_broker(self) -> str:
        url = await self.link.enter_async_context(embedded_broker(HOST, self.port))
        self.port = int(url.rpartition(":")[2])
        self._connection = await self.link.enter_async_context(MqttTransport(url).connect(self.up))
        return url

    async def start(self) -> None:
        """Start the program, after killing it if it runs. Only the new process can echo the new nonce."""
        self.program.kill()
        self.is_greeted = self.has_spoken = False
        self.program.start()
        await self.until("a first message", lambda: self.has_spoken)
        self.reports = [await self.challenge()]
        self.is_greeted = True

    # Going out

    async def publish(self, payload: bytes) -> None:
        await self._connection.publish([(self.down, payload)])

    async def send(self, *messages: Json) -> None:
        for message in messages:
            await self.publish(wire.sign_body(self.token.key, self.down, msgspec.json.encode(message)))

    async def challenge(self, nonce: str = "") -> m.Report:
        """The answer to a new nonce shows that the program has read all that was sent before."""
        nonce, start = nonce or secrets.token_hex(8), len(self.reports)
        return await self.until(
            "a report with the nonce of a challenge",
            lambda: next((each for each in self.reports[start:] if each.nonce == nonce), None),
            {"type": "challenge", "nonce": nonce},
        )

    def assignment(self, *orders: Json, **fields: Any) -> Json:
        self.position += 10
        return {
            "type": "assignment",
            "session": self.latest.session,
            "position": self.position,
            "mark": f"mark-{self.position}",
            "confirm": True,
            "heard": self.latest.sequence,
            "heartbeat": m.HEARTBEAT_SECONDS,
            "orders": orders,
        } | fields

    async def assign(self, *orders: Json, **fields: Any) -> Json:
        """Send an assignment until it is confirmed."""
        sent = self.assignment(*orders, **fields)
        await self.until(
            "a report with the position and mark of an assignment",
            lambda: (self.latest.position, self.latest.mark) == (sent["position"], sent["mark"]),
            sent,
        )
        return sent

    def order(self, attempt: str, then: str = "", **work: Any) -> Json:
        """Its script leaves a line each time that it starts."""
        if "run" not in self.latest.features:
            raise UndecidedError("the check needs the `run` action, which is not among its features")
        script = f"echo ran >> {shlex.quote(str(self.folder / attempt))}\n{then}"
        work |= {"actions": [{"action": "run", "script": script}], "sync": False}
        return {"attempt": attempt, "stack": "conform", "step": attempt, "work": work}

    # Coming in

    def runs(self, attempt: str) -> int:
        file = self.folder / attempt
        return file.read_bytes().count(b"\n") if file.exists() else 0

    async def result(self, attempt: str) -> Result:
        return await self.until(
            f"the result of attempt `{attempt}`",
            lambda: next(filter(None, (result_in(each, attempt) for each in self.reports)), None),
        )

    async def until(self, what: str, found: Callable[[], T | None], *resent: Json) -> T:
        deadline, due = anyio.current_time() + self._timeout, 0.0
        while not (value := found()):
            self.program.check_alive()
            if (now := anyio.current_time()) > deadline:
                raise UndecidedError(f"waited {self._timeout:g}s for {what}")
            if now >= due:
                due = now + RESEND_SECONDS
                await self.send(*resent)
            with anyio.move_on_after(LOOK_SECONDS):
                for _, payload in await self._connection.receive():
                    self._hear(payload)
        return value

    def _hear(self, payload: bytes) -> None:
        self.has_spoken = True
        message = wire.read(self.token.key, self.up, payload, wire.UP)
        if message is None:
            raise BreachError("it sent a message with a wrong signature", 1)
        if isinstance(message, wire.Malformed) and not message.is_of_unknown_type:
            raise BreachError(f"it sent a malformed message: {message.why}", 1)
        if isinstance(message, m.Fetch):
            self.fetches.append(message)
        elif isinstance(message, m.Report):
            last = self.latest if self.is_greeted else None
            if last and message.session == last.session and message.sequence <= last.sequence:
                raise BreachError(f"sequence {message.sequence} came after {last.sequence}", 5)
            self.reports.append(message)


def result_in(report: m.Report, attempt: str) -> Result | None:
    return next((each.result for each in report.attempts if each.attempt == attempt), None)


@asynccontextmanager
async def staged(command: Sequence[str], timeout: float) -> AsyncIterator[Stage]:
    with TemporaryDirectory(prefix="reconvene-conform-", ignore_cleanup_errors=True) as name:
        stage = Stage(Path(name), timeout)
        (token_file := stage.folder / "token").write_text(stage.token.text + "\n")
        (own := stage.folder / "dir").mkdir()
        async with stage.link:
            settings = {"broker": await stage.start_broker(), "host": HOST, "port": str(stage.port)}
            settings |= {"node": NODE, "token_file": str(token_file), "dir": str(own)}
            stage.program = Program(command, settings, stage.folder / "output")
            try:
                yield stage
            finally:
                stage.program.kill()
