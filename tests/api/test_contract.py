"""What `Fleet` and `reconvene.connect` have in common. Each test runs against both, as the user `ada`."""

import inspect
import re
from contextlib import aclosing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
import pytest

import reconvene
from reconvene import (
    ConfirmationError,
    HistoryChangedError,
    InputError,
    OutageError,
    RejectedError,
    SupersededError,
    WaitTimeoutError,
)
from tests.support.fleet import Blocking, Fleet

NEED_THE_HOME = {
    "add_user": lambda api: api.add_user("bob", role="read"),
    "remove_user": lambda api: api.remove_user("ada"),
    "users": lambda api: api.users(),
    "token": lambda api: api.token("a"),
    "tokens": lambda api: api.tokens(),
    "invite": lambda api: api.invite(["web"]),
    "init_broker": lambda api: api.init_broker("broker", host="localhost"),
    "backup": lambda api: api.backup("backup"),
}
SHARED = sorted({name for name in dir(reconvene.Fleet) if name[0] != "_"} - set(NEED_THE_HOME))

SHOP = """
stack: shop
vars: {version: 1}
nodes: {a: {groups: web, vars: {zone: x}}, b: {groups: web, vars: {zone: y}}}
steps:
  site:
    group: web
    undo: "true"
    do:
      - file: {path: version, content: "${{ vars.version }}\\n"}
      - file: {path: conf, source: conf.txt}
      - tree: {path: current, source: build}
"""


@contextmanager
def reached(fleet, way):
    entered = fleet.portal.wrap_async_context_manager
    with entered(reconvene.open(fleet.home, actor="ada")) as local:
        if way == "local":
            yield local
            return
        token = fleet.api.add_user("ada", role="apply", request_id="ada")
        with (
            entered(reconvene.serve(local, listen="127.0.0.1:0")) as url,
            entered(reconvene.connect(url, token)) as remote,
        ):
            yield remote


@pytest.fixture(params=["local", "remote"])
def way(request):
    return request.param


@pytest.fixture
def opened(fleet, way):
    with reached(fleet, way) as opened:
        yield opened


@pytest.fixture
def api(fleet, opened):
    """The fleet under test, with no controller. `fleet.api` is a local witness."""
    return Blocking(fleet.portal, opened)


@pytest.fixture
def shop(fleet):
    (fleet.folder / "build").mkdir()
    (fleet.folder / "build/app").write_bytes(bytes(range(256)))
    (fleet.folder / "conf.txt").write_text("one\n")
    return lambda version=1, text=SHOP: reconvene.load(fleet.write(text), {"version": version})


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("running")) as fleet:
        fleet.api.add_node("a", groups="first")
        fleet.api.add_node("b")
        fleet.start()
        fleet.wait_for_node("a")
        yield fleet


@pytest.fixture
def live(running, way):
    """The fleet under test, with a controller and two nodes."""
    with reached(running, way) as opened:
        yield Blocking(running.portal, opened)


@pytest.fixture
def start(running, live, way):
    """Applies a stack of one step, `go`, on the node `a`, and returns its name. In `keys`, NAME stands for that."""

    def start(name, keys):
        text = f"{{stack: NAME, steps: {{go: {{group: first, {keys}}}}}}}".replace("NAME", f"{name}-{way}")
        return live.apply(reconvene.load(running.write(text))).stack

    return start


def raised(call, *arguments, **options):
    with pytest.raises(reconvene.Error) as caught:
        call(*arguments, **options)
    return caught.value


# The surface


@pytest.mark.parametrize("name", SHARED)
def test_a_shared_method_has_one_signature_and_is_tried_here(name):
    def shape(method):
        parameters = inspect.signature(method).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    assert shape(getattr(reconvene.RemoteFleet, name)) == shape(getattr(reconvene.Fleet, name))
    assert re.search(rf"\b(api|live|opened)\.{name}\(", Path(__file__).read_text())


