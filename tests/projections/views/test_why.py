"""Each reason for which a task can wait, with the chain that `why` gives and the command that clears it."""

import pytest

from reconvene import Member, Node, Observation
from reconvene.domain import events as e
from reconvene.domain.features import FEATURES
from reconvene.domain.limits import ATTEMPTS_PER_NODE
from reconvene.domain.reasons import KINDS
from reconvene.domain.work import WAITING_FOR_SIGNAL, Kept, Result, Work
from reconvene.reconciler.commands import apply, nodes, steer
from tests.edits.test_circles import edited_while_it_holds_the_batch
from tests.edits.test_mid_visit import DATABASE, edited_in_mid_replacement, edited_in_mid_visit
from tests.support.tabletop import Tabletop, converged, read, web

STORIES = {}


def story(kinds, text, remedy=None):
    """`kinds` is the chain from the task down to the root; `text` is what the first link says."""

    def register(tell):
        STORIES[kinds.split()[0]] = (tell, kinds.split(), text, remedy)

    return register


def app(settings="timeout: 5", count=2, top="", more=""):
    return web(
        count, f'app: {{group: web, run: x, env: {{V: "${{{{ vars.v }}}}"}}, {settings}}}\n{more}', top
    )


def started(stack, *moves, arrive=True):
    fleet = Tabletop()
    fleet.apply(stack, arrive=arrive)
    for move in moves:
        move(fleet)
    return fleet


def before_arrival(stack, *events):
    return started(stack, lambda fleet: fleet.happen(*events), arrive=False)


START_AGENT = "start its agent, or: reconvene node lock n1, or: reconvene node remove n1 --force"
RESOLVE = "reconvene resolve s app n1 --done|--again"
RETRY = "reconvene retry s"
NEXT = "next: {group: web, run: y, after: app}"


@story("next", "nothing is in its way; the controller starts it next")
def _():
    fleet = converged(app())
    fleet.append(apply.apply(fleet.state, read(app(), v=2)))
    return fleet.why("app", "n1")


LIFT = "reconvene apply FILE, without --limit"


@story("limited", "it is outside the limit that the stack was applied with", LIFT)
def _():
    fleet = converged(app())
    fleet.do(apply.apply, read(app(), v=2), limit="n2")
    return fleet.why("app", "n1")


@story("tied_outside", "it has to leave n1, which is outside the limit", LIFT)
def _():
    def stack(step):
        return web(2, f"{step}: {{group: web, once: true, service: {{name: cron, command: [cron]}}}}")

    fleet = converged(stack("old"))
    fleet.do(apply.apply, read(stack("new")), limit="n2")
    return fleet.why("new")


def moving(keys, count=2):
    text = web(count, f"app: {{{keys}, service: {{name: api, command: [api]}}}}")
    return text.replace("n1: {groups: [web]", "n1: {groups: [old]")


@story(
    "wanted_away",
    "keeps the last copy of service api until it starts on n2, where the node is offline",
    "start the agent of n2, or: reconvene node lock n2",
)
def _():
    fleet = converged(moving("group: old"))
    fleet.vanish("n2")
    fleet.apply(moving("group: web"))
    assert (fleet.settle(), fleet.status().state) == ([], "blocked")
    return fleet.why("app", "n1")


@story(
    "wanted_first approval",
    "keeps the last copy of service api until it starts on n2",
    "reconvene approve s app",
)
def _():
    fleet = converged(moving("group: old"))
    fleet.apply(moving("group: web, approve: before"))
    assert (fleet.settle(), fleet.status().state) == ([], "blocked")
    return fleet.why("app", "n1")


@story("wanted_outside", "service api must first be up on n2, which is outside the limit", LIFT)
def _():
    fleet = converged(moving("group: old", 3))
    fleet.do(apply.apply, read(moving("group: web", 3)), limit="n1")
    assert (fleet.settle(), fleet.status().state) == ([], "blocked")
    return fleet.why("app", "n1")


@story(
    "window",
    "waits for its window, which opens at Thu 1970-01-01 02:00 UTC",
    "wait, or: reconvene apply FILE --now",
)
def _():
    return started(app('rollout: {window: {cron: "0 2 * * *", for: 1h}}')).why("app", "n1")


