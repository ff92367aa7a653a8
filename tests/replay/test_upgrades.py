"""Upgrades that are unsafe for the user's own service are found, and their mended twins pass."""

import re

import anyio
import pytest
from msgspec.structs import replace

from reconvene import InputError, RejectedError, Served
from reconvene.replay import Simulation
from reconvene.testing import assert_recovers, chaos, replay_stack
from tests.support.soak import SOAK
from tests.support.tabletop import read, web

CUTS = None if SOAK else 25
V = 'env: {V: "${{ vars.v }}"}'
APP = f"app: {{group: web, {V}, service: {{name: app, command: [app]}}"


def versions(steps, top="", nodes=3):
    old = read(web(nodes, steps, top))
    return replace(old, vars={"v": 1}), replace(old, vars={"v": 2})


def upgrade(steps, top="", cuts=CUTS, nodes=3, **options):
    old, new = versions(steps, top, nodes)
    return replay_stack(new, start=old, cuts=cuts, **options)


def test_all_instances_are_replaced_at_once():
    """As in issue 190 of cloudposse/terraform-aws-rds-cluster: a resize took both database instances down together."""
    report = upgrade(APP + ", rollout: {batch: 100%}}", min_up={"app": 2})
    (found,) = report.violations
    assert (found.text, found.cut) == ("service app is up on 1 node, and must be on 2", "with no cut at all")
    assert found.story[0].endswith("revision 2 of s is applied") and "app is down on" in found.story[-1]
    assert report.services == {"app": Served(3, 0)}
    mended = upgrade(APP + "}", min_up={"app": 2})
    assert (mended.ok, mended.services) == (True, {"app": Served(3, 2)})


@pytest.mark.parametrize("safe", [False, True])
def test_old_code_still_writes_after_the_data_has_been_converted(safe):
    """As in issue 3205 of loculus-project/loculus: the old backend could write retired values after the migration."""

    def nothing_old_after_conversion(world):
        running = {(world.env(node, "app") or {}).get("V") for node in world.nodes}
        assert not (world.runs("convert") and "1" in running)

    convert = f"convert: {{group: web, once: true, {V}, run: x{', after: app' * safe}}}"
    report = upgrade(
        f"{convert}\n{APP}{', after: convert' * (not safe)}}}", always=nothing_old_after_conversion
    )
    assert report.ok == safe, str(report)


@pytest.mark.parametrize("safe", [False, True])
def test_a_bad_release_reaches_too_many_nodes(safe):
    steps = APP + f", rollout: {{batch: 2{', canary: 1' * safe}}}}}"
    report = upgrade(steps, "on_failure: halt", fail="app", min_up={"app": 2})
    assert (report.ok, report.unconverged["s"][:6]) == (safe, "failed"), str(report)


@pytest.mark.parametrize(
    "first", ["file: {path: f, content: x}", "run: x", "call: {handler: h}", "wait: signal"]
)
def test_a_failing_step_gets_as_far_as_its_service(first):
    actions = f"[{{{first}}}, {{service: {{name: app, command: [app]}}}}, {{run: smoke}}]"
    report = upgrade(f"app: {{group: web, {V}, rollout: {{batch: 2}}, do: {actions}}}", cuts=2, fail="app")
    assert (report.ok, report.services) == (True, {"app": Served(3, 1)}), str(report)


def test_a_step_that_only_reboots_cannot_be_made_to_fail():
    with pytest.raises(InputError, match="step boot cannot fail, since it only reboots"):
        upgrade(f"boot: {{group: web, {V}, reboot: true}}", cuts=1, fail="boot")


def test_chaos_says_how_a_halted_upgrade_ends():
    old, new = versions(APP + "}")
    assert chaos(new, start=old, runs=1, fail="app").unconverged["s"].startswith("failed: app on n")


def test_a_stack_with_no_file_is_repeated_from_python():
    old, new = (replace(each, origin=None) for each in versions(APP + "}"))
    (found,) = replay_stack(new, start=old, min_up={"app": 3}).violations
    assert found.command == "replay_stack(..., cuts=1, seed=0)"


@pytest.mark.parametrize("safe", [False, True])
def test_a_service_starts_before_its_new_configuration_is_there(safe):
    def configured(world):
        for node in world.nodes:
            assert (world.env(node, "app") or {"V": ""})["V"] <= world.file(node, "app.conf")

    config = """fetch: {group: web, run: x, env: {V: "${{ vars.v }}"}}
config: {group: web, after: fetch, file: {path: app.conf, content: "${{ vars.v }}"}}"""
    report = upgrade(f"{config}\n{APP}, rollout: {{batch: 3}}{', after: config' * safe}}}", always=configured)
    assert report.ok == safe, str(report)


def marker_and_work(safe):
    disk = {}

    def handlers():
        disk.clear()

        async def index(v):
            if disk.get("marker") == v:
                return
            try:
                for name in ("index", "marker") if safe else ("marker", "index"):
                    disk[name] = v
                    await anyio.sleep(0.01)
            finally:
                disk["index"] = v  # a power cut runs no such block

        return {"index": index}

    step = 'index: {group: web, once: true, call: {handler: index, with: {v: "${{ vars.v }}"}}}'
    return step, {"handlers": handlers, "then": lambda world: disk["index"] == 2}


