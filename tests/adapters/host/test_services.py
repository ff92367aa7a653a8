import sys

import psutil
import pytest

from reconvene.adapters.host import open_host
from reconvene.domain.errors import ActionError
from reconvene.domain.spec import Ready, Service
from reconvene.reconciler.ports import Context
from tests.support.programs import free_port
from tests.support.waiting import until_async

PLAIN = Context({})


async def is_ready(host, ready, context):
    return await host.services.probe(Service("web", ready=ready), context) is None


async def ended(host, service):
    async def gone():
        return not (await host.services.state(service)).is_alive

    await until_async(gone)


async def test_a_command_outlives_its_agent_and_a_start_replaces_it(folder, work):
    service = Service("../any name", "echo $$ >> pids; exec sleep 600")

    def pids():
        return [int(word) for word in (work / "pids").read_text().split()] if (work / "pids").exists() else []

    async with open_host(folder) as host:
        assert not (await host.services.state(service)).is_alive
        await host.services.start(service, PLAIN)
    first = psutil.Process(*await until_async(pids))
    async with open_host(folder) as host:
        assert (await host.services.state(service)).is_alive
        await host.services.start(service, PLAIN)
        assert first.pid not in [
            p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"
        ]
        await until_async(lambda: len(pids()) == 2)
        await host.services.stop(service)
        await host.services.stop(service)
        assert not (await host.services.state(service)).is_alive


async def test_arguments_stay_text_and_a_dead_service_leaves_its_last_words(host):
    service = Service("app", ("printf", "%s|", "$HOME", "a b", "", "*;'"))
    await host.services.start(service, PLAIN)
    await ended(host, service)
    assert await host.services.tail(service, 100) == b"$HOME|a b||*;'|"


async def test_a_service_has_ended_even_if_a_child_of_its_lives_on(host):
    service = Service("app", "sleep 600 & exit 1")
    await host.services.start(service, PLAIN)
    await ended(host, service)
    assert await host.services.tail(service, 100) == b""


async def test_a_program_is_found_from_the_work_folder_or_named_as_missing(host, work):
    service = Service("app", ("./app",))
    with pytest.raises(ActionError, match=r"'\./app': there is no such"):
        await host.services.start(service, PLAIN)
    (work / "app").write_text("#!/bin/sh\nexec sleep 600")
    (work / "app").chmod(0o755)
    await host.services.start(service, PLAIN)
    assert (await host.services.state(service)).is_alive


async def test_tcp_and_http_probes_ask_the_service_itself(host, monkeypatch):
    port = free_port()
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    tcp, http = Ready(tcp=f"127.0.0.1:{port}"), Ready(http=f"http://127.0.0.1:{port}")
    assert not await is_ready(host, tcp, PLAIN)
    assert not await is_ready(host, http, PLAIN)
    command = (sys.executable, "-m", "http.server", "--bind", "127.0.0.1", str(port))
    await host.services.start(Service("web", command), PLAIN)
    await until_async(lambda: is_ready(host, tcp, PLAIN))
    await until_async(lambda: is_ready(host, http, PLAIN))
    assert not await is_ready(host, Ready(http=f"{http.http}/missing"), PLAIN)


@pytest.mark.parametrize(
    "ready",
    [
        Ready(tcp="127.0.0.1:port"),
        Ready(tcp="127.0.0.1:99999"),
        Ready(http="http://127.0.0.1:port/"),
        Ready(http="ftp://127.0.0.1:port/"),
    ],
)
async def test_an_address_that_can_never_answer_is_an_error(host, ready):
    with pytest.raises(ActionError, match="not an address"):
        await is_ready(host, ready, PLAIN)


async def test_a_script_probe_has_the_environment_and_leaves_nothing(host, folder):
    ready = Ready(run='[ "$STATE" = up ]')
    assert await is_ready(host, ready, Context({"STATE": "up"}))
    assert not await is_ready(host, ready, Context({"STATE": "down"}))
    assert list((folder / "probes").iterdir()) == []
