"""A command with a request id has one effect, however often and from wherever it is sent."""

import inspect
import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

import reconvene
from reconvene.projections.fold import requests
from tests.support import sender

READS = {"status", "has_controller", "nodes", "why", "wait", "watch", "events", "logs", "verify", "plan"}
READS |= {"history", "diff", "subscribe", "users", "controller_silence", "summary"}
WRITES = {name for name in dir(reconvene.Fleet) if not name.startswith("_")} - READS


def stack(version, **keys):
    step = reconvene.Step(group="all", do=(reconvene.Run("true"),), env={"V": version}, **keys)
    return reconvene.Stack("s", {"one": step})


@pytest.fixture
async def opened(tmp_path):
    async with reconvene.open(tmp_path / "home", create=True, actor="ada") as fleet:
        yield fleet


async def log_of(fleet):
    return [event async for event in fleet.events()]


@pytest.mark.parametrize("name", sorted(WRITES))
def test_every_method_that_writes_takes_an_id_and_an_actor(name):
    assert {"request_id", "actor"} <= inspect.signature(getattr(reconvene.Fleet, name)).parameters.keys()


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_each_command_sent_twice_at_once_has_one_effect(store, request):
    url = request.getfixturevalue("postgres_url") if store == "postgres" else None
    fleet, sent = request.getfixturevalue("make_fleet")(store=url), {}

    def send(line):
        for each in senders:
            print(line, file=each.stdin, flush=True)
        return {json.loads(each.stdout.readline()) for each in senders}

    def twice(name, *arguments, **options):
        id = f"{name}-{len(sent)}"
        line = json.dumps([name, arguments, {**options, "request_id": id, "actor": id}])
        (sent[line],) = send(line)
        commit = fleet.events(actor=id)
        assert len({each.cause for each in commit}) == 1
        assert (commit[-1].kind, commit[-1].request_id) == ("request_answered", id)
        return sent[line]

    def waiting():
        return fleet.until(lambda: fleet.task("s", "gate", "a"), lambda task: "signal" in (task.reason or ""))

    with ExitStack() as ending:
        program = [sys.executable, sender.__file__, fleet.home, url or ""]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        senders = [ending.enter_context(subprocess.Popen(program, **pipes)) for _ in range(2)]
        for each in senders:
            ending.callback(each.kill)
            assert each.stdout.readline() == "ready\n"
        twice("apply", "1")
        fleet.start("a")
        twice("signal", waiting().attempt)
        twice("approve", "s", "ask")
        fleet.wait("s")
        assert "'done'" in twice("exec", "a", ["sh", "-c", "echo ran >> ran; echo said"])
        twice("apply", "2")
        fleet.api.signal(waiting().attempt, fail=True)
        fleet.wait_for_task("s", "gate", "a", "failed")
        fleet.controller.kill()
        twice("resolve", "s", "gate", "a", done=True)
        twice("rerun", "s", "gate")
        for name in ("pause", "resume", "cancel", "retry", "rollback", "delete"):
            twice(name, "s")
        twice("add_node", "b")
        for name in ("lock_node", "unlock_node", "accept_node"):
            twice(name, "b")
        private = [twice("token", "b", rotate=True).split(":")[2], "hunter2"]
        twice("tokens", ["b"], rotate=True)
        twice("remove_node", "b", force=True)
        twice("set_secret", "password", "hunter2")
        twice("init_broker", str(fleet.folder / "broker"), host="127.0.0.1")
        _, id, body, _ = twice("invite", ["web"]).split(":")
        twice("revoke_invitation", id)
        private.append(twice("add_user", "ada", role="read").strip("'"))
        twice("remove_user", "ada")
        twice("gc")
        twice("backup", str(fleet.folder / "backup"))
        assert {json.loads(line)[0] for line in sent} == WRITES

        before = fleet.events()
        for line, first in sent.items():
            assert send(line) == {first}
    assert fleet.events() == before
    assert (fleet.work("a") / "ran").read_text() == "ran\n"
    assert len(fleet.events("token_rotated")) == 2
    assert not [text for text in (*private, body) if text in repr(before)]
    assert not fleet.api.verify().problems


