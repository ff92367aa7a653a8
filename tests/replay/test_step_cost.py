"""What one more step of a chain costs, in counts."""

from collections import Counter

import pytest

from reconvene.domain.spec import Node, Run, Stack, Step
from reconvene.projections.render.cache import RenderCache
from reconvene.reconciler.agent.attempt import Attempt
from reconvene.reconciler.agent.live_output import LiveOutput
from reconvene.replay import Simulation
from reconvene.replay.world.store import JournalFile, SimLog

COUNTED = {
    "commits": (SimLog, "commit"),
    "journal writes": (JournalFile, "commit"),
    "attempts": (Attempt, "run"),
    "senders of output": (LiveOutput, "_keep_sending"),
    "looks at wants": (RenderCache, "wants"),
}


def cost(steps):
    counts = Counter()

    def counting(name, real):
        def call(*arguments, **named):
            counts[name] += 1
            return real(*arguments, **named)

        return call

    chain = {
        f"s{n}": Step(group="all", do=(Run("true"),), after=(f"s{n - 1}",) * (n > 0)) for n in range(steps)
    }
    with pytest.MonkeyPatch.context() as patch, Simulation() as sim:
        for name, (owner, method) in COUNTED.items():
            patch.setattr(owner, method, counting(name, getattr(owner, method)))
        sim.apply(Stack("s", chain, {"a": Node()}))
        assert sim.wait("s").state == "converged"
        counts["messages"] = len(sim.rig.wire.sent)
    return counts


def test_a_step_costs_two_commits_two_journal_writes_and_two_messages():
    short, long = cost(10), cost(30)
    each = {name: (long[name] - short[name]) / 20 for name in (*COUNTED, "messages")}
    assert each["attempts"] == 1
    assert each["commits"] <= 2
    assert each["journal writes"] <= 2
    assert each["messages"] <= 2
    assert each["senders of output"] == 0
    assert each["looks at wants"] <= 5
