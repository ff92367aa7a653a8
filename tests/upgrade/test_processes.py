"""The first release deploys on real processes, is killed in mid-rollout, and today's code goes on."""

import pytest

from tests.support.processes import is_alive
from tests.upgrade.shop import NODES, STACK, WORD, assert_finished, roll_out_half_way, runs

ON_EVERY_NODE = "base cache prepare-1 prepare-2 app-1 app-2 warm-1 warm-2 announce-1 announce-2"


def pid(fleet, node, service):
    return int(fleet.lines(node, f"{service}.pid")[0])


def assert_each_ran_once(fleet):
    assert runs(fleet, *ON_EVERY_NODE.split()) == dict.fromkeys(ON_EVERY_NODE.split(), "abc")
    assert [len(fleet.marks(f"schema-{version}")) for version in (1, 2)] == [1, 1]


@pytest.mark.parametrize(
    ("upgraded", "store"),
    [("everything", "sqlite"), ("controller", "sqlite"), ("everything", "postgres")],
)
def test_a_rollout_goes_on_across_an_upgrade(released, request, upgraded, store):
    url = request.getfixturevalue("postgres_url") if store == "postgres" else None
    fleet = request.getfixturevalue("make_fleet")(store=url, create=False)
    roll_out_half_way(released, fleet)
    released.cli(fleet, "backup", "old.db")
    services = [(node, "cache") for node in NODES] + [("a", "app"), ("b", "app")]
    pids = [pid(fleet, *service) for service in services]

    fleet.controller.kill()
    replaced = NODES if upgraded == "everything" else []
    for node in replaced:
        fleet.agents[node].kill()
    fleet.reopen()
    before = fleet.api.status().position
    fleet.start_controller()
    for node in replaced:
        fleet.start_agent(node, token=(fleet.folder / f"{node}.token").read_text())
    for node in replaced:
        fleet.until(lambda node=node: fleet.events("node_online", node=node)[-1].position > before)
    assert fleet.task("shop", "app", "b").state == "running"
    fleet.open_gate("warm-2")
    assert_finished(fleet)
    assert_each_ran_once(fleet)

    # The same file is still the same stack.
    assert fleet.cli("apply", STACK, "--var", "version=2", "--wait").returncode == 0
    assert fleet.status("shop").revision == 2

    # The old backup knows nothing of the second half, which the nodes make up for.
    assert fleet.controller.terminate() == 0
    fleet.close_api()
    restored = fleet.cli("restore", "old.db")
    assert restored.returncode == 0, restored.stderr
    fleet.reopen()
    fleet.controller.start()
    for node in NODES:
        fleet.wait_for_node(node, "ahead")
    for node in NODES:
        fleet.api.accept_node(node)
    fleet.wait("shop")
    assert_each_ran_once(fleet)
    assert [pid(fleet, *service) for service in services] == pids and all(map(is_alive, pids))

    # What the release put in place is still watched, and can be taken away.
    (fleet.work("a") / "rack.conf").write_text("edited")
    assert fleet.wait_for_marks("base", 4)[3:] == ["a"]
    fleet.wait("shop")
    assert (fleet.work("a") / "rack.conf").read_text() == "rack 1"
    assert fleet.cli("delete", "shop", "--yes", "--wait").returncode == 0
    assert runs(fleet, "undo-base", "undo-app-2") == {"undo-base": "abc", "undo-app-2": "abc"}
    assert [(fleet.work(node) / "farewell").read_text() for node in NODES] == [WORD] * 3
    assert not any(map(is_alive, pids))


def test_an_old_agent_is_never_sent_a_tree(released, fleet):
    (fleet.folder / "build").mkdir()
    fleet.apply("{stack: s, nodes: {a: {}}, steps: {app: {group: all, tree: {path: app, source: build}}}}")
    fleet.start_controller()
    released.start_agent(fleet, "a")
    fleet.wait("s", "blocked")
    assert "upgrade the agent of a" in fleet.cli("why", "s").stdout
    assert fleet.events("attempt_issued") == []
