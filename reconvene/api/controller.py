"""The controller."""

from contextlib import AsyncExitStack

from reconvene.adapters.cipher import AeadCipher
from reconvene.adapters.mqtt import MqttTransport
from reconvene.adapters.sources import SystemSources
from reconvene.api.addresses import host_and_port
from reconvene.api.fleet import Fleet
from reconvene.domain.errors import InputError
from reconvene.reconciler.controller import ControllerLoop

DEFAULT_LISTEN = "127.0.0.1:1883"


class Controller:
    """Drives a fleet through the broker at `broker`, or else through one of its own at `listen`."""

    def __init__(self, fleet: Fleet, *, broker: str | None = None, listen: str | None = None) -> None:
        if broker and listen:
            raise InputError("give either a broker to use or an address to listen on, not both")
        self._fleet = fleet
        self._transport = MqttTransport(broker) if broker else None
        self._listen = host_and_port(listen or DEFAULT_LISTEN)

    async def run(self) -> None:
        """Run until cancelled, standing by while another leads. Raises `DeposedError` if one takes over."""
        key = self._fleet._key()
        async with AsyncExitStack() as stack:
            if (transport := self._transport) is None:
                from reconvene.adapters.broker import embedded_broker

                transport = MqttTransport(await stack.enter_async_context(embedded_broker(*self._listen)))
            await ControllerLoop(self._fleet._store, transport, key, SystemSources(), AeadCipher()).run()
