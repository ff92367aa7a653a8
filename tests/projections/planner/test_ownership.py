import pytest

from reconvene import InputError
from reconvene.projections.render.want import work_of
from reconvene.reconciler.commands import steer
from tests.support.tabletop import Tabletop, converged, web

STEPS = """
setup: {group: web, run: x, touches: [service:api], env: {V: "${{ vars.v }}"}}
api: {group: web, service: {name: api, command: [api]}}
"""
STACK = web(2, STEPS)


def test_a_toucher_first_runs_before_the_owner():
    fleet = Tabletop()
    fleet.apply(STACK)
    assert fleet.running == ["setup@n1", "setup@n2"]
    fleet.finish("setup", "n2")
    assert fleet.running == ["api@n2", "setup@n1"]


def test_later_the_owner_lets_go_and_takes_over_again_one_node_at_a_time():
    fleet = converged(STACK)
    fleet.apply(STACK, v=2)
    cycle = ["api@{} release", "setup@{}", "api@{} retake"]
    assert fleet.settle() == [each.format(node) for node in ("n1", "n2") for each in cycle]


def test_the_owner_takes_over_again_even_if_the_toucher_failed():
    fleet = converged(STACK)
    fleet.apply(STACK, v=2)
    fleet.finish("api", "n1")
    fleet.fail("setup", "n1")
    assert (fleet.settle(), fleet.status().state) == (["api@n1 retake"], "failed")


def test_an_owner_that_fails_to_let_go_takes_over_again_and_blocks_the_toucher():
    fleet = converged(web(1, STEPS))
    fleet.apply(web(1, STEPS), v=2)
    fleet.fail("api", "n1")
    assert (fleet.settle(), fleet.status().state) == (["api@n1 retake"], "blocked")
    fleet.do(steer.retry, "s")
    assert fleet.settle() == ["api@n1 release", "setup@n1", "api@n1 retake"]


def test_an_owner_that_fails_to_take_over_stops_the_cycle_from_breaking_other_nodes():
    fleet = converged(STACK)
    fleet.apply(STACK, v=2)
    fleet.finish("api", "n1")
    fleet.finish("setup", "n1")
    fleet.fail("api", "n1")
    assert (fleet.settle(), fleet.status().state) == ([], "failed")


def test_an_owner_takes_over_with_what_it_ran_until_its_own_turn_comes():
    stack = STACK.replace("command: [api]}", 'command: [api, "${{ vars.v }}"]}, after: setup')
    fleet = converged(stack)
    fleet.apply(stack, v=2)
    fleet.finish("api", "n1")
    fleet.finish("setup", "n1")
    assert work_of(fleet.state, fleet.attempt("api", "n1").issued).actions[0].command == ("api", "1")
    assert fleet.settle()[-2:] == ["api@n1", "api@n2"]


def test_two_touchers_never_run_side_by_side():
    fleet = Tabletop()
    fleet.apply(web(1, "a: {group: web, run: x, touches: r}\nb: {group: web, run: x, touches: r}"))
    assert fleet.running == ["a@n1"]


@pytest.mark.parametrize("action", ["service: {name: api, command: [b]}", "run: x, owns: [service:api]"])
def test_two_owners_are_refused_across_stacks(action):
    fleet = converged(STACK)
    with pytest.raises(InputError, match="service:api on n1 would have two owners: s/api and t/rival"):
        fleet.apply(f"stack: t\nsteps: {{rival: {{group: web, {action}}}}}")


def test_two_spellings_of_one_path_are_one_file():
    steps = (
        "a: {group: web, file: {path: x/y, content: a}}\nb: {group: web, file: {path: ./x//y, content: b}}"
    )
    with pytest.raises(InputError, match="file:x/y on n1 would have two owners"):
        Tabletop().apply(web(1, steps))


def test_a_toucher_after_its_owner_is_refused():
    with pytest.raises(InputError, match="must run before its owner, step api"):
        Tabletop().apply(STACK.replace("run: x", "run: x, after: api"))
