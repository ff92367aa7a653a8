"""A real Mosquitto that hangs up on packets of more than 16 KiB."""

import os

import pytest

import reconvene
from tests.support.fleet import Fleet
from tests.support.mosquitto import Mosquitto

LIMIT = 16 * 1024
NOISE = os.urandom(100_000).hex()
ENV = {f"V{n}": "v" * 1000 for n in range(30)}
STACK = reconvene.Stack(
    "s",
    {
        "one": reconvene.Step(
            group="all",
            env=ENV,
            outputs=("long",),
            do=(
                reconvene.File("large", content="x" * 30_000 + NOISE),
                reconvene.Run('printf "long=%s\\n" "$(head -c 30000 large)$V29" > "$RECONVENE_OUTPUTS"'),
            ),
        )
    },
    {"a": reconvene.Node()},
)


@pytest.fixture
def fleet(tmp_path):
    with (
        Mosquitto(tmp_path / "broker", config=f"max_packet_size {LIMIT}") as broker,
        Fleet(tmp_path, mosquitto=broker) as fleet,
    ):
        fleet.api.apply(STACK)
        yield fleet


@pytest.mark.parametrize("told", [("controller",), ("agent",), ()])
def test_large_messages_pass_both_ways_and_a_missing_flag_is_named(fleet, told):
    flag = ("--max-message", str(LIMIT))
    fleet.start_controller(*flag * ("controller" in told))
    fleet.start_agent("a", "--heartbeat", "15m", *flag * ("agent" in told))
    fleet.wait("s")
    assert [result.outputs for result in fleet.results()] == [{"long": "x" * 30_000 + "v" * 1000}]
    assert (fleet.work("a") / "large").read_text().endswith(NOISE)
    assert ("set --max-message" in fleet.controller.output()) == (not told)
    assert ("oversize" in fleet.mosquitto.log.read_text()) == (not told)


def test_why_names_the_size_for_an_agent_that_cannot_join_parts(fleet):
    fleet.start_controller("--max-message", str(LIMIT))
    without = "import reconvene.domain.features as f; f.FEATURES = f.FIRST_FEATURES\n"
    fleet.start_agent("a", prelude=without)
    fleet.until(
        lambda: fleet.task("s", "one").reason or "", lambda reason: "too large for the broker" in reason
    )
    assert "--max-message" in fleet.cli("why", "s").stdout


@pytest.mark.parametrize("flag", [("--max-message", "100"), ("--heartbeat", "0"), ("--heartbeat", "soon")])
def test_a_bad_value_is_refused(fleet, flag):
    agent = fleet.start_agent("a", *flag)
    fleet.until(lambda: not agent.is_running)
    assert flag[0] in agent.output()
