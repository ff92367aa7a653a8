"""The protocol page, and the example agents that follow it."""

import json
import re
import sys
from pathlib import Path

import msgspec
import pytest

import reconvene
from reconvene.adapters.cipher import AeadCipher
from reconvene.domain import messages, wire, work
from tests.support.processes import Process

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs" / "protocol.md").read_text()


def start_example(fleet, node, script, *arguments):
    (token := fleet.folder / "token").write_text(fleet.api.token(node) + "\n")
    command = [sys.executable, ROOT / "examples" / script, *map(str, arguments), token]
    fleet.processes.append(Process(command, fleet.folder / "example.log", fleet.env).start())


def test_the_adapter_converges_and_reports_failures(mosquitto_fleet):
    fleet, example = mosquitto_fleet, ROOT / "examples" / "adapter"
    assert not re.search(r"(import|from) reconvene", (example / "node.py").read_text())
    fleet.api.apply(reconvene.load(example / "stack.yaml"))
    start_example(fleet, "sensor", "adapter/node.py", "127.0.0.1", fleet.port)
    fleet.start_controller()
    fleet.wait("sensors")
    assert (fleet.folder / "sensor.conf").read_text() == "kernel=Linux\ninterval=30\n"

    fleet.controller.restart()
    large = "\u00e9" * 200_000
    fleet.api.apply(reconvene.load(example / "stack.yaml", {"interval": large}))
    fleet.wait("sensors")
    assert (fleet.folder / "sensor.conf").read_text() == f"kernel=Linux\ninterval={large}\n"
    assert [event.step for event in fleet.events("attempt_issued")] == ["identify", "configure", "configure"]

    fleet.apply("{stack: bad, steps: {one: {group: all, run: echo oops; exit 3}}}")
    [task] = fleet.wait("bad", "failed").tasks
    assert (task.exit_code, task.output) == (3, "oops\n")


def test_the_handler_runs_and_its_exception_fails_the_task(fleet):
    stack = ROOT / "examples" / "handler" / "stack.yaml"
    fleet.api.apply(reconvene.load(stack))
    fleet.start_controller()
    start_example(fleet, "camera", "handler/agent.py", "camera", fleet.broker, fleet.agent_dir("camera"))
    fleet.wait("firmware")
    assert (fleet.work("camera") / "device").read_text() == "camera-2.1.bin for camera on channel stable\n"
    fleet.api.apply(reconvene.load(stack, {"image": "notes.txt"}))
    assert "notes.txt is not a firmware image" in fleet.wait("firmware", "failed").reason


def test_the_worked_example_is_right():
    given = dict(re.findall(r"^\| (Token|JSON|Signature|Sealed secret|Its text).*\| `(.*)` \|$", PAGE, re.M))
    token = wire.Token.parse(given["Token"])
    payload = f"{given['Signature']}\n{given['JSON']}".encode()
    assert (
        wire.verify(token.key, wire.topic(token.fleet, "down", token.node), payload, wire.DOWN).nonce == "n1"
    )
    assert AeadCipher().unseal(token.sealing_key, given["Sealed secret"]) == given["Its text"]


SHAPES = [
    *(each for each in vars(messages).values() if getattr(each, "__module__", "") == messages.__name__),
    *(work.Work, work.Result, work.Signal, work.Kept),
]


@pytest.mark.parametrize(
    "shape", [each for each in SHAPES if each is not messages.Message], ids=lambda each: each.__name__
)
def test_the_page_lists_every_field_with_its_default(shape):
    table = re.search(rf"### `{shape.__name__.lower()}`\n.*?\| Field \|.*?\n\n", PAGE, re.S)[0]
    rows = re.findall(r"^\| `(\w+)` \| `?(.*?)`? ?\| ", table, re.M)
    defaults = {
        field.name: "required"
        if field.required
        else json.loads(
            msgspec.json.encode(
                field.default_factory() if field.default is msgspec.NODEFAULT else field.default
            )
        )
        for field in msgspec.structs.fields(shape)
    }
    assert {name: json.loads(default) if default else "required" for name, default in rows} == defaults
