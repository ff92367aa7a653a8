"""`broker init`, `node invite` and `agent --join`, on a real Mosquitto whose files are left as they were written."""

import os
import pwd
import socket
import ssl
import subprocess
import sys
import tempfile
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import anyio
import psutil
import pytest

import reconvene
from reconvene.adapters.joining.files import url_holding
from reconvene.adapters.mqtt.client import MqttTransport
from reconvene.domain.wire import topic
from tests.support import programs, waiting
from tests.support.processes import Process, command
from tests.support.tabletop import read

STACK = "{stack: s, groups: {web: {}}, steps: {one: {group: web, sync: false, run: touch ran}}}"


@contextmanager
def mosquitto(folder, port, log):
    broker = Process([programs.require("mosquitto"), "-c", folder / "mosquitto.conf"], log, None).start()
    try:
        waiting.until(lambda: not broker.is_running or programs.is_listening(port))
        assert broker.is_running, broker.output()
        yield broker
    finally:
        broker.kill()


@asynccontextmanager
async def controlled(home):
    async with reconvene.open(home) as fleet, anyio.create_task_group() as tasks:
        tasks.start_soon(reconvene.Controller(fleet).run)
        yield fleet
        tasks.cancel_scope.cancel()


@pytest.fixture
async def home(tmp_path):
    async with reconvene.open(tmp_path / "home", create=True) as fleet:
        await fleet.init_broker(
            tmp_path / "the broker", host="127.0.0.1", port=(port := programs.free_port())
        )
    with mosquitto(tmp_path / "the broker", port, tmp_path / "mosquitto.log"):
        yield tmp_path / "home"


async def test_a_machine_joins_with_one_command_and_works_once_it_is_let_in(tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("RECONVENE_")}
    env["RECONVENE_HOME"], port, folder = str(tmp_path / "home"), programs.free_port(), tmp_path / "node"
    name = socket.gethostname()

    def run(*arguments):
        return subprocess.run(
            command(*arguments), env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120
        )

    assert run("broker", "init", "broker", "--host", "127.0.0.1", "--port", port).returncode == 0
    invited = run("node", "invite", "--group", "web", "--uses", 1, "--expires", "1h", "--approve")
    (tmp_path / "invitation").write_text(invited.stdout)
    controller = Process(command("controller"), tmp_path / "controller.log", env)
    agent = Process(command("agent", "--join", "invitation", "--dir", folder), tmp_path / "agent.log", env)
    with mosquitto(tmp_path / "broker", port, tmp_path / "mosquitto.log"), ExitStack() as stack:
        for process in (agent, controller):
            stack.callback(process.start().kill)
        async with reconvene.open(tmp_path / "home") as fleet:

            async def is_online():
                assert agent.is_running, agent.output()
                return [node.link for node in (await fleet.nodes()).values()] == ["online"]

            await waiting.until_async(is_online)
            assert not any("cryptography" in each.path for each in psutil.Process(agent.pid).memory_maps())
            await fleet.apply(read(STACK))
            await fleet.wait("s", timeout=60)
            assert not (folder / "work/ran").exists()

            late = run("agent", "late", "--join", "invitation", "--dir", "late")
            assert late.returncode == 1 and "is used up" in late.stderr

            (tmp_path / "invitation").unlink()
            agent.restart()
            await fleet.unlock_node(name)
            await waiting.until_async((folder / "work/ran").exists)
    assert reconvene.joined(folder).name == name
    assert {(folder / each).stat().st_mode & 0o777 for each in ("node.key", "node.token")} == {0o600}


async def test_an_invitation_opens_no_topic_of_a_node(home, tmp_path):
    async with controlled(home) as fleet:
        invitation = await fleet.invite("web")
        joined = await reconvene.join(invitation.text, tmp_path / "a", name="a")
        assert await reconvene.join(invitation.text, tmp_path / "a") == joined
        with url_holding(invitation.broker, invitation.authority, invitation.credentials) as url:
            holder = MqttTransport(url)
        up, down = (topic(invitation.fleet, way, "a") for way in ("up", "down"))
        tried = [(each, b"") for each in (up, down, invitation.topic("down"), invitation.topic("up"))]
        assert await holder.inquire(tried) == ["denied", "denied", "denied", "accepted"]
        assert await MqttTransport(joined.broker).inquire(tried) == ["accepted", "denied", "denied", "denied"]
        logged = str([event.to_dict() async for event in fleet.events()])
        assert (
            invitation.id in logged and invitation.secret.hex() not in logged and joined.token not in logged
        )