@story(
    "no_timezone", "its window has no time zone: on n3: unknown time zone 'x'", "reconvene apply FILE [--now]"
)
def _():
    window = """{cron: "* * * * *", for: 1h, timezone: "${{ node.vars.tz | default('UTC') }}"}"""
    fleet = converged(app(f"rollout: {{window: {window}}}"))
    fleet.happen(e.NodeAdded("n3", ("web",), {"tz": "x"}), e.NodeOnline("n3", "s", "i", features=FEATURES))
    return fleet.why("app", "n3")


@story("paused", "the stack is paused", "reconvene resume s")
def _():
    return before_arrival(app(), e.StackPaused("s")).why("app", "n1")


@story("cancelled", "the stack is cancelled", "reconvene resume s")
def _():
    return before_arrival(app(), e.StackCancelled("s")).why("app", "n1")


@story("after failed", "waits for step app", RETRY)
def _():
    return started(app(more=NEXT), lambda fleet: fleet.fail("app", "n2")).why("next", "n1")


@story("after_failure", "an earlier step failed on this node", RETRY)
def _():
    stack = app("rollout: {tolerate: 1}", more=NEXT)
    return started(stack, lambda fleet: fleet.fail("app", "n1"), Tabletop.settle).why("next", "n1")


@story("undo_order running", "waits for step next to be undone")
def _():
    fleet = converged(app("undo: u", more=NEXT.replace("run: y", "run: y, undo: v")))
    fleet.do(apply.delete, "s")
    return fleet.why("app", "n1")


@story("unrenderable", "cannot be rendered: env.A: there is no item 5", "reconvene apply FILE")
def _():
    stack = web(1, 'app: {group: web, run: x, env: {A: "${{ groups.web.available[5].name }}"}}')
    return started(stack).why("app", "n1")


@story("output", "needs output dsn of step db, which does not exist", "reconvene apply FILE")
def _():
    steps = """
    db: {group: none, once: true, run: x, outputs: dsn}
    app: {group: web, run: x, env: {A: "${{ steps.db.outputs.dsn }}"}}
    """
    return started(web(1, steps, "groups: {none: {}}")).why("app", "n1")


@story("secret", "needs secret pin, which is not set", "reconvene secret set pin")
def _():
    return started(app().replace("vars.v", "secrets.pin")).why("app", "n1")


@story("unsettled", "waits for group web to stop changing")
def _():
    return started(app().replace("vars.v", "groups.web.members | length")).why("app", "n1")


@story(
    "unconfirmed",
    "the log was restored, and n2 has not confirmed what it has done since",
    "start its agent, or: reconvene node accept n2",
)
def _():
    return before_arrival(app("once: true"), e.LogRestored(), e.NodeOnline("n1", "s", "i")).why("app")


@story("locked", "the node is locked", "reconvene node unlock n1")
def _():
    return before_arrival(app(), e.NodeLocked("n1")).why("app", "n1")


@story("unheard", "the node's agent has not been heard from yet", "start the controller and its agent")
def _():
    return before_arrival(app()).why("app", "n1")


@story("facts", "waits for the facts of the node, which come with its first report", "start its agent")
def _():
    return before_arrival(app().replace("vars.v", "node.facts.arch")).why("app", "n1")


@story("offline", "the node is offline", START_AGENT)
def _():
    return before_arrival(app(), e.NodeOffline("n1")).why("app", "n1")


@story("deferred", "the node is offline, and catches up when it returns", "start its agent")
def _():
    return before_arrival(app("rollout: {offline: defer}"), e.NodeOffline("n1")).why("app", "n1")


@story("departed", "the node is leaving, but is offline", "reconvene node remove n1 --force")
def _():
    fleet = converged(app("undo: u"))
    fleet.vanish("n1")
    fleet.do(nodes.remove, "n1")
    return fleet.why("app", "n1")


@story("conflict", "two agents answer to the node's name", "stop one of the two agents")
def _():
    return before_arrival(app(), e.NodeConflicted("n1", ("a", "b"))).why("app", "n1")


@story(
    "ahead",
    "the node is ahead of this log, which was restored or replaced",
    "apply your newest stack files, then: reconvene node accept n1",
)
def _():
    return before_arrival(app(), e.NodeAhead("n1", "i", "lost:9")).why("app", "n1")


@story("trouble", "the node's agent cannot work: the disk is full", "mend that on the node")
def _():
    return started(app(), lambda fleet: fleet.report("n1", trouble="the disk is full")).why("app", "n1")


@story("upgrade", "upgrade the agent of n1, which lacks run", "upgrade the agent of n1")
def _():
    return before_arrival(app(), e.NodeOnline("n1", "s", "i", features=("call",))).why("app", "n1")


