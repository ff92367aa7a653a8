"""A rollout on PostgreSQL outlives its controller and its database, and each script runs once."""

import shutil
from contextlib import ExitStack, suppress

import psycopg
import pytest

STACK = """
    stack: s
    nodes: {a: {}, b: {}}
    steps:
      first: {group: all, rollout: {batch: 1}, repeatable: false, sync: false, run: gate first}
      second: {group: all, after: [first], sync: false, run: mark second}
"""


@pytest.fixture
def fleet(postgres_url, mosquitto, make_fleet):
    """In mid-rollout: one node is in its first script, and the other has yet to start."""
    fleet = make_fleet(mosquitto=mosquitto, store=postgres_url)
    fleet.apply(STACK)
    fleet.start()
    fleet.wait_for_marks("first")
    return fleet


def stand_by(fleet):
    """A second controller, as on another host: its home has only the key."""
    (home := fleet.folder / "other-home").mkdir()
    shutil.copy(fleet.home / "fleet.key", home)
    standby = fleet.spawn("controller", "--broker", fleet.broker, "--home", home, name="standby")
    fleet.until(lambda: "standing by" in standby.output())
    return standby


def ends_with_each_script_run_once(fleet):
    fleet.wait("s")
    assert (sorted(fleet.marks("first")), sorted(fleet.marks("second"))) == (["a", "b"], ["a", "b"])
    assert len(fleet.events("attempt_issued")) == 4
    assert not fleet.api.verify().problems


def test_a_standby_takes_over_from_a_killed_controller(fleet):
    stand_by(fleet)
    assert len(fleet.events("controller_started")) == 1
    fleet.controller.kill()
    fleet.open_gate("first")
    ends_with_each_script_run_once(fleet)


def test_a_frozen_controller_is_replaced_and_does_no_harm_when_it_thaws(fleet):
    stand_by(fleet)
    fleet.controller.freeze()
    fleet.open_gate("first", fleet.marks("first")[0])
    fleet.wait_for_marks("first", 2)
    fleet.controller.thaw()
    fleet.open_gate("first")
    assert fleet.controller.wait() == 1
    assert "another controller has taken over" in fleet.controller.output()
    ends_with_each_script_run_once(fleet)


def test_a_result_that_comes_while_the_database_is_down_is_not_lost(postgres, fleet):
    postgres.stop()
    try:
        fleet.open_gate("first")
        fleet.until(lambda: "nothing is acknowledged" in fleet.controller.output())
        assert len(fleet.marks("first")) == 1
    finally:
        postgres.start()
    ends_with_each_script_run_once(fleet)


def test_work_resumes_when_the_database_has_connections_again(postgres, fleet):
    def take_every_connection():
        with suppress(psycopg.OperationalError):
            while True:
                crowd.enter_context(psycopg.connect(postgres.url))

    with psycopg.connect(postgres.url, autocommit=True) as operator, ExitStack() as crowd:
        fleet.controller.freeze()  # or it would win its places back
        operator.execute(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE application_name = 'reconvene'"
        )
        take_every_connection()
        fleet.controller.thaw()
        fleet.open_gate("first")
        fleet.until(lambda: "too many clients" in fleet.controller.output())
        refused = fleet.cli("status")
        assert refused.returncode == 1 and "too many clients" in refused.stderr
    ends_with_each_script_run_once(fleet)


def test_commands_work_from_a_host_with_no_home_unless_they_need_the_key(fleet):
    elsewhere = {"RECONVENE_HOME": str(fleet.folder / "nowhere")}
    refused = fleet.cli("node", "token", "a", env=elsewhere)
    assert refused.returncode == 2 and "nowhere" in refused.stderr
    fleet.open_gate("first")
    more = fleet.write("{stack: t, steps: {one: {group: all, sync: false, run: mark one}}}", "more.yaml")
    assert fleet.cli("apply", more, "--wait", env=elsewhere).returncode == 0
    assert sorted(fleet.marks("one")) == ["a", "b"]
    assert not (fleet.folder / "nowhere").exists()