@pytest.mark.parametrize("safe", [False, True])
def test_a_handler_writes_its_marker_before_its_work(safe):
    step, options = marker_and_work(safe)
    report = upgrade(step, cuts=None, nodes=1, **options)
    assert report.ok == safe, str(report)
    if not safe:
        first = report.violations[0]
        assert first.cut.startswith("the agent of n1 was killed at an `await`")
        seed = int(re.search(r"seed=(\d+)", first.command)[1])
        assert upgrade(step, cuts=1, nodes=1, seed=seed, **options).violations == (first,)


@pytest.mark.parametrize("repeatable", [True, False])
def test_a_script_runs_twice_unless_it_is_held_for_the_operator(repeatable):
    step = f"migrate: {{group: web, once: true, {V}, run: x, outputs: [k], repeatable: {repeatable}}}"
    report = upgrade(step, cuts=None, nodes=1, then=lambda world: world.runs("migrate") == 1)
    assert (report.ok, bool(report.held)) == (not repeatable, not repeatable), str(report)


def test_chaos_is_shrunk_to_the_one_fault_that_matters():
    step, options = marker_and_work(safe=False)
    old, new = versions(step)
    report = chaos(new, start=old, runs=1, seed=34, **options)
    assert sum("! " in line or "is cancelled" in line for line in report.violations[0].story) == 1, str(
        report
    )


def test_chaos_and_a_rollback_keep_the_service_up():
    old, new = versions(APP + "}", "on_failure: rollback")
    for fail in (None, "app"):
        report = assert_recovers(
            new, start=old, cuts=CUTS, chaos_runs=200 if SOAK else 4, min_up={"app": 2}, fail=fail
        )
        assert report.services == {"app": Served(3, 2)}


def test_a_changed_output_reaches_its_readers():
    steps = f"build: {{group: web, once: true, {V}, run: x, outputs: [id]}}\n"
    steps += 'app: {group: web, service: {name: app, command: [app, "${{ steps.build.outputs.id }}"]}}'
    assert upgrade(steps, cuts=1).services == {"app": Served(3, 2)}


def test_a_new_service_is_held_to_its_number_once_it_has_reached_it():
    new = versions(APP + "}")[1]
    assert replay_stack(new, cuts=5, min_up={"app": 3}).ok
    assert "must be on 4" in replay_stack(new, cuts=5, min_up={"app": 4}).violations[0].text


def fleet_after(trouble, top=""):
    old, new = versions(APP + "}", top)
    with Simulation() as sim:
        sim.apply(old)
        sim.settle()
        trouble(sim, old)
        sim.settle()
        return sim.events, new


def test_a_node_that_is_offline_stays_off_and_serves_nothing():
    events, new = fleet_after(lambda sim, old: sim.power_off("n3"), "rollout: {offline: defer}")
    assert replay_stack(new, start=events, cuts=CUTS).services == {"app": Served(3, 1)}
    assert chaos(new, start=events, runs=3, min_up={"app": 1}).ok
    events, new = fleet_after(lambda sim, old: sim.power_off("n3"))
    with pytest.raises(RejectedError, match=r"even with no cut, stack s ends blocked.*n3"):
        replay_stack(new, start=events)


def test_a_node_that_has_failed_is_down_until_a_new_version_mends_it():
    def ship_a_bad_one(sim, old):
        sim.fail("app")
        sim.apply(old, vars={"v": 9})

    def two_serve(world):
        assert len(world.up("app") | world.unpowered) >= 2

    events, new = fleet_after(ship_a_bad_one)
    report = replay_stack(new, start=events, cuts=CUTS, always=two_serve)
    assert (report.ok, report.services) == (True, {"app": Served(3, 2)}), str(report)
    assert not replay_stack(new, start=events, min_up={"app": 3}).ok
    with pytest.raises(RejectedError, match="ends failed"):
        replay_stack(replace(new, vars={"v": 9}), start=events)


async def later(world):
    pass


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"min_up": {"ap": 1}}, "unknown service 'ap'; did you mean 'app'"),
        ({"min_up": {"app": -1}}, "must be 0 or more"),
        ({"fail": "ap"}, "unknown step 'ap'"),
        ({"fail": "still"}, "step still cannot fail, since it has nothing to do"),
        ({"always": lambda world: world.up("db")}, "unknown service 'db'"),
        ({"then": lambda world: world.runs("nope")}, "unknown step 'nope'"),
        ({"then": lambda world: world.file("n9", "x")}, "unknown node 'n9'"),
        ({"then": later}, "not an async one"),
        ({"then": lambda world: later(world)}, "not an async one"),
        ({"handlers": lambda: 7}, "must be a mapping"),
    ],
)
def test_a_mistake_is_named_before_any_cut(options, cause):
    with pytest.raises(InputError, match=cause):
        upgrade(APP + "}\nstill: {group: web, run: x}", progress=lambda *_: pytest.fail("a cut"), **options)


def test_the_old_version_must_be_of_the_same_stack_and_converge():
    old, new = versions("step: {group: web, call: {handler: h}}")
    with pytest.raises(InputError, match="starts from stack other"):
        replay_stack(new, start=replace(old, name="other"))
    with pytest.raises(RejectedError, match=r"to start from does not converge.*unknown handler 'h'"):
        replay_stack(new, start=old, handlers={})