@story("down", "service api is down: exit code 3", "reconvene logs s app n1 --service")
def _():
    fleet = converged(web(1, "app: {group: web, service: {name: api, command: [api]}}"))
    fleet.happen(e.ServiceChanged("n1", stack="s", step="app", service="api", up=False, why="exit code 3"))
    return fleet.why("app", "n1")


@story("node_full", f"the node already has {ATTEMPTS_PER_NODE} open attempts")
def _():
    steps = "\n".join(f"s{number}: {{group: web, run: x}}" for number in range(ATTEMPTS_PER_NODE + 1))
    return started(web(1, steps)).why(f"s{ATTEMPTS_PER_NODE}", "n1")


@story("no_node", "no node of the group is unlocked and online", "start an agent, or unlock a node")
def _():
    return before_arrival(app("once: true"), e.NodeLocked("n1"), e.NodeOffline("n2")).why("app")


@story(
    "tied",
    "its service is on n1, which is locked or offline",
    "unlock it or start its agent, or: reconvene node remove n1 --force",
)
def _():
    fleet = converged(web(2, "app: {group: web, once: true, service: {name: api, command: [api]}}"))
    fleet.vanish("n1")
    fleet.do(steer.rerun, "s", "app")
    return fleet.why("app")


@story("batch running", "waits for a place in the batch of 1")
def _():
    return started(app("rollout: {batch: 1}")).why("app", "n2")


@story("zone running", "waits until zone=z1 is finished")
def _():
    return started(app("rollout: {by: zone}", 3)).why("app", "n3")


@story("canary soaking", "waits for the canary")
def _():
    stack = app("rollout: {canary: 1, soak: 90}")
    return started(stack, lambda fleet: fleet.finish("app", "n1")).why("app", "n2")


@story("soaking", "the canary must stay healthy for 90s")
def _():
    stack = app("rollout: {canary: 1, soak: 90}")
    return started(stack, lambda fleet: fleet.finish("app", "n1")).why("app", "n1")


@story("approval", "waits for approval", "reconvene approve s app")
def _():
    return started(app("approve: before")).why("app", "n1")


@story("halted silent", "the step is halted: 1 failed or silent, 0 tolerated", START_AGENT)
def _():
    return started(app("rollout: {batch: 1}"), lambda fleet: fleet.vanish("n1")).why("app", "n2")


@story("disrupted running", "group web allows 1 in flight at once")
def _():
    return started(app(top="groups: {web: {max_disrupted: 1}}")).why("app", "n2")


@story(
    "mid_visit",
    "service api is stopped on n1 until this is done, but `max_disrupted` of group web "
    "lets nothing else be taken down",
    "reconvene node lock n1, and once this is done: reconvene node unlock n1",
)
def _():
    fleet = edited_in_mid_visit(DATABASE)
    fleet.settle()
    return fleet.why("prepare", "n2")


@story(
    "mid_batch",
    "service db is stopped on a until this is done, but the rollout of step db2 lets nothing else be taken down",
    "reconvene node lock a, and once this is done: reconvene node unlock a",
)
def _():
    return edited_while_it_holds_the_batch().why("db1", "b")


@story(
    "mid_replacement",
    "n1 cannot remake what it has undone until this is done, but `max_disrupted` of group web "
    "lets nothing else be taken down",
    "reconvene node lock n1, and once this is done: reconvene node unlock n1",
)
def _():
    return edited_in_mid_replacement().why("prepare", "n2")


API = 'service: {name: api, command: [api]}, env: {V: "${{ vars.v }}"}'


@story(
    "unavailable down",
    "service api is not up on n2, and may be down on 1 node(s) at once",
    "reconvene logs s api n2 --service",
)
def _():
    fleet = converged(web(2, f"api: {{group: web, {API}}}"))
    fleet.happen(e.ServiceChanged("n2", stack="s", step="api", service="api", up=False, why="exit code 3"))
    fleet.do(steer.rerun, "s", "api", "n1")
    return fleet.why("api", "n1")


@story(
    "too_few",
    "group web must keep 2 node(s) serving, and a stop would leave 1",
    "bring back a node of the group, or lower its `min_available`",
)
def _():
    stack = web(3, f"api: {{group: web, {API}}}", "groups: {web: {min_available: 2}}")
    fleet = converged(stack)
    fleet.vanish("n3")
    fleet.apply(stack, v=2)
    return fleet.why("api", "n1")


