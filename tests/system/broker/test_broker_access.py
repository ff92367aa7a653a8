"""Real processes at a Mosquitto whose ACL denies them something."""

import json
import signal
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support import programs
from tests.support.mosquitto import Mosquitto

SHIPPED = (Path(__file__).parents[3] / "deploy" / "mosquitto" / "reconvene.acl").read_text()
STACK = "{stack: s, nodes: {a: {}}, steps: {one: {group: all, sync: false, run: mark one}}}"
CONTROLLER = "reconvene~controller"
HASTE = "import reconvene.reconciler.access as access; access.PATIENCE_SECONDS = 1.0\n"


def without(*rules):
    lines = SHIPPED.splitlines(keepends=True)
    kept = [line for line in lines if not line.startswith(rules)]
    assert len(kept) == len(lines) - len(rules)
    return "".join(kept)


class Site:
    def __init__(self, fleet, acl):
        self.fleet, self._acl, self._port = fleet, acl, programs.free_port()
        fleet.apply(STACK)
        url = fleet.broker.replace("//", "//{}:secret@").format
        self.controller = fleet.spawn(
            "controller", "--broker", url(CONTROLLER), "--metrics", f"127.0.0.1:{self._port}", prelude=HASTE
        )
        self.agent = fleet.start_agent("a", broker=url("a"))

    def health(self):
        with (
            suppress(ConnectionError),
            closing(HTTPConnection("127.0.0.1", self._port, timeout=60)) as client,
        ):
            client.request("GET", "/health")
            answer = client.getresponse()
            return answer.status, json.load(answer)["problem"] or ""
        return None, ""

    def says(self, process, *words):
        lines = lambda: process.output().splitlines()  # noqa: E731
        self.fleet.until(lines, lambda seen: any(all(word in line for word in words) for line in seen))

    def is_unhealthy(self, *words):
        self.fleet.until(self.health, lambda seen: seen[0] == 503 and all(word in seen[1] for word in words))
        self.says(self.controller, *words)

    def reload(self, text):
        self._acl.write_text(text)
        self.fleet.mosquitto.process.send_signal(signal.SIGHUP)

    def recovers(self):
        self.reload(SHIPPED)
        self.fleet.wait("s")
        self.fleet.until(lambda: self.health() == (200, ""))


@pytest.fixture
def start(tmp_path, make_fleet):
    acl = tmp_path / "acl"
    passwords = {CONTROLLER: "secret", "a": "secret"}

    def start(text, config=""):
        acl.write_text(text)
        broker = Mosquitto(tmp_path / "broker", passwords=passwords, config=f"acl_file {acl}\n{config}")
        return Site(make_fleet(mosquitto=brokers.enter_context(broker)), acl)

    with ExitStack() as brokers:
        yield start


def test_both_sides_name_an_acl_that_denies_everything_and_each_later_cause(start):
    site = start("user other\ntopic other\n")
    site.is_unhealthy("ACL denies this user publishing", "/down/+")
    site.says(site.agent, "ACL denies this user publishing", "/up/a")
    site.reload(without("topic read"))
    site.is_unhealthy("ACL denies this user reading", "/up/+")
    site.says(site.agent, "no controller answers, though one is subscribed")
    site.recovers()
    site.says(site.agent, "messages pass through the broker again")


def test_a_controller_that_hears_but_may_not_publish_is_unhealthy(start):
    site = start(without("topic write"))
    site.is_unhealthy("ACL denies this user publishing", "/down/+")
    site.recovers()


def test_an_agent_that_may_not_read_names_its_topic(start):
    site = start(without("pattern read"))
    site.says(site.agent, "ACL may deny this user reading", "/down/a")
    site.recovers()


def test_agents_that_may_not_publish_are_missed_by_the_controller(start):
    site = start(without("pattern write"))
    site.says(site.agent, "ACL denies this user publishing", "/up/a")
    site.is_unhealthy("none is heard", "ACL")
    site.recovers()


def test_the_shipped_acl_raises_no_alarm_with_or_without_agents(start):
    site = start(SHIPPED)
    site.fleet.wait("s")
    site.agent.kill()
    log = site.fleet.mosquitto.log
    inquiries = log.read_text().count("(p5,")
    while log.read_text().count("(p5,") < inquiries + 4:
        assert site.health() == (200, "")
        seen = log.read_text()
        site.fleet.until(lambda seen=seen: log.read_text() != seen)
    assert "ACL" not in site.controller.output()
    assert "dropped a message" not in site.controller.output() + site.agent.output()


def test_a_fleet_works_where_each_user_has_one_connection(start):
    site = start(SHIPPED, "use_username_as_clientid true")
    site.says(site.controller, "the connection was lost")
    site.fleet.apply(STACK.replace("mark one", "mark two"))
    site.fleet.wait_for_marks("two")
    site.fleet.until(lambda: site.health() == (200, ""))
    assert site.controller.output().count("the connection was lost") == 1


def test_an_agent_says_that_no_controller_is_there_and_then_that_the_broker_is_gone(mosquitto_fleet):
    fleet = mosquitto_fleet
    fleet.apply(STACK)
    agent = fleet.start_agent("a")
    fleet.until(lambda: "no controller answers: none is subscribed" in agent.output())
    fleet.mosquitto.kill()
    fleet.until(lambda: "Connection refused" in agent.output())
