import asyncio
import os
import resource
import signal
import socket
import traceback
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import anyio
import psutil
import pytest

from reconvene.adapters.mqtt import client as mqtt
from reconvene.adapters.mqtt import mended
from reconvene.adapters.mqtt.broker import embedded_broker
from reconvene.adapters.mqtt.client import MqttTransport
from reconvene.domain.errors import InputError, LinkError
from tests.support.certificates import Authority
from tests.support.mosquitto import Mosquitto
from tests.support.waiting import until_async

SECRET = "hunter2"


async def echo(url, payload=b"hello"):
    async with MqttTransport(url).connect("t") as connection:
        await connection.publish([("t", payload)])
        assert await connection.receive() == [("t", payload)]


@asynccontextmanager
async def answering(answer):
    """A server that is no broker: it says `answer` and hangs up, or with `None` says nothing."""

    async def serve(reader, writer):
        await reader.read(-1 if answer is None else 1_000)
        writer.write(answer or b"")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("mqtt://broker", "mqtt://broker:1883"),
        (f"mqtts://ann:{SECRET}@broker/", "mqtts://broker:8883"),
        ("mqtt://[::1]:7", "mqtt://[::1]:7"),
    ],
)
def test_a_transport_prints_as_its_address(url, shown):
    assert str(MqttTransport(url)) == shown


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("broker:1883", "must look like"),
        ("http://ann:{}@broker", "must look like"),
        ("mqtt://", "must look like"),
        ("mqtt://a..b", "must look like"),
        ("mqtt://ann:{}@broker:99999", "must look like"),
        ("mqtt://ann:{}/x@broker", "%2F"),
        ("mqtt://ann:{}?x@broker", "%3F"),
        ("mqtt://:{}@broker", "no user"),
        ("mqtt://ann@broker?password={}", "unknown option"),
        ("mqtt://ann:{}@broker?password_file=x", "both"),
        ("mqtt://ann@broker?password_file=missing", "missing: cannot read"),
        ("mqtt://broker?ca=x", "mqtts://"),
        ("mqtts://broker?ca=missing", "missing: cannot read"),
        ("mqtts://broker?ca=/dev/null", "no PEM certificate"),
        ("mqtts://broker?cert=/dev/null", "not a PEM certificate"),
        ("mqtts://broker?key=/dev/null", "no cert"),
    ],
)
def test_a_bad_url_is_refused_without_showing_the_password(url, cause):
    with pytest.raises(InputError, match=cause) as caught:
        MqttTransport(url.format(SECRET))
    assert SECRET not in "".join(traceback.format_exception(caught.value))


async def test_nothing_waits_for_the_keep_alive_to_be_sent(mosquitto, monkeypatch):
    monkeypatch.setattr(mended, "_KEEPALIVE_CHECK_SECONDS", 10_000)
    await echo(mosquitto.url)


async def test_a_password_comes_from_the_url_or_a_file(tmp_path):
    (file := tmp_path / "pass+word").write_text("p@ss/é\r\n")
    with Mosquitto(tmp_path, passwords={"ann": "p@ss/é"}) as broker:
        await echo(f"mqtt://ann:p%40ss%2Fé@127.0.0.1:{broker.port}")
        await echo(f"mqtt://ann@127.0.0.1:{broker.port}?password_file={file}")
        with pytest.raises(LinkError, match="Not authorized") as caught:
            await echo(f"mqtt://ann:{SECRET}@127.0.0.1:{broker.port}")
        assert SECRET not in str(caught.value)


async def test_tls_checks_both_sides(tmp_path, authority):
    client = authority.client()
    identity = f"cert={client.cert}&key={client.key}"
    with Mosquitto(tmp_path, authority=authority, client_certificates=True) as broker:
        await echo(f"{broker.url}?ca={authority.ca}&{identity}", os.urandom(5_000_000))
        with pytest.raises(LinkError, match="certificate verify failed"):
            await echo(f"{broker.url}?ca={Authority(tmp_path / 'other').ca}&{identity}")
        with pytest.raises(LinkError):
            await echo(f"{broker.url}?ca={authority.ca}")


@pytest.mark.parametrize(
    "answer", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\x20\x02\x00\x00", b"\x30\x00"]
)
async def test_a_server_that_is_no_broker_is_a_link_error(answer):
    async with answering(answer) as url:
        with pytest.raises(LinkError):
            await echo(url)


async def test_a_silent_server_is_given_up_on(monkeypatch):
    monkeypatch.setattr(mqtt, "HANDSHAKE_SECONDS", 0.05)
    async with answering(None) as url:
        with pytest.raises(LinkError, match="no answer"):
            await echo(url)


async def test_a_frozen_broker_breaks_even_a_publish_that_is_stuck(mosquitto, monkeypatch):
    monkeypatch.setattr(mqtt, "KEEPALIVE_SECONDS", 1)
    monkeypatch.setattr(mended, "_KEEPALIVE_CHECK_SECONDS", 0.1)
    with pytest.raises(LinkError, match="not answered a ping"):
        async with MqttTransport(mosquitto.url).connect("t") as connection:
            mosquitto.process.send_signal(signal.SIGSTOP)
            while True:
                await connection.publish([("t", bytes(1_000_000))])