@story(
    "outage",
    "its service would be down on too many nodes: it must stop before step setup runs, and cannot start until "
    "step migrate, which waits for setup on every node",
    "reconvene apply FILE --allow-outage",
)
def _():
    fleet = converged(
        web(2, "old: {group: web, do: [{run: x}, {service: {name: api, command: [a]}}], undo: u}")
    )
    fleet.do(nodes.lock, "n2")
    fleet.do(steer.pause, "s")
    steps = f"""
    setup: {{group: web, run: x}}
    migrate: {{group: web, once: true, after: setup, run: y}}
    api: {{group: web, after: migrate, {API}}}
    """
    fleet.apply(web(2, steps))
    fleet.do(nodes.unlock, "n2")
    fleet.arrive("n2")
    fleet.do(steer.resume, "s")
    return fleet.why("old", "n1")


@story("silent", "the node went silent in mid-attempt", START_AGENT)
def _():
    return started(app(), lambda fleet: fleet.vanish("n1")).why("app", "n1")


@story("noted", "the cluster refuses")
def _():
    return started(app(), lambda fleet: fleet.note("app", "n1", "the cluster refuses")).why("app", "n1")


@story("signal", "waiting for a signal", "reconvene signal a1")
def _():
    stack = web(1, "app: {group: web, wait: signal}")
    return started(stack, lambda fleet: fleet.note("app", "n1", WAITING_FOR_SIGNAL)).why("app", "n1")


@story("stopping", "asked to stop; the node has not confirmed it yet")
def _():
    return started(app(), lambda fleet: fleet.do(steer.cancel, "s")).why("app", "n1")


@story("finishing", "left to finish, if it has started", "reconvene cancel s --force")
def _():
    return started(app("repeatable: false"), lambda fleet: fleet.do(steer.cancel, "s")).why("app", "n1")


@story("resting", "failed, and is tried again shortly: exit code 1")
def _():
    return started(app("retries: 1"), lambda fleet: fleet.fail("app", "n1")).why("app", "n1")


@story("failed", "exit code 1", RETRY)
def _():
    return started(app(), lambda fleet: fleet.fail("app", "n1")).why("app", "n1")


@story("undo_failed", "its undo failed: exit code 1", f"{RETRY}, or: reconvene resolve s app n1 --done")
def _():
    fleet = converged(app("undo: u"))
    fleet.do(apply.delete, "s")
    fleet.fail("app", "n1")
    return fleet.why("app", "n1")


@story("interrupted", "it was cut short and is not repeatable, so what it did is unknown", RESOLVE)
def _():
    stack = app("repeatable: false")
    return started(stack, lambda fleet: fleet.finish("app", "n1", "interrupted")).why("app", "n1")


@story("damaged", "the node's journal was damaged, and the step is not repeatable", RESOLVE)
def _():
    fleet = converged(app("repeatable: false"))
    fleet.arrive("n1", incarnation="second", damaged="it is empty")
    return fleet.why("app", "n1")


@story(
    "drift",
    "not repaired, as it keeps drifting or is not repeatable (drift: its check exited with 1)",
    RESOLVE,
)
def _():
    fleet = converged(app("repeatable: false, check: c"))
    fleet.drift("app", "n1")
    return fleet.why("app", "n1")


@story("rollback", "a rollback would run it again, and it is not repeatable", RESOLVE)
def _():
    fleet = converged(app("repeatable: false"))
    fleet.apply(app("repeatable: false"), v=2)
    fleet.settle()
    fleet.do(apply.rollback, "s")
    return fleet.why("app", "n1")


@story(
    "adopted",
    "the node may have run a newer version than the restored log wants, and it is not repeatable",
    f"reconvene apply FILE, or: {RESOLVE}",
)
def _():
    fleet = converged(app("repeatable: false"))
    kept = Kept("s", "app", "lost", "newer", Result("succeeded"), Work(actions=(), repeatable=False))
    fleet.happen(e.NodeAhead("n1", "first", "lost:9", (kept,)), e.NodeAccepted("n1"))
    return fleet.why("app", "n1")


@story("heir approval", "keeps service:api until step new takes it over", "reconvene approve s new")
def _():
    fleet = converged(web(1, "old: {group: web, service: {name: api, command: [api]}}"))
    fleet.apply(web(1, "new: {group: web, service: {name: api, command: [api]}, approve: before}"))
    return fleet.why("old", "n1")


