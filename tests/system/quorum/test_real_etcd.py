"""The etcd example through its whole life. A client writes throughout, and `expect` finds every write."""

import shutil
from urllib.parse import urlsplit

from tests.support.etcd import Etcd
from tests.support.etcd_stack import changes, joining

THREE = ("e1", "e2", "e3")

LOSES_THE_ANSWER_TO_ADD = """
from reconvene.adapters.etcd import EtcdDriver
real = EtcdDriver.apply
async def apply(self, cluster, change):
    await real(self, cluster, change)
    if change.operation == "add":
        print("the answer was lost", flush=True)
        raise TimeoutError
EtcdDriver.apply = apply
"""


def test_a_cluster_grows_from_one_to_three_to_five_and_shrinks_to_three(cluster):
    fleet = cluster.fleet
    cluster.start_agent = lambda node: fleet.start_agent(node, prelude=LOSES_THE_ANSWER_TO_ADD)
    cluster.converge("e1")
    assert cluster.news() == ["founded", "member e1", "endpoints app"]

    for newcomers, members in ((("e2", "e3"), THREE), (("e4", "e5"), (*THREE, "e4", "e5"))):
        cluster.converge(*members)
        one_by_one = ([*joining(a), *joining(b), "endpoints app"] for a, b in (newcomers, newcomers[::-1]))
        assert cluster.news() in one_by_one
        assert cluster.endpoints() == list(members)
    assert sum(agent.output().count("the answer was lost") for agent in fleet.agents.values()) >= 4

    leader = cluster.leader(*members)
    leavers = [leader, next(node for node in members if node != leader)]
    rest = [node for node in members if node not in leavers]
    cluster.converge(*rest)
    news = cluster.news()
    assert any(change.startswith("transfer") for change in changes(fleet.events()))
    assert news.count("endpoints app") == 1
    for node in leavers:
        assert news.index(f"left {node}") < min(
            news.index(f"undo member {node}"), news.index("endpoints app")
        )
        assert cluster.process(node) is None
        assert not (fleet.work(node) / "etcd-data").exists()
    assert cluster.endpoints() == rest
    fleet.until(fleet.api.nodes, lambda nodes: set(nodes) == {*rest, "app"})


