"""The production controller on a simulated log that loses its end."""

import pytest
from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.spec import Node, Run, Stack, Step
from reconvene.projections.fold import fold_all
from reconvene.reconciler.ledger import stamped
from reconvene.replay import Simulation

KEPT = Stack("kept", {"one": Step(group="all", do=(Run("one"),))}, {"n": Node()})


@pytest.mark.parametrize("others", [0, 50], ids=["shorter", "already longer"])
def test_the_controller_reads_a_replaced_log_afresh_and_finds_the_node_ahead(others):
    with Simulation() as sim:
        sim.apply(KEPT)
        sim.settle()
        kept = list(sim.events)
        sim.apply(replace(KEPT, name="lost"))
        sim.settle()
        log, controller = sim.rig.log, sim.rig.controller
        log.on_commit = lambda events: None  # the invariants know of one history only
        log.replace(
            [*kept, *stamped([e.SecretSet(f"s{n}", "") for n in range(others)], len(kept), 1.0, "other")]
        )
        sim.rig.loop.run(lambda: controller.ledger.state.ahead, 60)
        state = controller.ledger.state
        assert state == fold_all(log.events)
        assert (list(state.stacks), state.presence["n"].link, len(state.terms)) == (["kept"], "ahead", 2)
        assert controller.exchange.peers["n"].sessions
