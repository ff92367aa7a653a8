"""The files in deploy/, changed only in their paths and their port."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from reconvene.adapters.mqtt.broker import PACKET_BYTES
from reconvene.adapters.mqtt.client import MqttTransport
from reconvene.domain.errors import InputError, LinkError
from reconvene.domain.limits import MESSAGE_BYTES
from reconvene.domain.names import check_name
from reconvene.domain.wire import topic
from tests.support import programs
from tests.support.mosquitto import Mosquitto

DEPLOY = Path(__file__).parents[3] / "deploy"
CONTROLLER = "reconvene~controller"
FLEET = "0123456789abcdef"


@pytest.fixture(params=["certificates", "passwords"])
def broker(request, tmp_path, authority):
    """A running Mosquitto, with `url_of(user)`."""
    users = {user: f"{user}'s p@ssword" for user in (CONTROLLER, "a", "b")}
    broker = Mosquitto(tmp_path / "broker", passwords=users)
    pair = authority.server("broker")
    for file in (authority.ca, *pair, DEPLOY / "mosquitto" / "reconvene.acl"):
        shutil.copy(file, broker.folder)
    shipped = (DEPLOY / "mosquitto" / f"{request.param}.conf").read_text()
    assert f"max_packet_size {PACKET_BYTES}\n" in shipped
    placed = shipped.replace("/etc/mosquitto/reconvene", str(broker.folder))
    broker.configure(placed.replace("listener 8883", f"listener {broker.port} 127.0.0.1"))
    broker.url = f"mqtts://127.0.0.1:{broker.port}?ca={authority.ca}"

    def url_of(user):
        if request.param == "certificates":
            return "{}&cert={}&key={}".format(broker.url, *authority.client(user))
        (file := tmp_path / f"{user}.password").write_text(users[user] + "\n")
        return f"{broker.url.replace('//', f'//{user}@', 1)}&password_file={file}"

    broker.url_of = url_of
    with broker:
        yield broker


def test_a_fleet_converges_through_it(broker, make_fleet):
    fleet = make_fleet(mosquitto=broker)
    fleet.apply("{stack: s, nodes: {a: {}}, steps: {one: {group: all, sync: false, run: mark one}}}")
    fleet.spawn("controller", env={"RECONVENE_BROKER": broker.url_of(CONTROLLER)})
    fleet.start_agent("a", broker=broker.url_of("a"))
    fleet.wait("s")
    assert fleet.marks("one") == ["a"]


async def test_a_client_without_credentials_is_turned_away(broker):
    with pytest.raises(LinkError):
        async with MqttTransport(broker.url).connect("#"):
            pass


async def test_a_node_hears_and_speaks_only_on_its_own_topics(broker):
    async def next_of(connection, count):
        heard = []
        with anyio.fail_after(60):
            while len(heard) < count:
                heard += await connection.receive()
        return heard

    up_a, down_a, up_b, down_b = (topic(FLEET, way, node) for node in "ab" for way in ("up", "down"))
    largest = bytes(MESSAGE_BYTES)
    async with (
        MqttTransport(broker.url_of(CONTROLLER)).connect(topic(FLEET, "up", "+")) as controller,
        MqttTransport(broker.url_of("a")).connect("#") as a,
        MqttTransport(broker.url_of("b")).connect(down_b) as b,
    ):
        await a.publish([(up_b, b"as b"), (down_b, b"to b"), (down_a, b"to itself"), (up_a, largest)])
        assert await next_of(controller, 1) == [(up_a, largest)]
        await b.publish([(up_b, b"from b")])
        assert await next_of(controller, 1) == [(up_b, b"from b")]
        await controller.publish([(down_b, b"for b"), (down_a, b"for a")])
        assert await next_of(a, 1) == [(down_a, b"for a")]
        assert await next_of(b, 1) == [(down_b, b"for b")]


def test_no_node_can_have_the_controllers_name():
    with pytest.raises(InputError):
        check_name("node", CONTROLLER)


@pytest.mark.parametrize("unit", sorted(each.name for each in DEPLOY.glob("systemd/*")))
def test_systemd_finds_no_fault_in_a_unit(tmp_path, unit):
    text = (DEPLOY / "systemd" / unit).read_text()
    (tmp_path / unit).write_text(text.replace("/opt/reconvene/bin/reconvene", sys.executable))
    command = [programs.require("systemd-analyze"), "verify", "--man=no", tmp_path / unit]
    verdict = subprocess.run(command, capture_output=True, text=True)
    assert verdict.returncode == 0 and unit not in verdict.stderr, verdict.stderr


@pytest.mark.parametrize(
    ("file", "env", "arguments"),
    [
        (
            "node.token",
            {"RECONVENE_NODE": "a"},
            "a --dir /var/lib/reconvene-agent --token-file {}/node.token",
        ),
        ("invitation", {"RECONVENE_NODE": "a"}, "a --dir /var/lib/reconvene-agent --join {}/invitation"),
        ("invitation", {}, "--dir /var/lib/reconvene-agent --join {}/invitation"),
        ("agent.env", {}, "--dir /var/lib/reconvene-agent --join {}/invitation"),
    ],
)
def test_the_agents_unit_uses_a_token_or_else_joins(tmp_path, file, env, arguments):
    (tmp_path / file).touch()
    text = (DEPLOY / "systemd" / "reconvene-agent.service").read_text().replace("\\\n", " ")
    text = text.replace("/opt/reconvene/bin/reconvene", "/bin/echo").replace("/etc/reconvene", str(tmp_path))
    [line] = [each.removeprefix("ExecStart=") for each in text.splitlines() if each.startswith("ExecStart=")]
    said = subprocess.check_output(shlex.split(line.replace("$$", "$")), env=env, text=True)
    assert said == f"agent {arguments.format(tmp_path)}\n"
