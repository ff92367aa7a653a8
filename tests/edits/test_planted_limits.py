"""Each test takes one rule out of the planner. The story must pass with the rule, and break an invariant without."""

import pytest

from reconvene.projections.planner.availability import Availability
from reconvene.projections.planner.brackets import Brackets
from reconvene.projections.planner.budgets import Budgets
from reconvene.projections.planner.engine import Engine
from reconvene.projections.planner.succession import Succession
from reconvene.replay import InvariantError, Simulation
from tests.support.tabletop import label, read, web

API = "service: {name: api, command: [api]}"
ONE = "groups: {web: {max_disrupted: 1}}"


def until_running(sim, wanted):
    sim.until(lambda: wanted in [label(each.issued) for each in sim.rig.state.open_attempts()])


def move_beyond_the_limit(sim):
    def stack(group):
        return read(web(2, f"app: {{group: {group}, {API}}}").replace("[web]", "[old]", 1))

    sim.apply(stack("old"))
    sim.settle(0)
    sim.apply(stack("web"), limit="n1")


def edit_while_a_node_enters(sim):
    def stack(db, api):
        around = "around: {enter: drain, leave: fill}"
        steps = f"db: {{group: web, run: db {db}, {around}}}\n"
        return read(web(2, steps + f"app: {{group: web, after: db, run: app {api}, {around}}}", ONE))

    sim.apply(stack(1, 1))
    sim.settle(0)
    sim.apply(stack(1, 2))
    until_running(sim, "app:around:n1@n1 enter")
    sim.apply(stack(2, 2))


def free_a_lender(sim):
    def stack(name, v, after="migrate"):
        steps = f"""
prepare: {{group: web, run: make, undo: clear, replace_on: "{v}"}}
migrate: {{group: web, once: true, after: prepare, run: migrate {v}}}
{name}: {{group: web, after: [{after}], {API}, undo: remove}}
"""
        return read(web(3, steps, ONE))

    sim.apply(stack("app", 1))
    sim.settle(0)
    sim.apply(stack("serve", 1))
    until_running(sim, "app@n1 undo")
    sim.apply(stack("serve", 2))
    until_running(sim, "prepare@n2 undo")
    sim.apply(stack("serve", 2, after=""))


def deploy_by_zone(sim):
    sim.apply(read(web(4, "first: {group: web, run: x}")))
    sim.settle(0)
    step = f"app: {{group: web, {API}, rollout: {{by: zone, batch: 1}}}}"
    sim.apply(read(web(4, step, "groups: {web: {min_available: 1}}")))


def no_last_copy(monkeypatch):
    monkeypatch.setattr(Succession, "awaited", lambda *_: None)


def no_budgets_in_vain(monkeypatch):
    monkeypatch.setattr(Brackets, "unclaimed", lambda _: ())


def no_waiting_in_a_visit(monkeypatch):
    check = Availability._disruption
    monkeypatch.setattr(Availability, "_disruption", lambda self, d: () if d.begun else check(self, d))


def zones_in_turn(monkeypatch):
    monkeypatch.setattr(
        Engine, "_first_zone", lambda self, step, *_: {"z1": "z2"}.get(self._last_zone(step), "z1")
    )
    monkeypatch.setattr(Budgets, "_zone", lambda self, need, _: self._zones.get(need.step, need.zone))


def play(story):
    with Simulation() as sim:
        story(sim)
        sim.settle(0)


@pytest.mark.parametrize(
    ("story", "plant", "told"),
    [
        (move_beyond_the_limit, no_last_copy, "stopped the last copy of service api"),
        (edit_while_a_node_enters, no_budgets_in_vain, "beyond max_disrupted of web, with n1"),
        (free_a_lender, no_waiting_in_a_visit, "beyond max_disrupted of web, with n2"),
        (deploy_by_zone, zones_in_turn, "went back to zone=z1"),
    ],
)
def test_the_judge_notices(monkeypatch, story, plant, told):
    play(story)
    plant(monkeypatch)
    with pytest.raises(InvariantError, match=told):
        play(story)
