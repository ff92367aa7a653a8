import asyncio
import gc
import logging
import os
import socket
import struct
from contextlib import AsyncExitStack, suppress

import aiomqtt
import pytest
from amqtt.broker import RetainedApplicationMessage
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


async def test_a_session_that_asks_to_be_kept_is_forgotten_after_its_goodbye():
    async with embedded_broker() as url:
        before = sessions()
        async with aiomqtt.Client("127.0.0.1", port_of(url), identifier="a", clean_session=False) as client:
            await client.subscribe("t")
        await until_async(lambda: sessions() <= before)


async def test_another_client_may_ask_for_qos_and_retention_but_nothing_is_retained():
    payload = os.urandom(10)
    async with embedded_broker() as url, aiomqtt.Client("127.0.0.1", port_of(url)) as client:
        await client.subscribe("#", qos=1)
        await client.publish("t", payload, qos=1, retain=True)
        assert (await anext(client.messages)).payload == payload
        async with MqttTransport(url).connect("t") as later:
            await client.publish("t", b"new")
            assert await later.receive() == [("t", b"new")]
        assert not any(type(each) is RetainedApplicationMessage for each in gc.get_objects())


@pytest.mark.parametrize("passes", range(12))
async def test_a_client_that_is_cut_off_during_its_handshake_is_forgotten(passes):
    before = sessions()
    async with embedded_broker() as url:
        with socket.create_connection(("127.0.0.1", port_of(url))) as client:
            client.sendall(CONNECT)
            for _ in range(passes):
                await asyncio.sleep(0)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        async with MqttTransport(url).connect("t"):
            pass
        await until_async(lambda: sessions() <= before)


async def test_a_newcomer_and_its_message_cost_the_same_however_many_have_subscribed(caplog):
    """amqtt logs a line for each filter that it looks at."""

    async def lines():
        caplog.clear()
        async with MqttTransport(url).connect("t") as connection:
            await connection.publish([("t", b"1")])
            await connection.receive()
        return len(caplog.records)

    caplog.set_level(logging.DEBUG, "amqtt")
    async with embedded_broker() as url, aiomqtt.Client("127.0.0.1", port_of(url)) as others:
        alone = await lines()
        await others.subscribe([(f"down/{n}", 0) for n in range(200)])
        await lines()
        assert 0 < await lines() < alone + 100


@pytest.mark.parametrize("goodbye", [b"\xe0\x00", b""], ids=["said", "unsaid"])
async def test_a_burst_just_before_a_goodbye_is_delivered(goodbye):
    async with embedded_broker() as url, MqttTransport(url).connect("t") as listener:
        reader, writer = await asyncio.open_connection("127.0.0.1", port_of(url))
        writer.write(CONNECT)
        await reader.readexactly(4)
        writer.write(b"\x30\x03\x00\x01t" * 100 + goodbye)
        writer.write_eof()
        with suppress(ConnectionError):
            await reader.read()
        writer.close()
        heard = 0
        while heard < 100:
            heard += len(await listener.receive())


async def test_a_client_that_has_introduced_itself_outlasts_one_that_has_not(monkeypatch):
    monkeypatch.setattr(broker, "CONNECT_SECONDS", 1)
    async with embedded_broker() as url, MqttTransport(url).connect("t") as connection:
        reader, silent = await asyncio.open_connection("127.0.0.1", port_of(url))
        with suppress(ConnectionError):
            await reader.read()
        silent.close()
        await connection.publish([("t", b"here")])
        assert await connection.receive() == [("t", b"here")]


async def test_a_will_whose_topic_is_a_filter_reaches_nobody():
    async with embedded_broker() as url, MqttTransport(url).connect("+") as listener:
        for topic in (b"#", b"t"):
            reader, writer = await asyncio.open_connection("127.0.0.1", port_of(url))
            writer.write(
                b"\x10\x13\x00\x04MQTT\x04\x06\x00\x3c\x00\x01%b\x00\x01%b\x00\x01w" % (topic, topic)
            )
            await reader.readexactly(4)
            writer.close()
        assert await listener.receive() == [("t", b"w")]


async def test_last_words_outlast_a_sweep_of_ended_sessions(monkeypatch):
    """amqtt sweeps once a second. Here it does so at every pass of the event loop."""
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(0 if seconds == 1 else seconds))
    async with embedded_broker() as url, MqttTransport(url).connect("t") as listener:
        async with MqttTransport(url).connect("other") as client:
            await client.publish([("t", b"bye")] * 50)
        heard = 0
        while heard < 50:
            heard += len(await listener.receive())