def test_a_cluster_is_corrected_restarted_cut_off_from_power_and_deleted(cluster):
    fleet = cluster.fleet
    cluster.apply(*THREE, snapshot_count="many")
    assert "service etcd exited" in fleet.wait("etcd", "failed").reason

    cluster.converge(*THREE, snapshot_count=10_000)
    assert sorted(cluster.news()) == ["endpoints app", "founded", "member e1", "member e2", "member e3"]
    identities = [cluster.identity(node) for node in THREE]

    before, position = [cluster.process(node) for node in THREE], fleet.api.status().position
    cluster.converge(*THREE, snapshot_count=5_000)
    assert set(before).isdisjoint(map(cluster.process, THREE))
    assert sorted(cluster.news()) == ["member e1", "member e2", "member e3"]
    kinds = [
        event.kind
        for event in fleet.events(step="member")
        if event.position > position and event.kind in ("attempt_issued", "attempt_closed")
    ]
    assert kinds == ["attempt_issued", "attempt_closed"] * (len(kinds) // 2)

    # A bad revision costs one member, and the correction starts with that one.
    cluster.apply(*THREE, snapshot_count="few")
    fleet.wait("etcd", "failed")
    cluster.converge(*THREE, snapshot_count=5_000)
    assert cluster.news() == ["member e1"]

    fleet.kill_everything()
    assert not any(map(cluster.process, THREE))
    for node in THREE:
        fleet.agents[node].start()
    assert [cluster.identity(node) for node in THREE] == identities  # with no controller
    fleet.controller.start()
    fleet.agents["app"].start()
    cluster.expect(*THREE)
    assert cluster.news() == []

    fleet.api.delete("etcd")
    fleet.wait("etcd", "deleted")
    assert sorted(cluster.news()) == ["undo member e1", "undo member e2", "undo member e3"]
    assert not any(cluster.process(node) or (fleet.work(node) / "etcd-data").exists() for node in THREE)


def test_a_frozen_member_blocks_restarting_or_removing_a_healthy_one(cluster):
    fleet = cluster.fleet
    cluster.converge(*THREE)
    leader = cluster.leader(*THREE)
    frozen, healthy = (node for node in THREE if node != leader)
    process = cluster.process(healthy)
    cluster.process(frozen).suspend()
    cluster.news()

    def blocked(action):
        numbers = f"{action} {healthy} is not safe: 2 of 3 voters are healthy, and 2 must stay so"
        fleet.until(
            lambda: fleet.status("etcd"), lambda now: now.state == "blocked" and numbers in now.reason
        )

    def is_quiet_through_some_writes():
        position, count = fleet.api.status().position, len(cluster.acknowledged)
        fleet.until(lambda: len(cluster.acknowledged) > count + 4)  # every third waits for the frozen member
        return fleet.api.status().position == position

    fleet.api.rerun("etcd", "member", healthy)
    blocked("restarting")
    fleet.until(is_quiet_through_some_writes)

    fleet.api.remove_node(healthy)
    blocked("removing")
    fleet.until(is_quiet_through_some_writes)
    assert cluster.process(healthy) == process
    assert cluster.news() == []

    cluster.process(frozen).resume()
    cluster.expect(leader, frozen)
    assert cluster.news()[0] == f"left {healthy}"


def test_a_cluster_outlives_a_reimaged_member_a_reverted_join_and_a_forced_removal(cluster):
    fleet = cluster.fleet
    cluster.step["do"] = [{"run": "gate start"}, {"service": cluster.step.pop("service")}]
    for node in THREE:
        fleet.open_gate("start", node)
    cluster.converge(*THREE)
    cluster_id, member_id = cluster.identity("e2")
    cluster.news()

    fleet.kill_node("e2")
    shutil.rmtree(fleet.agent_dir("e2"))
    fleet.start_agent("e2")
    fleet.until(lambda: fleet.events("member_left"))
    cluster.expect(*THREE)
    assert cluster.news() == ["left e2", *joining("e2")]
    assert cluster.identity("e2")[0] == cluster_id
    assert cluster.identity("e2")[1] != member_id

    cluster.apply(*THREE, "e4")
    fleet.until(lambda: "e4" in fleet.marks("start"))
    assert cluster.members("e1")["e4"] == "learner"
    cluster.converge(*THREE)
    assert cluster.news() == ["learner e4", "left e4", "undo member e4"]

    fleet.kill_node("e3")
    fleet.api.remove_node("e3", force=True)
    cluster.expect("e1", "e2")
    assert cluster.news() == ["left e3", "endpoints app"]

    # The machine comes back with its old token and its old data, and starts its etcd again.
    fleet.agents["e3"].start()
    fleet.until(lambda: "service etcd has exited" in fleet.agents["e3"].output().rpartition("[started]")[2])
    cluster.expect("e1", "e2")
    assert "e3" not in fleet.api.nodes()
    assert cluster.news() == []


def test_a_running_cluster_is_adopted_one_member_at_a_time(cluster, tmp_path):
    fleet = cluster.fleet
    with Etcd(tmp_path) as by_hand:
        members = {member.name: member for member in by_hand.found(3)}
        for name, member in members.items():
            cluster.ports[name] = {
                "client": urlsplit(member.client_url).port,
                "peer": urlsplit(member.peer_url).port,
            }
        identities = [cluster.identity(node) for node in members]

        cluster.quorum["adopt"] = True
        cluster.step["env"]["ETCD_DATA_DIR"] = f"{tmp_path}/${{{{ node.name }}}}"
        cluster.step["do"] = [{"run": "gate hand-over"}, {"service": cluster.step.pop("service")}]
        cluster.apply(*members)
        for count in (1, 2, 3):
            *_, node = arrived = fleet.wait_for_marks("hand-over", count)
            assert len(arrived) == count
            members[node].process.terminate()
            members[node].process.wait()
            fleet.open_gate("hand-over", node)
        cluster.expect(*members)

    assert [cluster.identity(node) for node in members] == identities
    assert cluster.news()[0] == "adopted"
    assert changes(fleet.events()) == []


def test_up_runs_the_example(cluster):
    fleet = cluster.fleet
    fleet.data = fleet.home  # where `up` keeps its nodes
    done = fleet.cli("up", fleet.write(cluster.text(*THREE)), "--once")
    assert done.returncode == 0, done.stdout + done.stderr
    assert cluster.endpoints() == list(THREE)
    assert not any(map(cluster.process, THREE))


def test_a_cluster_keeps_its_quorum_through_a_rename_and_a_split(cluster):
    fleet, steps = cluster.fleet, cluster.document["steps"]
    cluster.converge(*THREE)
    identities = [cluster.identity(node) for node in THREE]
    cluster.news()

    def recast(name, snapshot_count):
        cluster.quorum["step"], steps[name] = name, cluster.step
        before = [cluster.process(node) for node in THREE]
        with cluster.watching(*THREE) as outages:
            cluster.converge(*THREE, snapshot_count=snapshot_count)
        assert max(map(len, outages)) == 1, outages
        assert set(before).isdisjoint(map(cluster.process, THREE))
        assert [cluster.identity(node) for node in THREE] == identities

    del steps["member"]
    recast("server", 5_000)
    assert sorted(cluster.news()) == [f"server {node}" for node in THREE]

    steps["server"], cluster.step["after"] = {"group": "etcd", "run": "true"}, ["server"]
    recast("daemon", 6_000)
    assert sorted(cluster.news()) == [f"{step} {node}" for step in ("daemon", "server") for node in THREE]
    assert changes(fleet.events()) == []