def touching(owner="service: {name: api, command: [api]}"):
    return app("touches: service:api", 1, more=f"api: {{group: web, {owner}}}")


def touched_again(stack):
    fleet = converged(stack)
    fleet.apply(stack, v=2)
    return fleet


@story("contested", "file:x is also owned by s/b", "reconvene apply FILE")
def _():
    steps = """
    pick: {group: web, once: true, run: p, outputs: name}
    a: {group: web, file: {path: "${{ steps.pick.outputs.name }}", content: a}}
    b: {group: web, file: {path: x, content: b}}
    """
    return started(web(1, steps), Tabletop.settle).why("a", "n1")


@story("in_use running", "service:api is in use by s/app")
def _():
    return started(touching()).why("api", "n1")


@story("releasing running", "waits for s/api to let go of service:api")
def _():
    return touched_again(touching()).why("app", "n1")


@story("lent running", "has let go for s/app, and takes over again afterwards")
def _():
    fleet = touched_again(touching())
    fleet.finish("api", "n1")
    return fleet.why("api", "n1")


@story(
    "owner_stuck",
    "s/api cannot let go of service:api: it has no `undo`",
    f"reconvene apply FILE, or: {RETRY}",
)
def _():
    return touched_again(touching("run: y, owns: service:api")).why("app", "n1")


QUORUM = "quorum:web"


def clustered(count):
    urls = 'client_url: "c://${{ node.name }}", peer_url: "p://${{ node.name }}"'
    reader = 'tell: {group: web, once: true, run: t, env: {N: "${{ groups.web.members | length }}"}}'
    return app(count=count, top=f"groups: {{web: {{quorum: {{driver: d, step: app, {urls}}}}}}}", more=reader)


def observe(fleet, members, error=""):
    """Answer the open probe or change. In `members`, `-` marks the unhealthy and `?` learners."""
    listed = [
        Member(word.strip("-?"), f"p://{word.strip('-?')}", learner="?" in word, healthy="-" not in word)
        for word in members.split()
    ]
    node = next(each.issued.node for each in fleet.state.open_attempts() if each.issued.step == QUORUM)
    fleet.finish(QUORUM, node, observed={"web": Observation(tuple(listed), error)})
    return fleet


def growing(arrive=True):
    fleet = converged(clustered(3))
    fleet.do(nodes.add, "n4", Node(groups=("web",)))
    fleet.arrive("n4") if arrive else fleet.vanish("n4")
    fleet.answer_first_probe()
    return fleet


def shrinking(count=3):
    fleet = converged(clustered(count))
    fleet.do(nodes.remove, "n1")
    fleet.answer_first_probe()
    return fleet


@story("admission running", "waits to be admitted to the cluster of group web")
def _():
    return growing().why("app", "n4")


@story("leaving running", "waits to leave the cluster of group web")
def _():
    return shrinking().why("app", "n1")


@story("cluster running", "waits for the membership of group web to settle")
def _():
    fleet = growing()
    fleet.pass_time()
    return fleet.why("tell")


@story("cluster_busy running", "group web takes one change or restart at a time")
def _():
    fleet = converged(clustered(3))
    fleet.apply(clustered(3), v=2)
    return fleet.why("app", "n2")


@story("observing", "looking at the cluster of group web")
def _():
    fleet = started(clustered(3), lambda fleet: fleet.fail("app", "n1"))
    fleet.finish("app", "n2")
    fleet.finish("app", "n3")
    fleet.do(steer.retry, "s")
    return fleet.why("app", "n1")


@story("newcomer", "n4 cannot join until its agent is online", "start its agent")
def _():
    return growing(arrive=False).why(QUORUM)


@story("learner running", "n4 is being made ready")
def _():
    return observe(growing(), "n1 n2 n3 n4?-").why(QUORUM)


@story("catching_up", "learner n4 is deployed, but does not answer", "mend its service")
def _():
    fleet = observe(growing(), "n1 n2 n3 n4?-")
    fleet.finish("app", "n4")
    return observe(fleet, "n1 n2 n3 n4?-").why(QUORUM)


@story(
    "quorum_risk",
    "removing n1 is not safe: 2 of 3 voters are healthy, and 2 must stay so",
    "bring back the unhealthy member, or remove its node",
)
def _():
    return observe(shrinking(), "n1 n2 n3-").why(QUORUM)


