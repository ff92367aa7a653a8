"""Edits that land while a node is drained, half replaced, or in an outage."""

import pytest

from reconvene.reconciler.commands import apply, nodes
from tests.support.tabletop import converged, read, web

ONE = "groups: {web: {max_disrupted: 1}}"
AROUND = "around: {enter: drain, leave: fill}"


def service(name, version=1):
    return f'service: {{name: {name}, command: [{name}, "{version}"]}}'


def finish(fleet, label):
    fleet.finish(*label.split()[0].split("@"))


@pytest.mark.parametrize("top", [ONE, "groups: {web: {min_available: 1}}"])
def test_a_node_that_was_drained_in_vain_keeps_its_budgets_until_it_has_left(top):
    def stack(db, api):
        steps = f"""
db: {{group: web, {service("db", db)}, {AROUND}}}
app: {{group: web, after: db, {service("api", api)}, {AROUND}}}
"""
        return web(2, steps, top)

    fleet = converged(stack(1, 1))
    fleet.apply(stack(1, 2))
    fleet.apply(stack(2, 2))
    assert fleet.running == ["app:around:n1@n1 enter"]
    finish(fleet, fleet.running[0])
    assert fleet.running == ["app:around:n1@n1 leave"]
    fleet.settle()
    assert fleet.status().state == "converged"


def test_an_executor_that_is_unlocked_in_mid_attempt_leaves_only_after_it():
    def stack(version):
        step = f"app: {{group: web, {service('api', version)}, around: {{group: lb, enter: e, leave: l}}}}"
        return f"stack: s\nnodes: {{n1: {{groups: web}}, lb: {{groups: lb}}}}\nsteps:\n  {step}\n"

    fleet = converged(stack(1))
    fleet.apply(stack(2))
    finish(fleet, "app:around:n1@lb")
    fleet.vanish("lb")
    fleet.do(nodes.lock, "lb")
    fleet.apply(stack(3))
    finish(fleet, "app@n1")
    fleet.arrive("lb")
    fleet.do(nodes.unlock, "lb")
    assert fleet.running == ["app@n1"]
    assert fleet.settle() == ["app@n1", "app:around:n1@lb leave"]
    assert fleet.status().state == "converged"


@pytest.mark.parametrize("in_mid_visit", [False, True])
def test_what_was_undone_for_a_replacement_is_remade_before_a_renamed_service_is_stopped(in_mid_visit):
    def stack(version, name):
        steps = f"""
prepare: {{group: web, run: make, undo: clear, replace_on: "{version}"}}
migrate: {{group: web, once: true, after: prepare, run: migrate {version}}}
{name}: {{group: web, after: migrate, do: [{{run: install}}, {{{service("api")}}}], undo: remove}}
"""
        return web(3, steps, ONE)

    fleet = converged(stack(1, "app"))
    if in_mid_visit:
        fleet.apply(stack(1, "serve"))
    fleet.apply(stack(2, "serve"))
    ran = fleet.settle()
    assert fleet.status().state == "converged"
    assert ran.index("prepare@n2") == ran.index("prepare@n2 undo") + 1


def test_an_allowed_outage_does_not_hurry_a_service_that_it_does_not_name():
    def stack(n):
        steps = f"""
cache: {{group: web, {service("cache")}, rollout: {{batch: 1, tolerate: 3}}}}
boot: {{group: web, reboot: true, env: {{V: "{n}"}}, rollout: {{batch: 100%}}}}
install{n}: {{group: web, run: install {n}, undo: remove}}
migrate{n}: {{group: web, once: true, after: install{n}, run: migrate {n}}}
serve{n}: {{group: web, after: [migrate{n}, boot], {service("api")}}}
"""
        return web(4, steps)

    fleet = converged(stack(1))
    fleet.do(apply.apply, read(stack(2)), allow_outage=True)
    assert fleet.running == ["boot@n1"]
    fleet.settle()
    assert fleet.status().state == "converged"
