from reconvene.domain import events as e
from reconvene.domain.features import FEATURES
from reconvene.domain.messages import ServiceHealth
from reconvene.projections.assignment import orders
from tests.support.tabletop import Tabletop, converged, web

APP = 'app: {group: web, env: {V: "${{ vars.v }}"}, service: {name: api, command: [api]}}'


def tell(fleet, node, **health):
    attempt = fleet.task("app", node).attempt
    fleet.report(node, services=(ServiceHealth("api", attempt, **health),))


def counted(fleet):
    count = fleet.status().services["api"]
    return count.up, count.wanted


def test_a_service_is_up_where_it_started_has_not_exited_and_is_heard_from():
    fleet = Tabletop()
    fleet.apply(web(3, APP))
    assert counted(fleet) == (0, 3)
    fleet.settle()
    tell(fleet, "n1", up=False, exits=1, cause="exit code 3")
    fleet.vanish("n2")
    assert counted(fleet) == (1, 3)
    tell(fleet, "n1", exits=1, cause="exit code 3")
    assert counted(fleet) == (2, 3)


def test_a_service_that_stays_down_stops_adding_to_the_log():
    fleet = converged(web(1, APP))
    position = fleet.state.position
    for exits in range(1, 50):
        tell(fleet, "n1", up=False, exits=exits, cause=f"at {exits} o'clock")
    assert fleet.state.position == position + 3


def test_an_attempt_that_fails_before_the_restart_leaves_the_service_up():
    stack = web(
        1,
        APP.replace(
            "service: {name: api, command: [api]}", "do: [{run: x}, {service: {name: api, command: [api]}}]"
        ),
    )
    fleet = converged(stack)
    fleet.apply(stack, v=2)
    fleet.fail("app", "n1")
    assert counted(fleet) == (1, 1)


def test_an_open_attempt_is_kept_from_an_agent_that_has_been_downgraded():
    fleet = Tabletop()
    fleet.apply(web(1, APP.replace("[api]", "[api], stop: {signal: INT}")), arrive=False)
    fleet.happen(e.NodeOnline("n1", "new", "first", features=FEATURES))
    assert orders(fleet.state, "n1", str)
    fleet.happen(e.NodeOnline("n1", "old", "first"))
    assert not orders(fleet.state, "n1", str) and fleet.status().state == "blocked"


def test_an_adapter_is_given_only_the_actions_that_it_names():
    fleet = Tabletop()
    fleet.apply(web(1, APP + "\nscript: {group: web, run: x}"), arrive=False)
    fleet.happen(e.NodeOnline("n1", "adapter", "first", features=("run",)))
    assert fleet.running == ["script@n1"]


def test_a_deferred_node_that_never_had_an_agent_holds_up_nobody_after_a_restore():
    stack = web(
        2, 'db: {group: web, once: true, run: x, env: {V: "${{ vars.v }}"}}', "rollout: {offline: defer}"
    )
    fleet = Tabletop()
    fleet.apply(stack, arrive=False)
    fleet.arrive("n1")
    fleet.vanish("n2")
    fleet.settle()
    fleet.happen(e.LogRestored(), e.ControllerStarted("next"))
    fleet.arrive("n1")
    fleet.apply(stack, v=2)
    assert fleet.running == ["db@n1"]
