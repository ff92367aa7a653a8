"""What a user is told of a service, and of an agent that is too old for it."""

import json

import pytest

from reconvene import RejectedError

FRAGILE = """
stack: s
vars: {v: 1}
nodes: {a: {}}
steps:
  prepare: {group: all, env: {V: "${{ vars.v }}"}, run: '[ "$V" = 1 ]'}
  app:
    group: all
    after: prepare
    env: {V: "${{ vars.v }}", KEY: "${{ secrets.key }}"}
    service:
      name: app
      command: echo "serving with $KEY"; while [ ! -e broken ]; do sleep 0.05; done; echo "FATAL no disk"; exit 3
      ready: {run: "[ ! -e broken ]"}
"""
# A service that has exited often counts as up only once it has stayed up, for as long as this.
HASTE = "import reconvene.reconciler.agent.services as services; services.STEADY_SECONDS = 5.0\n"


@pytest.fixture
def serving(fleet):
    fleet.api.set_secret("key", "hunter2-hunter2")
    fleet.apply(FRAGILE)
    fleet.start_controller()
    fleet.start_agent("a", prelude=HASTE)
    fleet.wait("s")
    return fleet


def test_a_service_that_keeps_exiting_is_shown_as_down_behind_a_failed_step(serving):
    assert json.loads(serving.cli("status", "--json").stdout)["stacks"]["s"]["services"] == {
        "app": {"wanted": 1, "up": 1, "leaving": 0}
    }
    serving.apply(FRAGILE, {"v": 2})
    serving.wait("s", "failed")
    (serving.work("a") / "broken").touch()
    status = serving.until(lambda: serving.status("s"), lambda status: status.down)
    assert status.services["app"].up == 0 and "FATAL no disk" in status.down[0].output
    for command in (["status"], ["why", "s"], ["events", "--json"], ["logs", "s", "app", "a", "--service"]):
        said = serving.cli(*command).stdout
        assert "FATAL no disk" in said and "hunter2" not in said, command
    (serving.work("a") / "broken").unlink()
    serving.until(lambda: serving.status("s").services["app"].up == 1)


def test_the_output_of_a_service_that_runs_is_fetched_without_an_event(serving):
    position = serving.api.status().position
    assert serving.cli("logs", "s", "app", "a", "--service").stdout == "serving with ***\n"
    assert serving.api.status().position == position
    following = serving.spawn("logs", "s", "app", "a", "--service", "--follow")
    serving.until(lambda: "serving with" in following.output())
    (serving.work("a") / "broken").touch()
    serving.until(lambda: "FATAL no disk" in following.output())


def test_output_that_cannot_be_had_is_refused_with_the_cause(serving):
    with pytest.raises(RejectedError, match="has started no service"):
        serving.api.logs("s", "prepare", "a", service=True)
    serving.controller.freeze()
    serving.until(lambda: serving.api.status().controller_silent)
    with pytest.raises(RejectedError, match="the controller does not answer"):
        serving.api.logs("s", "app", "a", service=True)
    serving.controller.kill()
    with pytest.raises(RejectedError, match="no controller is running"):
        serving.api.logs("s", "app", "a", service=True)


NEW_KEYS = """
stack: s
nodes: {a: {}}
steps:
  plain: {group: all, run: "true"}
  app: {group: all, service: {name: app, command: [sleep, "600"], stop: {signal: INT, timeout: 1m}}}
"""


def test_an_old_agent_is_not_sent_what_it_would_misread(released, fleet):
    fleet.apply(NEW_KEYS)
    fleet.start_controller()
    old = released.start_agent(fleet, "a")
    fleet.wait_for_task("s", "plain")
    assert "upgrade the agent of a" in fleet.wait("s", "blocked").reason
    assert not fleet.events("attempt_issued", step="app")
    old.kill()
    fleet.start_agent("a")
    fleet.wait("s")


def test_an_old_release_reads_the_log_until_it_holds_a_key_that_it_would_misread(released, fleet):
    fleet.apply(NEW_KEYS.replace(", stop: {signal: INT, timeout: 1m}", ""))
    released.cli(fleet, "status")
    fleet.apply(NEW_KEYS)
    refused = fleet.cli("status", env=released.env)
    assert refused.returncode and "from a newer release" in refused.stderr


CONFIGURED = """
stack: s
nodes: {a: {}}
steps:
  conf: {group: all, file: {path: app.conf, content: "pw=${{ secrets.key }}\\n"}}
  app:
    group: all
    watch: conf
    service: {name: app, command: "cat app.conf; exec sleep 600", ready: {run: "[ ! -e broken ]", timeout: 1}}
  bystander: {group: all, after: conf, service: {name: other, command: "cat app.conf; exec sleep 600"}}
"""


def test_a_replaced_secret_of_another_step_stays_masked(fleet):
    fleet.api.set_secret("key", "first-password")
    fleet.apply(CONFIGURED)
    fleet.start()
    fleet.wait("s")
    (fleet.work("a") / "broken").touch()
    fleet.api.set_secret("key", "second-password")
    fleet.wait("s", "failed")
    fleet.agents["a"].kill()
    fleet.start_agent("a")
    for step in ("app", "bystander"):
        said = fleet.until(lambda step=step: fleet.cli("logs", "s", step, "a", "--service").stdout)
        assert set(said.split()) == {"pw=***"}
    assert "-password" not in fleet.cli("events", "--json").stdout


def test_following_says_when_the_node_stops_answering(serving):
    following = serving.spawn("logs", "s", "app", "a", "--service", "--follow")
    serving.until(lambda: "serving with" in following.output())
    serving.agents["a"].kill()
    serving.until(lambda: "does not answer; still asking" in following.output())
