"""A real PostgreSQL primary with a streaming standby, through restarts and promotions."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import reconvene
from tests.support import waiting
from tests.support.postgres import Postgres, either
from tests.support.soak import SOAK

STACK = """
    stack: s
    nodes: {a: {}, b: {}}
    steps:
      first: {group: all, rollout: {batch: 1}, repeatable: false, sync: false, run: mark first}
      second: {group: all, after: [first], sync: false, run: mark second}
      third: {group: all, after: [second], once: true, repeatable: false, sync: false, run: mark third}
      fourth: {group: all, after: [third], rollout: {batch: 1}, sync: false, run: gate fourth}
"""
ATTEMPTS = 7
WAITING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def small(name):
    return f"{{stack: {name}, nodes: {{a: {{}}}}, steps: {{one: {{group: all, sync: false, run: mark {name}}}}}}}"


@pytest.fixture
def primary(tmp_path):
    with Postgres(tmp_path / "primary") as server:
        yield server


@pytest.fixture
def standby(primary, tmp_path):
    with Postgres(tmp_path / "standby", primary) as server:
        yield server


@pytest.fixture
def fleet(primary, standby, make_fleet):
    return make_fleet(store=either(primary, standby))


@pytest.mark.parametrize("seed", range(20 if SOAK else 2))
def test_promoting_a_synchronous_standby_loses_no_command_and_runs_nothing_twice(
    primary, standby, fleet, seed
):
    chance, acknowledged, done = random.Random(seed), [], threading.Event()

    def keep_commanding():
        for number in range(1_000_000):
            with suppress(reconvene.StoreError):
                fleet.api.set_secret(f"s{number}", "x")
                acknowledged.append(f"s{number}")
            if done.wait(0.02):
                return

    primary.replicate_synchronously()
    fleet.apply(STACK)
    fleet.start()
    with ThreadPoolExecutor() as threads:
        commanding = threads.submit(keep_commanding)
        try:
            issued = chance.randrange(1, ATTEMPTS)
            fleet.until(lambda: len(fleet.events("attempt_issued")) >= issued)
            time.sleep(chance.uniform(0, 0.05))
            primary.kill()
            fleet.open_gate("fourth")
            standby.promote()
            before = len(acknowledged)
            fleet.until(lambda: len(acknowledged) > before or commanding.done())
        finally:
            done.set()
    commanding.result()
    fleet.wait("s")
    assert set(acknowledged) <= {event.name for event in fleet.events("secret_set")}
    assert [sorted(fleet.marks(step)) for step in ("first", "second", "fourth")] == [["a", "b"]] * 3
    assert len(fleet.marks("third")) == 1
    assert fleet.api.status().loss is None
    assert not fleet.events("node_ahead") and not fleet.api.verify().problems


@pytest.mark.parametrize("longer", [False, True], ids=["shorter", "already longer"])
def test_promoting_a_lagging_standby_is_noticed_and_reported(primary, standby, fleet, longer):
    fleet.apply(small("kept"))
    fleet.start()
    fleet.wait("kept")
    standby.fall_behind(primary)
    fleet.apply(small("lost"))
    fleet.wait("lost")
    seen = fleet.api.status().position
    fleet.controller.freeze()
    primary.kill()
    standby.promote()
    fleet.reopen()
    while longer and fleet.api.status().position <= seen + 5:
        fleet.api.set_secret("filler", str(random.random()))
    fleet.controller.thaw()

    fleet.wait_for_node("a", "ahead")
    assert "the log was replaced" in fleet.controller.output()
    assert "the log was replaced" in fleet.cli("status").stdout
    assert "has lost the event" in json.loads(fleet.cli("status", "--json").stdout)["loss"]
    assert (len(fleet.events("log_restored")), len(fleet.events("controller_started"))) == (1, 2)
    fleet.apply(small("lost"))
    fleet.apply(small("later"))
    fleet.api.accept_node("a")
    fleet.wait("lost")
    fleet.wait("later")
    assert [fleet.marks(name) for name in ("kept", "lost", "later")] == [["a"]] * 3
    assert not fleet.api.verify().problems


def test_a_controller_finds_the_primary_again_after_its_restart_and_says_why_it_waits(
    primary, standby, fleet
):
    fleet.apply(small("before"))
    fleet.start()
    fleet.wait("before")
    standby.catch_up(primary)
    primary.stop()
    fleet.until(lambda: "session is read-only" in fleet.controller.output())
    primary.start()
    fleet.apply(small("after"))
    fleet.wait("after")
    assert "replaced" not in fleet.controller.output()


def test_a_url_that_names_the_standby_first_leads_to_the_primary(primary, standby, make_fleet):
    fleet = make_fleet(store=either(standby, primary))
    fleet.api.add_node("a")
    standby.catch_up(primary)
    only_standby = {"RECONVENE_STORE": standby.url}
    assert list(json.loads(fleet.cli("status", "--json", env=only_standby).stdout)["nodes"]) == ["a"]
    refused = fleet.cli("node", "add", "b", env=only_standby)
    assert refused.returncode == 1 and "read-only" in refused.stderr


@pytest.mark.parametrize("blow", ["pg_terminate_backend", "pg_cancel_backend"])
def test_a_commit_that_is_cut_off_while_it_waits_for_the_standby_waits_again(primary, standby, fleet, blow):
    def wait_of(command, *other_than):
        """The session and start of the statement that waits for the standby."""
        while not (found := set(primary.execute(WAITING.replace("pid", "pid, query_start"))) - {*other_than}):
            assert not command.done(), "it was acknowledged, and the standby does not have it"
            time.sleep(0.02)
        return found.pop()

    primary.configure("synchronous_commit", "local")
    primary.replicate_synchronously()
    fleet.reopen()
    standby.stop()
    with ThreadPoolExecutor() as threads:
        try:
            command = threads.submit(fleet.api.add_node, "a")
            first = wait_of(command)
            primary.execute(f"SELECT {blow}({first[0]})")
            wait_of(command, first)
        finally:
            standby.start()
        command.result()
    primary.kill()
    standby.promote()
    assert list(fleet.api.nodes()) == ["a"]


def test_a_repeated_command_that_finds_nothing_to_do_waits_for_the_standby_too(primary, standby, fleet):
    primary.replicate_synchronously()
    standby.stop()
    file = fleet.write(small("s"))
    first = fleet.spawn("apply", file)
    [(session,)] = waiting.until(lambda: primary.execute(WAITING))
    first.kill()
    primary.execute(f"SELECT pg_terminate_backend({session}, 30000)")
    assert "s" in fleet.api.status().stacks
    second = fleet.spawn("apply", file)
    waiting.until(lambda: primary.execute(WAITING) or not second.is_running)
    assert second.is_running
    standby.start()
    assert second.wait() == 0