def test_the_remote_has_no_method_of_its_own():
    assert {name for name in dir(reconvene.RemoteFleet) if name[0] != "_"} == {*SHARED, *NEED_THE_HOME}


@pytest.mark.parametrize("way", ["remote"])
def test_every_other_method_says_that_it_needs_the_home(fleet, api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = fleet.events()
    for name, call in NEED_THE_HOME.items():
        error = raised(call, api)
        assert (type(error), "home" in str(error)) == (InputError, True), name
    assert (fleet.events(), list(tmp_path.iterdir())) == (before, [])


# With no controller


def test_plan_stores_nothing_and_apply_stores_a_revision_in_the_caller_s_name(fleet, api, shop):
    before = fleet.events()
    plan = api.plan(shop())
    assert (plan.added, [(each.step, each.nodes) for each in plan.tasks]) == (
        ("a", "b"),
        [("site", ("a", "b"))],
    )
    assert (plan, fleet.events()) == (fleet.api.plan(shop()), before)

    applied = api.apply(shop(), message="für <b>alle</b>", if_revision=0)
    assert applied == reconvene.Applied("shop", 1, True, fleet.events()[-1].position)
    assert not api.apply(shop()).changed
    assert not fleet.api.apply(shop()).changed
    assert [(each.actor, each.message) for each in api.history("shop")] == [("ada", "für <b>alle</b>")]
    assert api.verify() == reconvene.Verification(len(fleet.events()), ())


def test_warnings_and_errors_name_the_caller_s_file_and_line(fleet, api, shop):
    doubtful = shop(text=SHOP + '  other: {group: web, do: [{file: {path: x, content: "{{ version }}"}}]}\n')
    (warning,) = api.plan(doubtful).warnings
    assert (warning.file, warning.line) == (str(fleet.folder / "stack.yaml"), 13)
    assert api.apply(doubtful).warnings == (warning,)

    wrong = shop(text=SHOP + "  other: {group: wbe, run: x}\n")
    for error in (raised(api.plan, wrong), raised(api.apply, wrong)):
        assert (type(error), error.file, error.line) == (InputError, warning.file, 13)
        assert error.where == ("steps", "other", "group")


def test_revisions_are_compared_returned_to_and_collected(fleet, api, shop):
    api.apply(shop())
    (fleet.folder / "conf.txt").write_text("two\n")
    (fleet.folder / "build/app").write_text("second")
    assert api.plan(shop(2)) == fleet.api.plan(shop(2))
    assert api.apply(shop(2), limit="a", now=True).revision == 2
    assert fleet.status("shop").limit == ("a",)

    diff = api.diff("shop", 1, 2)
    assert diff.vars == {"version": reconvene.Difference("changed", 1, 2)}
    assert any("-one\n+two" in each.diff for each in diff.files)
    assert diff == fleet.api.diff("shop", 1, 2)

    assert api.rollback("shop", to=1, message="back").revision == 3
    assert [(each.revision, each.restores) for each in api.history("shop")] == [(1, None), (2, None), (3, 1)]
    assert api.history("shop") == fleet.api.history("shop")
    assert api.gc().dropped == 0
    assert api.gc(keep=0, damaged=True).dropped > 0
    assert api.delete("shop", message="gone").revision == 4
    assert api.history("shop")[-1].deleted


def test_a_request_id_gives_the_first_result_and_fits_one_request(fleet, api, shop):
    first = api.apply(shop(), request_id="née 1/2")
    api.apply(shop(2))
    assert api.apply(shop(), request_id="née 1/2") == first
    assert type(raised(api.apply, shop(3), request_id="née 1/2")) is InputError
    assert fleet.status("shop").revision == 2


def test_status_and_why_tell_of_now_and_of_then(fleet, api, shop):
    first = api.apply(shop())
    api.apply(shop(2))
    soon = datetime.now(UTC) + timedelta(hours=1)
    for at, revision in ((None, 2), (first.position, 1), (str(first.position), 1), (soon, 2)):
        assert api.status(at=at).stacks["shop"].revision == revision
        assert api.status("shop", at=at) == fleet.api.status("shop", at=at)
        assert api.summary(at=at).stacks["shop"].revision == revision
        assert api.summary("shop", at=at) == fleet.api.summary("shop", at=at)
    assert str(raised(api.summary, "shp")) == str(raised(api.status, "shp"))
    assert [each.nodes for each in api.why("shop", "site", "b").tasks] == [("b",)]
    assert api.why("shop") == fleet.api.why("shop")
    assert (api.has_controller(), api.controller_silence()) == (False, None)
    assert api.logs("shop", "site", "a") == []


def test_a_stack_is_paused_resumed_and_cancelled(api, shop):
    api.apply(shop())
    assert api.pause("shop") is None
    assert api.status().stacks["shop"].state == "paused"
    assert api.resume("shop") is None
    assert api.status().stacks["shop"].state != "paused"
    assert api.cancel("shop", force=True) == ()
    assert api.wait("shop", revision=1, timeout=0).state == "cancelled"
    assert [each.state for each in api.watch("shop")] == ["cancelled"]


def test_nodes_are_added_selected_locked_and_removed(fleet, api):
    values = {"zone": "a/b c", "port": 1, "ratio": 1.0, "more": {"on": [True, None]}}
    assert api.add_node("n-1", groups=iter(["web"]), vars=values) is None
    api.add_node("n-2", groups="db", locked=True)
    assert repr(sorted(api.nodes()["n-1"].vars.items())) == repr(sorted(values.items()))
    assert api.nodes() == fleet.api.nodes()
    assert {name: each.groups for name, each in api.nodes("n-?,!web").items()} == {"n-2": ("db",)}
    assert api.lock_node("zone=a/b c") == ["n-1"]
    assert [each.state for each in api.nodes().values()] == ["locked", "locked"]
    assert api.unlock_node("n-*") == ["n-1", "n-2"]
    assert [each.state for each in api.nodes().values()] == ["active", "active"]
    assert api.accept_node("n-1") == ["n-1"]
    assert api.remove_node("n-2", force=True) is None
    assert list(api.nodes()) == ["n-1"]


def test_an_invitation_is_revoked(fleet, api):
    fleet.api.init_broker(fleet.folder / "broker", host="localhost")
    assert api.revoke_invitation(fleet.api.invite(["web"]).id) is None
    assert [each.actor for each in fleet.events("invitation_revoked")] == ["ada"]


def test_events_are_filtered_and_subscribed_to(fleet, api, shop):
    api.apply(shop())
    log = fleet.events()
    assert api.events() == log
    assert api.events(after=1, until=3) == api.events(since=2, until="3") == log[1:3]
    assert api.events(since="1h") == log
    assert api.events(until=datetime(2001, 1, 1, tzinfo=UTC)) == []
    assert [each.revision for each in api.events(stack="shop", kind="revision_applied")] == [1]
    assert {each.node for each in api.events(node="b")} == {"b"}
    pairs = api.subscribe(follow=False)
    assert [event for event, _ in pairs] == log
    assert api.subscribe(pairs[1][1], follow=False) == pairs[2:] == fleet.api.subscribe(follow=False)[2:]


def test_streams_follow_and_can_be_left(fleet, opened):
    async def follow():
        ((_, checkpoint),) = [each async for each in opened.subscribe(follow=False)][-1:]
        async with (
            aclosing(opened.events(follow=True, kind="node_added")) as events,
            aclosing(opened.subscribe(checkpoint)) as pairs,
        ):
            await opened.add_node("x")
            assert (await anext(events)).node == (await anext(pairs))[0].node == "x"
            await opened.add_node("y")
            assert (await anext(events)).node == "y"
            with anyio.move_on_after(0.05) as idle:
                await anext(events)
            assert idle.cancelled_caught
        return list(await opened.nodes())

    assert fleet.portal.call(follow) == ["x", "y"]


def test_errors_have_the_same_class_text_and_fields(fleet, api, shop, make_fleet):
    api.apply(shop())
    api.apply(shop(2))
    ((_, foreign),) = make_fleet().api.subscribe(follow=False)
    refusals = {
        InputError: [
            lambda api: api.status("shpo"),
            lambda api: api.status(""),
            lambda api: api.status(at="yesterday-ish"),
            lambda api: api.history(".."),
            lambda api: api.history("a/b?c#d%41"),
            lambda api: api.diff("shop", 1, 9),
            lambda api: api.diff("shop", -1, 1),
            lambda api: api.why("shop", "site[a/b]"),
            lambda api: api.why("shop", "site", "c"),
            lambda api: api.why(""),
            lambda api: api.logs("shop", "site", "c", follow=True),
            lambda api: api.events(kind="revision_aplied"),
            lambda api: api.events(after=999),
            lambda api: api.events(since=3, until=2),
            lambda api: api.subscribe("nonsense"),
            lambda api: api.wait("shop", revision=9),
            lambda api: api.watch("shpo"),
            lambda api: api.nodes("nobody"),
            lambda api: api.plan(shop(), limit="nobody"),
            lambda api: api.apply(shop(3), request_id="x" * 201),
            lambda api: api.apply(shop(3), request_id=""),
            lambda api: api.rollback("shop", to=9),
            lambda api: api.delete("shpo"),
            lambda api: api.cancel("shpo"),
            lambda api: api.pause("shpo"),
            lambda api: api.resume("shpo"),
            lambda api: api.retry("shpo"),
            lambda api: api.approve("shop", "stie"),
            lambda api: api.rerun("shop", "site", "c"),
            lambda api: api.resolve("shop", "stie", "a", done=True),
            lambda api: api.add_node("no/good"),
            lambda api: api.lock_node("nobody"),
            lambda api: api.unlock_node(""),
            lambda api: api.accept_node("nobody"),
            lambda api: api.remove_node("c"),
            lambda api: api.revoke_invitation("none"),
            lambda api: api.exec("nobody", ["true"]),
            lambda api: api.exec("a", []),
            lambda api: api.set_secret("no good", "x"),
            lambda api: api.gc(keep=-1),
        ],
        RejectedError: [lambda api: api.apply(shop(3), if_revision=1), lambda api: api.rollback("shop")],
        HistoryChangedError: [lambda api: api.subscribe(foreign)],
        SupersededError: [
            lambda api: api.wait("shop", revision=1),
            lambda api: api.watch("shop", revision=1),
        ],
        WaitTimeoutError: [
            lambda api: api.wait("shop", timeout=0),
            lambda api: api.wait("shop", timeout=0.01),
        ],
    }
    before, differing = fleet.events(), []
    for kind, calls in refusals.items():
        for call in calls:
            error, local = raised(call, api), raised(call, fleet.api)
            if (type(error), str(error), vars(error)) != (kind, str(local), vars(local)):
                differing.append((inspect.getsource(call).strip(), error, local))
    assert not differing, "\n".join(map(str, differing))
    assert fleet.events() == before


# With a controller and nodes


def test_a_rollout_is_approved_watched_run_again_and_undone(running, live, start):
    stack = start("plain", "approve: before, run: mark NAME; echo héllo, undo: mark NAME-undone")
    running.wait(stack, "blocked")
    assert (live.has_controller(), running.marks(stack)) == (True, [])
    assert live.approve(stack, "go") is None
    assert live.watch(stack, revision=1)[-1] == live.wait(stack) == running.wait(stack, "converged")
    assert live.logs(stack, "go", "a") == live.logs(stack, "go", "a", follow=True) == ["héllo\n"]
    assert live.rerun(stack, "go", "a") is None
    running.wait_for_marks(stack, 2)
    running.wait(stack)

    error = raised(live.delete, stack, allow_undo=False)
    local = raised(running.api.delete, stack, allow_undo=False)
    assert (type(error), error.undone, str(error)) == (ConfirmationError, local.undone, str(local))
    assert live.wait(stack, revision=live.delete(stack).revision).state == "deleted"
    assert running.marks(f"{stack}-undone") == ["a"]


def test_a_failure_is_returned_retried_and_resolved(running, live, start):
    stack = start("failing", "run: mark NAME; exit 7")
    status = live.wait(stack)
    assert (status.state, status.tasks[0].exit_code) == ("failed", 7)
    assert live.retry(stack) is None
    assert (live.wait(stack).state, running.marks(stack)) == ("failed", ["a", "a"])
    assert live.resolve(stack, "go", "a", done=True, outputs={"by": "hand"}) is None
    assert live.wait(stack).tasks[0].outputs == {"by": "hand"}


def test_a_wait_is_signalled_once_and_an_open_attempt_is_cancelled(running, live, start):
    stack = start("signalled", "do: [{wait: signal}]")
    attempt = running.wait_for_task(stack, "go", state="running").attempt
    assert live.signal(attempt, outputs={"said": "yes"}) is None
    assert live.wait(stack).tasks[0].outputs == {"said": "yes"}
    assert type(raised(live.signal, attempt, fail=True)) is RejectedError

    live.rerun(stack, "go")
    attempt = running.wait_for_task(stack, "go", state="running").attempt
    assert live.cancel(stack) == (reconvene.OpenAttempt("go", "a", attempt, True),)


def test_a_secret_reaches_the_node_and_not_the_log(running, live, start, way):
    assert live.set_secret("word", f"sésame-{way}") is None
    stack = start("secret", "env: {WORD: '${{ secrets.word }}'}, run: echo $WORD > NAME")
    assert running.lines("a", stack) == [f"sésame-{way}"]
    assert "sésame" not in str(live.events())


def test_a_service_s_output_is_read(running, live, start):
    stack = start("served", "do: [{service: {name: NAME, command: [sh, -c, 'echo up; exec sleep 600']}}]")
    assert live.wait(stack).state == "converged"
    assert "".join(live.logs(stack, "go", "a", service=True)) == "up\n"


def test_an_outage_is_planned_and_refused_unless_it_is_allowed(running, live, way):
    def stack(n):
        text = """
        stack: NAME
        steps:
          install#: {group: all, run: "true", undo: "true"}
          migrate#: {group: all, after: install#, once: true, run: "true"}
          serve#: {group: all, after: migrate#, do: [{service: {name: NAME, command: [sleep, "600"]}}]}
        """
        return reconvene.load(running.write(text.replace("NAME", f"outage-{way}").replace("#", str(n))))

    assert live.wait(live.apply(stack(1)).stack).state == "converged"
    assert [each.nodes for each in live.plan(stack(2)).outages] == [("a", "b")]
    error = raised(live.apply, stack(2))
    assert (type(error), str(error)) == (OutageError, str(raised(running.api.apply, stack(2))))
    assert live.apply(stack(2), allow_outage=True).revision == 2


def test_exec_tells_its_output_and_result_as_they_come(live):
    heard, results = [], {}
    ran = live.exec(
        "a",
        ("sh", "-c", "echo 'a b'; exit 3"),
        batch=1,
        timeout=60,
        on_output=lambda node, text: heard.append((node, text)),
        on_result=results.__setitem__,
    )
    assert (ran.ok, ran.nodes["a"].exit_code, ran.nodes["a"].output) == (False, 3, "a b\n")
    assert (heard, results) == ([("a", "a b\n")], ran.nodes)


def test_cancelling_exec_stops_the_command(running, way):
    async def begin_and_cancel(opened):
        async with anyio.create_task_group() as tasks:
            command = ["sh", "-c", "echo begun; exec sleep 600"]
            await opened.exec("a", command, on_output=lambda *_: tasks.cancel_scope.cancel())

    before = len(running.events("exec_cancelled"))
    with reached(running, way) as opened:
        running.portal.call(begin_and_cancel, opened)
        stops = running.until(lambda: running.events("exec_cancelled")[before:])
    assert [each.actor for each in stops] == ["ada"]