@story(
    "quorum_lost", "quorum is lost: 1 of 3 voters are healthy, and 2 are needed", "bring back enough members"
)
def _():
    return observe(shrinking(), "n1 n2- n3-").why(QUORUM)


@story(
    "cluster_unseen",
    "the driver can see 0 of 3 voters: it has no gateway",
    "bring back the members if they are down; else mend them, or the group's `client_url` or `tls`",
)
def _():
    return observe(shrinking(), "", error="it has no gateway").why(QUORUM)


@story("last_member", "n1 is the cluster's last voter", "add a node, or: reconvene delete s")
def _():
    return shrinking(1).why(QUORUM)


@story(
    "mismatch",
    "the cluster lists no member at p://n3, but has others that are unknown",
    "reconvene apply FILE",
)
def _():
    return observe(growing(arrive=False), "n1 n2 stranger").why(QUORUM)


@story(
    "leftover",
    "the cluster of group web cannot be founded, since n1 has run its member step before",
    "set `adopt: true` to keep what is there, or: reconvene delete s --wait, and apply again",
)
def _():
    fleet = converged(app(count=3))
    fleet.apply(clustered(3))
    return fleet.why(QUORUM)


@story(
    "stranded",
    "the cluster needs n1 for a majority, but it never came up at p://n1, which the file no longer gives it",
    "put that address back until the cluster is up. Or, if the cluster holds nothing: "
    "reconvene delete s --wait, and apply again",
)
def _():
    fleet = started(clustered(1), lambda fleet: fleet.fail("app", "n1"))
    fleet.apply(clustered(1).replace("p://", "q://"))
    return observe(fleet, "", error="no member answered").why(QUORUM)


ENTERED = "app:around:n1"


def bracketed(*outcomes):
    """One node, whose attempts have ended thus in turn."""
    stack = app("around: {group: web, enter: a, leave: b}", count=1)
    fleet = started(stack.replace("run: x", "service: {name: app, command: x}"))
    for step, outcome in outcomes:
        fleet.finish(step, "n1", outcome, error="exit code 1" * (outcome == "failed"))
    return fleet


@story("entering running", "waits for `enter` on n1")
def _():
    return bracketed().why("app", "n1")


@story("leave_owed running", "waits for the `leave` of step app on n1")
def _():
    return bracketed((ENTERED, "succeeded"), ("app", "succeeded")).why("app", "n1")


@story(
    "around_failed",
    "`enter` failed on n1: exit code 1",
    "reconvene retry s, or: reconvene resolve s app n1 --done",
)
def _():
    return bracketed((ENTERED, "failed")).why("app", "n1")


@story(
    "executor", "`around` runs on n1, but the node is offline", "start its agent, or: reconvene node lock n1"
)
def _():
    fleet = bracketed()
    fleet.vanish("n1")
    return fleet.why(ENTERED, "n1")


@story("settling", "waits to hear whether the services of n1 are up")
def _():
    fleet = bracketed((ENTERED, "succeeded"), ("app", "succeeded"), (ENTERED, "succeeded"))
    fleet.do(steer.rerun, "s", "app")
    fleet.finish(ENTERED, "n1")
    fleet.do(steer.cancel, "s")
    fleet.finish("app", "n1", "stopped")
    return fleet.why(ENTERED, "n1")


def test_every_reason_has_a_story():
    assert STORIES.keys() == KINDS.keys()


@pytest.mark.parametrize("kind", STORIES)
def test_why_names_the_reason_its_root_and_the_remedy(kind):
    tell, kinds, text, remedy = STORIES[kind]
    told = tell()
    assert ([cause.kind for cause in told.chain], told.chain[0].reason, told.remedy) == (kinds, text, remedy)


def test_why_sees_through_a_finished_step_to_the_one_that_holds_it_up():
    stack = app(count=1, more=NEXT + '\nlast: {group: web, run: z, after: next, env: {V: "${{ vars.v }}"}}')
    fleet = converged(stack)
    fleet.apply(stack, v=2)
    assert [(cause.step, cause.kind) for cause in fleet.why("last").chain] == [
        ("last", "after"),
        ("app", "running"),
    ]


def test_why_gives_a_finished_task_its_revision_actor_and_changed_input():
    fleet = converged(app())
    fleet.apply(app(), v=2)
    fleet.settle()
    told = fleet.why("app")
    assert (told.nodes, told.revision, told.actor, told.because) == (
        ("n1", "n2"),
        2,
        "operator",
        ("vars.v changed",),
    )