async def test_a_restore_keeps_a_revocation_and_the_nodes_that_joined(home, tmp_path):
    async with controlled(home) as fleet:
        invitation = await fleet.invite("web")
        await fleet.backup(tmp_path / "backup")
        await reconvene.join(invitation.text, tmp_path / "a", name="a")
        await fleet.revoke_invitation(invitation.id)
    await reconvene.restore(tmp_path / "backup", home)
    async with controlled(home) as fleet:
        with pytest.raises(reconvene.RejectedError, match="revoked"):
            await reconvene.join(invitation.text, tmp_path / "b", name="b")
        assert list(await fleet.nodes()) == ["a"]
        assert not (await fleet.verify()).problems
        assert not (await reconvene.replay_log(await reconvene.read_log(home), cuts=3)).violations


async def test_root_s_mosquitto_drops_to_its_account_and_passes_strict_checks(tmp_path):
    if os.geteuid() or "mosquitto" not in [each.pw_name for each in pwd.getpwall()]:
        pytest.skip("needs root, and an account named mosquitto")
    with tempfile.TemporaryDirectory(dir="/tmp") as reachable:
        (folder := Path(reachable)).chmod(0o755)
        async with reconvene.open(tmp_path / "home", create=True) as fleet:
            await fleet.init_broker(folder, host="127.0.0.1", port=(port := programs.free_port()))
            (tmp_path / "client.pem").write_text((await fleet.invite("web")).credentials)
        context = ssl.create_default_context(cafile=folder / "ca.crt")
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        context.load_cert_chain(tmp_path / "client.pem")
        with (
            mosquitto(folder, port, tmp_path / "mosquitto.log") as broker,
            context.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname="127.0.0.1"),
        ):
            assert psutil.Process(broker.pid).username() == "mosquitto"


async def test_bad_input_is_refused_and_changes_nothing(tmp_path):
    (tmp_path / "mosquitto.conf").write_text("mine")
    async with reconvene.open(tmp_path / "home", create=True) as fleet:
        for host, why in (("127.0.0.1", "not this fleet's"), ("a\nlistener 1", "neither")):
            with pytest.raises(reconvene.InputError, match=why):
                await fleet.init_broker(tmp_path, host=host)
        with pytest.raises(reconvene.RejectedError, match="broker init"):
            await fleet.invite("web")
    with pytest.raises(reconvene.InputError, match="not a whole invitation"):
        await reconvene.join("reconvene-invitation1:", tmp_path / "node")
    assert (tmp_path / "mosquitto.conf").read_text() == "mine" and not (tmp_path / "node").exists()


@pytest.mark.parametrize("flag", ["--heartbeat", "--max-message"])
def test_a_flag_out_of_range_is_refused_before_the_invitation_is_read(tmp_path, flag):
    arguments = ["agent", "--join", tmp_path / "absent", "--dir", tmp_path / "agent", flag, "0"]
    ended = subprocess.run([sys.executable, "-m", "reconvene", *arguments], capture_output=True, text=True)
    assert ended.returncode and flag in ended.stderr, ended.stderr


async def test_a_machine_that_has_joined_starts_though_its_invitation_was_wiped(home, tmp_path):
    file, folder = tmp_path / "invitation", tmp_path / "node"
    async with controlled(home) as fleet:
        await reconvene.join((await fleet.invite("web")).text, folder, name="n1")
        file.write_bytes(bytes(100))
        agent = Process(command("agent", "--join", file, "--dir", folder), tmp_path / "agent.log", None)

        async def is_online():
            assert agent.is_running, agent.output()
            return (await fleet.nodes())["n1"].link == "online"

        with ExitStack() as stack:
            stack.callback(agent.start().kill)
            await waiting.until_async(is_online)
