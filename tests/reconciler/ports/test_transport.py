"""What every `Transport` promises, on each broker, real or simulated."""

from contextlib import asynccontextmanager

import anyio
import pytest

from reconvene.adapters.mqtt.broker import embedded_broker
from reconvene.adapters.mqtt.client import MqttTransport
from reconvene.domain.errors import LinkError
from reconvene.domain.limits import MESSAGE_BYTES
from reconvene.replay.world.network import SimBroker, SimTransport
from tests.support.mosquitto import Mosquitto
from tests.support.programs import free_port


class Broker:
    """`running()` has the broker up for a block. `transport` outlasts that."""

    def __init__(self, kind, folder):
        if kind == "embedded":
            port = free_port()
            self.transport = MqttTransport(f"mqtt://127.0.0.1:{port}")
            self.running = lambda: embedded_broker(port=port)
        elif kind == "mosquitto":
            self._server = Mosquitto(folder)
            self.transport = MqttTransport(self._server.url)
        else:
            self._server = SimBroker()
            self._server.stop()
            self.transport = SimTransport(self._server)

    @asynccontextmanager
    async def running(self):
        self._server.start()
        try:
            yield
        finally:
            self._server.stop()


@pytest.fixture(params=["mosquitto", "embedded", "simulated"])
def broker(request, tmp_path):
    return Broker(request.param, tmp_path)


@pytest.fixture
async def transport(broker):
    async with broker.running():
        yield broker.transport


async def gather(connection, count):
    messages = []
    while len(messages) < count:
        arrived = await connection.receive()
        assert arrived
        messages += arrived
    return messages


async def test_a_subscriber_gets_what_its_filter_matches(transport):
    async with (
        transport.connect("f/up/+") as controller,
        transport.connect("f/down/é") as agent,
        transport.connect("other") as sender,
    ):
        await sender.publish([("f/down/b", b"no"), ("f/up/a/b", b"no"), ("g/up/a", b"no")])
        await sender.publish([("f/up/a", b"\xff\0"), ("f/up/b", b"2"), ("f/down/é", b"3")])
        assert sorted(await gather(controller, 2)) == [("f/up/a", b"\xff\0"), ("f/up/b", b"2")]
        assert await gather(agent, 1) == [("f/down/é", b"3")]


async def test_every_subscriber_gets_a_burst_once(transport):
    burst = [("t", b"%03d" % n) for n in range(500)]
    async with transport.connect("t") as first, transport.connect("t") as second:
        await first.publish(burst)
        assert sorted(await gather(first, 500)) == sorted(await gather(second, 500)) == burst


async def test_the_largest_message_arrives_whole(transport):
    message = ("t", bytes(range(256)) * (MESSAGE_BYTES // 256))
    async with transport.connect("t") as connection:
        await connection.publish([message])
        assert await gather(connection, 1) == [message]


async def test_nothing_is_kept_for_a_later_connection(transport):
    async with transport.connect("t") as earlier:
        await earlier.publish([("t", b"old")])
        await earlier.receive()
    async with transport.connect("t") as later:
        await later.publish([("t", b"new")])
        assert await gather(later, 1) == [("t", b"new")]


async def test_a_cancelled_receive_loses_nothing(transport):
    async with transport.connect("t") as connection:
        with anyio.move_on_after(0.01):
            await connection.receive()
        await connection.publish([("t", b"1")])
        assert await gather(connection, 1) == [("t", b"1")]


async def test_an_error_leaves_the_block_as_it_is(transport):
    with pytest.raises(KeyError):
        async with transport.connect("t"):
            raise KeyError


async def test_an_absent_broker_is_a_link_error(broker):
    with pytest.raises(LinkError):
        async with broker.transport.connect("t"):
            pass


async def test_a_stopped_broker_breaks_the_connection_and_a_new_one_works(broker):
    connected = anyio.Event()

    async def stay():
        async with broker.transport.connect("t") as connection:
            connected.set()
            with pytest.raises(LinkError):
                await connection.receive()
            with pytest.raises(LinkError):
                await connection.publish([("t", b"lost")])

    async with anyio.create_task_group() as tasks, broker.running():
        tasks.start_soon(stay)
        await connected.wait()
    async with broker.running(), broker.transport.connect("t") as connection:
        await connection.publish([("t", b"again")])
        assert await gather(connection, 1) == [("t", b"again")]