async def test_cancelling_at_any_moment_leaves_no_socket_task_or_log_line(mosquitto, caplog):
    for attempt in range(200):
        with anyio.move_on_after(attempt / 50_000):
            await echo(mosquitto.url)
    await until_async(
        lambda: (
            not any(c.raddr and c.raddr.port == mosquitto.port for c in psutil.Process().net_connections())
        )
    )
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert not caplog.records


@asynccontextmanager
async def subscribed():
    """A connection, and the socket at the broker's end of it. What is sent on that has arrived at once."""
    loop = asyncio.get_running_loop()

    async def admit():
        peer, _ = await loop.sock_accept(listener)
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for answer in (b"\x20\x02\x00\x00", b"\x90\x03\x00\x01\x00"):
            await loop.sock_recv(peer, 1_000)
            peer.sendall(answer)
        return peer

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        admission = asyncio.create_task(admit())
        async with MqttTransport(f"mqtt://127.0.0.1:{listener.getsockname()[1]}").connect("t") as connection:
            with await admission as peer:
                yield connection, peer


def packets(count):
    return b"".join(b"\x30\x04\x00\x01t" + bytes([n]) for n in range(count))


@pytest.mark.parametrize(("bound", "value"), [("INBOX_MESSAGES", 3), ("INBOX_BYTES", 6)])
async def test_messages_beyond_the_inbox_are_dropped(monkeypatch, caplog, bound, value):
    monkeypatch.setattr(mqtt, bound, value)
    async with subscribed() as (connection, peer):
        peer.sendall(packets(3))
        assert len(await connection.receive()) == 3
        peer.sendall(packets(10))
        peer.shutdown(socket.SHUT_WR)
        assert await asyncio.get_running_loop().sock_recv(peer, 1) == b""
        assert await connection.receive() == [("t", bytes([n])) for n in range(3)]
        with pytest.raises(LinkError):
            await connection.receive()
    assert not caplog.records


async def test_a_burst_is_received_together():
    async with subscribed() as (connection, peer):
        peer.sendall(packets(200))
        assert len(await connection.receive()) == 200


@pytest.mark.parametrize("passes", range(6))
async def test_a_receive_that_is_cancelled_as_a_message_arrives_loses_nothing(passes):
    async with subscribed() as (connection, peer):
        receiving = asyncio.create_task(connection.receive())
        peer.sendall(packets(1))
        for _ in range(passes):
            await asyncio.sleep(0)
        receiving.cancel()
        await asyncio.wait([receiving])
        peer.shutdown(socket.SHUT_WR)
        heard = await connection.receive() if receiving.cancelled() else receiving.result()
        assert heard == [("t", b"\0")]


async def test_a_burst_is_sent_without_a_pass_of_the_loop_for_each_message():
    async with subscribed() as (connection, peer):
        sending = asyncio.create_task(connection.publish([("t", bytes([n])) for n in range(50)]))
        for _ in range(10):
            await asyncio.sleep(0)
        assert sending.done()
        peer.setblocking(True)
        with peer.makefile("rb") as stream:
            assert stream.read(300) == packets(50)


async def test_descriptors_beyond_1024_work(mosquitto):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2_048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(1_100):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        await echo(mosquitto.url)


async def test_a_wrong_scheme_or_a_missing_certificate_is_named(tmp_path, authority, mosquitto):
    with Mosquitto(tmp_path / "secure", authority=authority, client_certificates=True) as secure:
        for url, cause in [
            (f"mqtt://127.0.0.1:{secure.port}", "should begin with mqtts://"),
            (f"mqtts://127.0.0.1:{mosquitto.port}", "should begin with mqtt://"),
            (f"{secure.url}?ca={authority.ca}", "cert and key"),
        ]:
            with pytest.raises(LinkError, match=cause):
                await echo(url)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"\x20\x02\x00\x02", "max_keepalive"),
        (b"\x20\x02\x00\x01", "MQTT 3.1.1"),
    ],
)
async def test_a_refusal_of_the_connection_is_named(answer, cause):
    async with answering(answer) as url:
        with pytest.raises(LinkError, match=cause):
            await echo(url)


async def test_a_denied_subscription_is_named(tmp_path):
    plugin = next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"), None)
    if plugin is None:
        pytest.skip("Mosquitto's dynamic security plugin is not installed")
    (rules := tmp_path / "rules.json").write_text('{"defaultACLAccess": {"subscribe": false}}')
    broker = Mosquitto(tmp_path, config=f"plugin {plugin}\nplugin_opt_config_file {rules}")
    with broker, pytest.raises(LinkError, match="refused the subscription to t; check its ACL"):
        await echo(broker.url)


async def test_an_inquiry_tells_what_became_of_each_message(tmp_path):
    (acl := tmp_path / "acl").write_text("topic t\ntopic vacant\n")
    with Mosquitto(tmp_path, config=f"acl_file {acl}") as broker:
        transport = MqttTransport(broker.url)
        async with transport.connect("t") as connection:
            receipts = await transport.inquire([("secret", b"1"), ("vacant", b"2"), ("t", b"3")])
            assert receipts == ["denied", "unheard", "accepted"]
            assert await connection.receive() == [("t", b"3")]


async def test_a_broker_without_mqtt_5_tells_nothing_and_carries_on():
    async with embedded_broker() as url:
        assert await MqttTransport(url).inquire([("t", b"1")]) == ["unknown"]
        await echo(url)
