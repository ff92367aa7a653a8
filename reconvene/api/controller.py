"""The controller."""

import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress

import anyio

from reconvene.adapters.cipher import AeadCipher
from reconvene.adapters.joining.authority import FleetAuthority
from reconvene.adapters.joining.files import url_holding
from reconvene.adapters.listener import is_loopback
from reconvene.adapters.mqtt.client import MqttTransport
from reconvene.adapters.sources import SystemSources
from reconvene.adapters.webhook import Webhook
from reconvene.api.addresses import host_and_port
from reconvene.api.fleet import Fleet
from reconvene.domain.errors import InputError, StoreError
from reconvene.domain.events import CONTROLLER
from reconvene.domain.names import CONTROLLER_USER
from reconvene.reconciler.controller.courier import Courier
from reconvene.reconciler.controller.joins import Joins
from reconvene.reconciler.controller.loop import ControllerLoop
from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.notices import checked_kinds
from reconvene.reconciler.parts import checked_size
from reconvene.reconciler.ports import Transport

DEFAULT_LISTEN = "127.0.0.1:1883"
_STANDBY_POLL_SECONDS = 0.25
_HANDOVER_SECONDS = 6.0
"""How long a controller that has stopped leading may go on holding its broker's port."""

log = logging.getLogger("reconvene")


def courier_for(url: str | None, kinds: Iterable[str] | None) -> Courier | None:
    if url is None and kinds is not None:
        raise InputError("kinds of notice are chosen, but there is no URL to notify")
    return None if url is None else Courier(Webhook(url), checked_kinds(kinds), SystemSources())


class Controller:
    """Drives a fleet through the broker at `broker`, or else through one of its own at `listen`.

    Given neither, it uses the broker of `Fleet.init_broker`, if there is one.

    With `metrics`, a `HOST:PORT`, it serves `/metrics` for Prometheus and `/health` there.
    `max_message` is the broker's largest packet, in bytes.
    `notify` is a URL to POST notices to: those of the kinds in `notify_on`, or else all.
    """

    def __init__(
        self,
        fleet: Fleet,
        *,
        broker: str | None = None,
        listen: str | None = None,
        metrics: str | None = None,
        max_message: int | None = None,
        notify: str | None = None,
        notify_on: Iterable[str] | None = None,
    ) -> None:
        if broker and listen:
            raise InputError("give either a broker to use or an address to listen on, not both")
        self._fleet, self._max_message = fleet, checked_size(max_message)
        self._transport = MqttTransport(broker) if broker else None
        self._may_choose = not (broker or listen)
        self._listen = host_and_port(listen or DEFAULT_LISTEN)
        self._metrics = host_and_port(metrics) if metrics else None
        self._courier = courier_for(notify, notify_on)

    async def run(self) -> None:
        """Run until cancelled, standing by while another leads. Raises `DeposedError` if one takes over."""
        key, store = self._fleet._key(), self._fleet._store
        if standby := await self._is_led():
            log.warning("another controller leads; standing by to take over")
        async with AsyncExitStack() as stack:
            authority = FleetAuthority(key)
            transport = (
                self._transport
                or await self._chosen_broker(authority)
                or await self._start_broker(stack, standby)
            )
            loop = ControllerLoop(
                store,
                transport,
                key,
                SystemSources(),
                AeadCipher(),
                anyio.to_thread.run_sync,
                self._max_message,
            )
            loop.joins = Joins(key, authority, SystemSources())
            loop.courier = self._courier
            if self._metrics:
                from reconvene.adapters.metrics import serve_metrics

                await stack.enter_async_context(serve_metrics(loop, store, *self._metrics))
            await loop.run()

    async def _is_led(self) -> bool:
        with suppress(StoreError):
            return await self._fleet._store.has_leader()
        return False

    async def _chosen_broker(self, authority: FleetAuthority) -> Transport | None:
        ledger = Ledger(self._fleet._store, SystemSources(), CONTROLLER)
        if not (self._may_choose and (broker := (await ledger.refresh()).broker)):
            return None
        with url_holding(broker, authority.certificate, authority.for_client(CONTROLLER_USER)) as url:
            return MqttTransport(url)

    async def _start_broker(self, stack: AsyncExitStack, standby: bool) -> Transport:
        """A standby waits for the port, which may be the leader's."""
        from reconvene.adapters.mqtt.broker import embedded_broker

        give_up = anyio.current_time() + standby * _HANDOVER_SECONDS
        while True:
            try:
                url = await stack.enter_async_context(embedded_broker(*self._listen))
                break
            except InputError:
                if standby and await self._is_led():
                    give_up = anyio.current_time() + _HANDOVER_SECONDS
                if anyio.current_time() >= give_up:
                    raise
            await anyio.sleep(_STANDBY_POLL_SECONDS)
        if not is_loopback(self._listen[0]):
            log.warning(
                "the embedded broker listens on %s, without TLS and for anyone: messages cannot be forged, "
                "but all in them except secrets can be read; use Mosquitto on a network that you do not trust",
                self._listen[0],
            )
        return MqttTransport(url)