async def test_a_first_call_that_changed_nothing_is_remembered(opened):
    await opened.apply(stack("1"))
    first = await opened.apply(stack("1"), request_id="x")
    assert (first.changed, first.position) == (False, len(await log_of(opened)))
    await opened.apply(stack("2"))
    assert await opened.apply(stack("1"), prune=False, request_id="x") == first
    assert (await opened.status()).stacks["s"].revision == 2


async def test_a_rollback_to_a_revision_is_compared_by_all_its_arguments(opened):
    for version in "123":
        await opened.apply(stack(version))
    first = await opened.rollback("s", to=1, message="why", request_id="x")
    await opened.apply(stack("4"))
    assert await opened.rollback("s", to=1, message="why", request_id="x") == first
    for other in ({"to": 2, "message": "why"}, {"to": 1}):
        with pytest.raises(reconvene.InputError, match="other arguments"):
            await opened.rollback("s", **other, request_id="x")


async def test_an_id_is_its_actors_own_and_is_refused_for_anything_else(opened):
    await opened.set_secret("key", "one", request_id="x")
    before = await log_of(opened)
    with pytest.raises(reconvene.InputError, match="'x' was used with other arguments"):
        await opened.set_secret("key", "two", request_id="x")
    with pytest.raises(reconvene.InputError, match="'x' was used for set_secret"):
        await opened.add_node("a", request_id="x")
    assert await log_of(opened) == before
    await opened.add_node("a", groups=iter(["web"]), request_id="x", actor="bob")
    await opened.add_node("a", groups=["web"], request_id="x", actor="bob")
    assert [(each.kind, each.actor) for each in (await log_of(opened))[len(before) :]] == [
        ("node_added", "bob"),
        ("request_answered", "bob"),
    ]


@pytest.mark.parametrize(
    "options",
    [{"request_id": each} for each in ("", "x" * 201, "é" * 101, "a\nb", "\udc80", 7)]
    + [{"actor": "controller"}, {"actor": 7}, {"request_id": "x", "vars": {"a": object()}}],
)
async def test_bad_input_stores_nothing(opened, options):
    with pytest.raises(reconvene.InputError):
        await opened.add_node("a", **options)
    assert len(await log_of(opened)) == 1


async def test_only_the_latest_ids_are_remembered(opened, monkeypatch):
    monkeypatch.setattr(requests, "REMEMBERED_REQUESTS", 2)
    await opened.add_node("a")
    tokens = [await opened.token("a", rotate=True, request_id=id) for id in "123"]
    assert await opened.token("a", rotate=True, request_id="2") == tokens[1]
    assert await opened.token("a", rotate=True, request_id="1") not in tokens


async def test_a_repeated_restore_keeps_what_came_after_it(opened, tmp_path):
    position = await opened.backup(tmp_path / "backup")
    for name in "ab":
        assert await reconvene.restore(tmp_path / "backup", tmp_path / "other", request_id="x") == position
        async with reconvene.open(tmp_path / "other") as fleet:
            await fleet.add_node(name)
            nodes = await fleet.nodes()
    assert list(nodes) == ["a", "b"]


def test_a_repeat_on_the_command_line_is_not_asked_to_confirm(fleet):
    text = "{stack: s, nodes: {a: {}}, steps: {one: {group: all, run: 'true', undo: 'true'}}}"
    fleet.apply(text)
    fleet.start("a")
    fleet.wait("s")
    first = fleet.cli("delete", "s", "--yes", "--json", "--request-id", "x")
    fleet.wait("s", "deleted")
    fleet.apply(text)
    fleet.wait("s")
    again = fleet.cli("delete", "s", "--json", "--request-id", "x")
    assert (again.returncode, again.stdout) == (0, first.stdout)
    assert fleet.status("s").revision == 3
