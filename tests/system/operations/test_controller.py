"""What a controller shows to those who run it: metrics, health, logs and its exit."""

import http.client
import json
import socket
from contextlib import closing, suppress

import anyio
import pytest
from prometheus_client.parser import text_string_to_metric_families

import reconvene
from tests.support import programs, waiting

STACK = "{stack: s, nodes: {a: {}, dark: {locked: true}}, steps: {one: {group: all, run: gate one}}}"


def get(port, path, method="GET"):
    with (
        suppress(ConnectionError),
        closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client,
    ):
        client.request(method, path)
        answer = client.getresponse()
        return answer.status, answer.read().decode()
    return None, "{}"


def health(port):
    status, body = get(port, "/health")
    return status, json.loads(body).get("role"), json.loads(body).get("problem")


def samples(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {
        (sample.name.removeprefix("reconvene_"), *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_and_health_follow_the_rollout_the_broker_and_the_database(
    postgres, postgres_url, mosquitto, make_fleet
):
    fleet, port = make_fleet(mosquitto=mosquitto, store=postgres_url), programs.free_port()
    fleet.apply(STACK)
    fleet.start_controller("--metrics", f"127.0.0.1:{port}")
    fleet.start_agent("a")
    fleet.wait_for_marks("one")
    for request in (b"\xff\x00\r\n\r\n", b"GET /" + b"x" * 100_000, b""):
        with socket.create_connection(("127.0.0.1", port)) as client, suppress(ConnectionError):
            client.sendall(request)
    expected = {
        ("leading",): 1,
        ("broker_connected",): 1,
        ("attempts_open",): 1,
        ("nodes", "online"): 1,
        ("stack_state", "converging", "s"): 1,
        ("stack_state", "converged", "s"): 0,
        ("tasks", "one", "running", "s"): 1,
    }
    assert expected.items() <= samples(port).items()
    assert health(port) == (200, "leader", None)
    assert (get(port, "/")[0], get(port, "/healthz", "HEAD")) == (404, (200, ""))
    fleet.open_gate("one")
    fleet.until(lambda: samples(port)["stack_state", "converged", "s"])

    mosquitto.kill()
    fleet.until(lambda: health(port) == (503, "leader", "the broker is out of reach"))
    mosquitto.start()
    fleet.until(lambda: health(port)[0] == 200)
    postgres.stop()
    try:
        fleet.until(lambda: health(port), lambda found: found[0] == 503 and "the log" in found[2])
    finally:
        postgres.start()
    fleet.until(lambda: health(port)[0] == 200)
    assert "Traceback" not in fleet.controller.output()


def test_a_standby_is_healthy_and_says_what_it_is(mosquitto_fleet):
    fleet, port = mosquitto_fleet, programs.free_port()
    leader = fleet.start_controller()
    fleet.until(lambda: fleet.api.status().controller)
    fleet.start_controller("--metrics", str(port))
    fleet.until(lambda: health(port) == (200, "standby", None))
    assert samples(port)["leading",] == 0
    leader.kill()
    fleet.until(lambda: health(port) == (200, "leader", None))


def test_sigterm_stops_cleanly_and_a_standby_inherits_the_brokers_port(fleet):
    fleet.apply(STACK)
    leader = fleet.start_controller("--log-format", "json")
    agent = fleet.start_agent("a", "--log-format", "json")
    fleet.wait_for_marks("one")
    standby = fleet.start_controller()
    fleet.until(lambda: "standing by" in standby.output())
    assert (agent.terminate(), leader.terminate()) == (0, 0)
    for process in (leader, agent):
        lines = [json.loads(line) for line in process.output().splitlines()[1:]]
        assert lines[-1]["message"] == "stopped"
        assert "error" not in {line["level"] for line in lines}
    agent.start()
    fleet.open_gate("one")
    fleet.wait("s")
    assert fleet.marks("one") == ["a"]


@pytest.mark.parametrize(("host", "warns"), [("0.0.0.0", True), ("127.0.0.1", False), ("localhost", False)])
async def test_a_broker_beyond_loopback_is_warned_of(tmp_path, monkeypatch, caplog, host, warns):
    from reconvene.adapters.mqtt import broker

    real = broker.embedded_broker
    monkeypatch.setattr(broker, "embedded_broker", lambda *_: real("127.0.0.1", 0))
    async with reconvene.open(tmp_path, create=True) as fleet, anyio.create_task_group() as tasks:
        tasks.start_soon(reconvene.Controller(fleet, listen=f"{host}:0").run)
        await waiting.until_async(fleet._store.has_leader)
        tasks.cancel_scope.cancel()
    assert ("without TLS" in caplog.text) == warns


async def test_a_metrics_port_that_is_taken_is_bad_input(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        async with reconvene.open(tmp_path, create=True) as fleet:
            controller = reconvene.Controller(fleet, listen="0", metrics=str(taken.getsockname()[1]))
            with pytest.raises(reconvene.InputError, match="metrics endpoint cannot listen"):
                await controller.run()
