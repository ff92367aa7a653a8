import asyncio
import gc
import os
from contextlib import AsyncExitStack, suppress

import aiomqtt
import pytest
from amqtt.session import Session

from reconvene.adapters.mqtt import broker
from reconvene.adapters.mqtt.broker import embedded_broker
from reconvene.adapters.mqtt.client import MqttTransport
from reconvene.domain.errors import InputError
from tests.support.programs import free_port
from tests.support.waiting import until_async

CONNECT = b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x3c\x00\x01a"


def port_of(url):
    return int(url.rpartition(":")[2])


def sessions():
    gc.collect()
    return sum(type(each) is Session for each in gc.get_objects())


async def test_a_taken_port_is_named():
    async with embedded_broker() as url:
        with pytest.raises(InputError, match=f"{port_of(url)}: Address already in use"):
            async with embedded_broker(port=port_of(url)):
                pass


async def test_shutdown_with_clients_leaves_nothing_and_frees_the_port(caplog, recwarn):
    port = free_port()
    for _ in range(2):
        async with AsyncExitStack() as clients, embedded_broker(port=port) as url:
            await clients.enter_async_context(MqttTransport(url).connect("t"))
            _, silent = await asyncio.open_connection("127.0.0.1", port)
            clients.callback(silent.close)
    await until_async(lambda: asyncio.all_tasks() == {asyncio.current_task()})
    assert not caplog.records
    assert not [each for each in recwarn if "amqtt" in each.filename]


async def test_a_client_that_leaves_is_heard_out_and_forgotten():
    async with embedded_broker() as url, MqttTransport(url).connect("up/+") as listener:
        before = sessions()
        for n in range(20):
            async with MqttTransport(url).connect(f"down/{n}/+") as client:
                await client.publish([(f"up/{n}", b"bye")] * 5)
        heard = 0
        while heard < 100:
            heard += len(await listener.receive())
        await until_async(lambda: sessions() <= before)


@pytest.mark.parametrize(
    "said",
    [
        b"",
        b"GET / HTTP/1.1\r\n\r\n",
        CONNECT + b"\x30\xff\xff\xff\x7f\x00\x01t",
        CONNECT + b"\x30\x03\x00\x01$",
    ],
    ids=["nothing", "not MQTT", "too large", "bad topic"],
)
async def test_a_confused_client_is_disconnected_and_disturbs_nobody(said, monkeypatch, caplog):
    async with embedded_broker() as url, MqttTransport(url).connect("t") as bystander:
        before = sessions()
        if not said.startswith(CONNECT):
            monkeypatch.setattr(broker, "CONNECT_SECONDS", 0.1)
        reader, writer = await asyncio.open_connection("127.0.0.1", port_of(url))
        writer.write(said)
        with suppress(ConnectionError):
            await reader.read()
        writer.close()
        await bystander.publish([("t", b"fine")])
        assert await bystander.receive() == [("t", b"fine")]
        await until_async(lambda: sessions() <= before)
    assert not caplog.records


async def test_another_client_may_ask_for_qos_and_retention_but_nothing_is_retained():
    payload = os.urandom(10)
    async with embedded_broker() as url, aiomqtt.Client("127.0.0.1", port_of(url)) as client:
        await client.subscribe("#", qos=1)
        await client.publish("t", payload, qos=1, retain=True)
        assert (await anext(client.messages)).payload == payload
        async with MqttTransport(url).connect("t") as later:
            await client.publish("t", b"new")
            assert await later.receive() == [("t", b"new")]
