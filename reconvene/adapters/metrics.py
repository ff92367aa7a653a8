"""A controller's `/metrics` and `/health`. Everything is worked out when it is asked for."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any, get_args

import anyio
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from reconvene.adapters.listener import listen
from reconvene.adapters.web.connections import QuietConnection
from reconvene.adapters.web.server import serving
from reconvene.domain.errors import Error
from reconvene.domain.version import VERSION
from reconvene.domain.views import StackState, TaskState
from reconvene.projections.planner.survey import survey
from reconvene.projections.views.status import node_status, stack_status
from reconvene.reconciler.controller.loop import ControllerLoop
from reconvene.reconciler.ports import Store

REQUEST_SECONDS = 10.0
STORE_PROBE_SECONDS = 2.0
FRESH_SECONDS = 1.0
"""The figures of a large fleet, which are costly, are reused for this long."""
_FEW_NODES = 100
_NO_BROKER = "the broker is out of reach"
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


@asynccontextmanager
async def serve_metrics(loop: ControllerLoop, store: Store, host: str, port: int) -> AsyncIterator[None]:
    with listen("the metrics endpoint", host, port) as listener:
        async with serving(_Endpoint(loop, store), listener, _Connection):
            yield


class _Connection(QuietConnection):
    """Anyone may connect, and uvicorn's own would wait for ever for a request."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._hang_up = asyncio.get_running_loop().call_later(REQUEST_SECONDS, transport.abort)
        super().connection_made(transport)

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client such as `nc` closes its half after the request, and still wants the answer."""
        return self.cycle is not None

    def connection_lost(self, exc: Exception | None) -> None:
        self._hang_up.cancel()
        super().connection_lost(exc)


class _Endpoint:
    def __init__(self, loop: ControllerLoop, store: Store) -> None:
        self._loop, self._store = loop, store
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._registry.register(self)
        self._fleet: list[Metric] = []
        self._fresh_until = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, kind, body = await self._answer(scope["method"], scope["path"])
        await Response(body, status, {"Content-Type": kind, "Connection": "close"})(scope, receive, send)

    async def _answer(self, method: str, path: str) -> tuple[HTTPStatus, str, bytes]:
        if method not in ("GET", "HEAD"):
            return HTTPStatus.NOT_IMPLEMENTED, "text/plain", b"only GET and HEAD are served\n"
        if path == "/metrics":
            return HTTPStatus.OK, _PROMETHEUS_TEXT, generate_latest(self._registry)
        if path not in ("/health", "/healthz"):
            return HTTPStatus.NOT_FOUND, "text/plain", b"there are /metrics and /health\n"
        problem = await self._problem()
        role = "leader" if self._loop.leading else "standby"
        health = {"healthy": problem is None, "role": role, "problem": problem}
        if problem == _NO_BROKER and self._loop.link.trouble:
            health["cause"] = self._loop.link.trouble
        body = json.dumps(health) + "\n"
        return HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK, "application/json", body.encode()

    async def _problem(self) -> str | None:
        if self._loop.trouble:
            return self._loop.trouble
        try:  # an idle leader, or a standby, would not notice that the store is gone
            with anyio.fail_after(STORE_PROBE_SECONDS):
                await self._store.read(0, 1)
        except TimeoutError:
            return f"the log did not answer within {STORE_PROBE_SECONDS:g} s"
        except Error as error:
            return str(error)
        if not self._loop.leading:
            return None
        return (self._loop.link.trouble or None) if self._loop.link.is_up else _NO_BROKER

    def collect(self) -> Iterator[Metric]:
        loop = self._loop
        yield _gauge("build_info", "The controller's release.", {(VERSION,): 1}, "version")
        yield _gauge("leading", "1 for the active controller, 0 for a standby.", {(): loop.leading})
        yield _gauge("store_failing", "1 while the log refuses the controller.", {(): bool(loop.trouble)})
        if not loop.leading:
            return
        yield _gauge("broker_connected", "1 while the broker is in reach.", {(): loop.link.is_up})
        yield _gauge("log_position", "The last position of the log.", {(): loop.ledger.state.position})
        pending = len(loop.ledger.state.outbox)
        yield _gauge("notices_pending", "Notices that the receiver has yet to take.", {(): pending})
        yield CounterMetricFamily(
            "reconvene_messages_dropped",
            "Messages that were malformed, too large or not signed by a current token.",
            loop.exchange.dropped,
        )
        if len(loop.ledger.state.nodes) <= _FEW_NODES or anyio.current_time() >= self._fresh_until:
            self._fleet = list(_fleet_metrics(loop))
            self._fresh_until = anyio.current_time() + FRESH_SECONDS
        yield from self._fleet


def _fleet_metrics(loop: ControllerLoop) -> Iterator[Metric]:
    state = loop.ledger.state
    nodes = [node_status(state, name, {}) for name in state.nodes]
    links = Counter({(link,): 0 for link in ("unknown", "online", "offline", "conflict", "ahead")})
    links.update((node.link,) for node in nodes)
    yield _gauge("nodes", "Nodes, by what is heard from their agents.", links, "link")
    troubled = sum(node.problem is not None for node in nodes)
    yield _gauge("nodes_troubled", "Nodes for which `node list` shows a problem.", {(): troubled})
    yield _gauge("attempts_open", "Attempts in flight.", {(): sum(map(len, state.attempts.values()))})
    stacks = [stack_status(state, each) for each in survey(state, loop.cache).stacks.values()]
    revisions = {(stack.name,): stack.revision for stack in stacks}
    yield _gauge("stack_revision", "The current revision.", revisions, "stack")
    states = {(stack.name, each): stack.state == each for stack in stacks for each in get_args(StackState)}
    yield _gauge("stack_state", "1 for the state that the stack is in.", states, "stack", "state")
    tasks = {
        (stack.name, name, each): step.counts.get(each, 0)
        for stack in stacks
        for name, step in stack.steps.items()
        for each in get_args(TaskState)
    }
    yield _gauge("tasks", "Tasks, by state.", tasks, "stack", "step", "state")


def _gauge(name: str, meaning: str, values: Mapping[Any, int], *labels: str) -> Metric:
    gauge = GaugeMetricFamily(f"reconvene_{name}", meaning, labels=labels)
    for label_values, value in values.items():
        gauge.add_metric(label_values, value)
    return gauge
