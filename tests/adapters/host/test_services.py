import socket
import sys

import psutil
import pytest

from reconvene.adapters.host import open_host, stop_everything
from reconvene.domain.errors import ActionError
from reconvene.domain.spec import Ready, Service, Stop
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


async def test_a_later_agent_learns_which_attempt_started_the_command(folder):
    service = Service("app", "exec sleep 600")
    for attempt in ("first", "second"):
        async with open_host(folder) as host:
            await host.services.start(service, Context({"RECONVENE_ATTEMPT": attempt}))
        async with open_host(folder) as host:
            assert (await host.services.state(service)).attempt == attempt
    async with open_host(folder) as host:
        await host.services.stop(service)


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


async def started(host, work, service):
    await host.services.start(service, PLAIN)
    await until_async((work / "started").exists)


FAMILY = """
    sh -c 'trap "echo child TERM >> heard; exit" TERM; trap "echo child USR1 >> heard" USR1
           touch started; while :; do sleep 0.02; done' &
    trap 'sleep 0.3; echo main USR1 >> heard; exit' USR1
    while :; do sleep 0.02; done
"""


async def test_the_stop_signal_goes_to_the_main_process_and_the_rest_ends_after_it(folder, work, monkeypatch):
    monkeypatch.setattr("reconvene.adapters.host.services.SERVICE_GRACE_SECONDS", 0)
    async with open_host(folder) as host:
        await started(host, work, Service("app", FAMILY, stop=Stop("sigusr1", 60)))
    await stop_everything(folder)
    assert (work / "heard").read_text() == "main USR1\nchild TERM\n"


async def test_a_kill_is_told_only_if_there_was_one(host, work, monkeypatch):
    monkeypatch.setattr("reconvene.adapters.host.services.SERVICE_GRACE_SECONDS", 0.1)
    await started(host, work, Service("app", "trap '' TERM; echo one; touch started; exec sleep 600"))
    polite = Service("app", ("sleep", "600"))
    told = await host.services.start(polite, PLAIN)
    assert told == "service app did not stop within 0.1s of SIGTERM, and was killed (sleep)"
    assert await host.services.tail(polite, 1000) == f"one\n[{told}]\n".encode()
    monkeypatch.undo()
    assert await host.services.stop(polite) == ""


async def test_output_survives_restarts_and_stays_bounded(host, folder):
    service = Service("app", "head -c 50000 /dev/zero; echo died; exit 1")
    for _ in range(3):
        await host.services.start(service, PLAIN)
        await ended(host, service)
    await host.services.start(quiet := Service("app", "exec sleep 600"), PLAIN)
    assert await host.services.tail(quiet, 5) == b"died\n"
    [kept] = folder.rglob("*.log")
    assert (kept.stat().st_size, kept.stat().st_mode & 0o077) == (64 * 1024, 0)
    await host.services.start(quiet, PLAIN, afresh=True)
    assert await host.services.tail(quiet, 5) == b""


def serving(port):
    return f"{sys.executable} -m http.server --bind 127.0.0.1 {port}"


async def becomes_ready(host, service):
    async def ready():
        return await host.services.probe(service, PLAIN) is None

    await until_async(ready)


@pytest.mark.parametrize("form", ["{} & wait", "(setsid env -i {} & echo $! > escaped); sleep 600"])
async def test_a_port_is_the_services_own_if_any_child_of_its_listens(host, work, form):
    port = free_port()
    service = Service("web", form.format(serving(port)), ready=Ready(tcp=str(port)))
    await host.services.start(service, PLAIN)
    try:
        await becomes_ready(host, service)
    finally:
        if (work / "escaped").exists():
            psutil.Process(int((work / "escaped").read_text())).kill()


async def test_a_port_that_is_opened_for_the_service_after_its_start_is_its_own(host):
    port = free_port()
    service = Service("container", "exec sleep 600", ready=Ready(tcp=f"127.0.0.1:{port}"))
    await host.services.start(service, PLAIN)
    with socket.create_server(("127.0.0.1", port)):
        assert await host.services.probe(service, PLAIN) is None
        await host.services.start(service, PLAIN)
        assert "is held by another process" in (await host.services.probe(service, PLAIN)).words


async def test_another_services_port_counts_only_as_a_proxy_for_one_that_listens_elsewhere(host):
    port, behind = free_port(), free_port()
    front = Service("front", serving(port), ready=Ready(http=f"http://127.0.0.1:{port}/"))
    loser = Service("loser", "exec sleep 600", ready=front.ready)
    backend = Service("backend", serving(behind), ready=front.ready)
    for service in (loser, front, backend):
        await host.services.start(service, PLAIN)
    await becomes_ready(host, front)
    await becomes_ready(host, backend)
    assert "is held by another process" in (await host.services.probe(loser, PLAIN)).words
