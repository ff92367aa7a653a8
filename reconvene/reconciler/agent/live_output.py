"""Sends what an attempt prints while it runs. A silent attempt costs no task and no message."""

import anyio
from anyio.abc import TaskGroup

from reconvene.domain.messages import Output
from reconvene.reconciler.agent.reporter import Reporter
from reconvene.reconciler.agent.transcript import Transcript
from reconvene.reconciler.pacing import Alarm

OUTPUT_DELAY_SECONDS = 0.05
"""Output waits this long for a result to travel with."""


class LiveOutput:
    """It sends for as long as it is entered."""

    def __init__(self, reporter: Reporter, tasks: TaskGroup, attempt: str, transcript: Transcript) -> None:
        self._reporter, self._tasks, self._attempt, self._transcript = reporter, tasks, attempt, transcript
        self._sender: tuple[anyio.CancelScope, Alarm] | None = None

    def __enter__(self) -> None:
        self._transcript.on_growth = self._grown
        if self._transcript.end:
            self._grown()

    def __exit__(self, *_: object) -> None:
        self._transcript.on_growth = None
        if self._sender:
            self._sender[0].cancel()

    def _grown(self) -> None:
        if self._sender is None:
            self._sender = (anyio.CancelScope(), Alarm())
            self._tasks.start_soon(self._keep_sending, *self._sender)
        self._sender[1].ring()

    async def _keep_sending(self, scope: anyio.CancelScope, due: Alarm) -> None:
        """Again and again: any message may be lost, and the last words of an attempt that hangs matter most."""
        with scope:
            while True:
                await due.wait()
                await anyio.sleep(OUTPUT_DELAY_SECONDS)
                await self._reporter.send(Output(self._attempt, self._transcript.end, self._transcript.text))
                due.ring(2 * self._reporter.heartbeat)
