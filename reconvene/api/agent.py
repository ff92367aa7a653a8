"""The node agent."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from reconvene.adapters.cipher import AeadCipher
from reconvene.adapters.etcd import EtcdDriver
from reconvene.adapters.host import open_host
from reconvene.adapters.host.layout import Layout
from reconvene.adapters.host.mailbox import leave_signal
from reconvene.adapters.journal import open_journal
from reconvene.adapters.local.confinement import confined
from reconvene.adapters.mqtt.client import MqttTransport
from reconvene.adapters.sources import SystemSources
from reconvene.domain.errors import InputError, RejectedError
from reconvene.domain.limits import REST_SECONDS
from reconvene.domain.wire import Token
from reconvene.domain.work import make_signal
from reconvene.reconciler.agent.context import Handler
from reconvene.reconciler.agent.loop import AgentLoop
from reconvene.reconciler.parts import checked_size
from reconvene.reconciler.ports import QuorumDriver


def checked_rest(heartbeat: float | None) -> float:
    if heartbeat is not None and not 0 < heartbeat <= REST_SECONDS:
        raise InputError(f"--heartbeat must be above 0 and at most {REST_SECONDS} s, not {heartbeat:g}")
    return heartbeat or 0


class Agent:
    """Does one node's work. `dir` holds its journal and the `work` folder in which scripts run.

    A handler is an async function. It gets a `call` action's `with` as keyword arguments, and an `Invocation`
    if it has a parameter named `call`. It may return a mapping of outputs; an exception fails the task.

    Without `allow_host` it refuses reboots, systemd units, and files outside the work folder.

    With `heartbeat` it reports at rest only every so many seconds. `max_message` is the broker's largest packet.
    """

    def __init__(
        self,
        name: str,
        *,
        broker: str,
        dir: str | os.PathLike[str],
        token: str,
        handlers: Mapping[str, Handler] | None = None,
        drivers: Mapping[str, QuorumDriver] | None = None,
        allow_host: bool = True,
        heartbeat: float | None = None,
        max_message: int | None = None,
    ) -> None:
        self._token = Token.parse(token)
        if self._token.node != name:
            raise InputError(f"this token is for node {self._token.node}, not {name}")
        self._rest, self._max_message = checked_rest(heartbeat), checked_size(max_message)
        self._transport = MqttTransport(broker, self._rest)
        self._dir = Path(dir).absolute()
        self._allow_host = allow_host
        self._handlers = dict(handlers or {})
        self._drivers: dict[str, QuorumDriver] = {"etcd": EtcdDriver(self._dir / "work"), **(drivers or {})}

    async def run(self) -> None:
        """Run until cancelled. Scripts and services outlive it, and the next agent in `dir` takes them over."""
        async with open_host(self._dir) as host, open_journal(self._dir / "journal.db") as journal:
            await AgentLoop(
                self._token,
                self._transport,
                journal,
                host if self._allow_host else confined(host, self._dir / "work"),
                SystemSources(),
                AeadCipher(),
                self._handlers,
                self._drivers,
                self._note_warm,
                max_message=self._max_message,
                rest=self._rest,
            ).run()

    def _note_warm(self) -> None:
        with suppress(OSError):
            Layout(self._dir).warm.touch(0o600)


async def signal_agent(
    dir: str | os.PathLike[str],
    attempt: str,
    *,
    fail: bool = False,
    outputs: Mapping[str, str] | None = None,
    timeout: float = 10.0,
) -> None:
    """Signal an attempt through the agent in `dir`, on this machine.

    Raises `RejectedError`, or `WaitTimeoutError` if no answer came; the signal is then still queued.
    """
    signal = make_signal(SystemSources().new_id(), attempt, fail, outputs)
    if rejection := await leave_signal(Path(dir), signal, timeout):
        raise RejectedError(f"the signal was rejected: {rejection}")
