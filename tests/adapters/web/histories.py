"""Logs made by the production deciders, at any size, and put into a real home."""

import time

from msgspec.structs import replace

import reconvene
from reconvene.adapters.home import Home
from reconvene.adapters.store import open_store
from reconvene.domain import events as e
from reconvene.domain.work import Result
from reconvene.projections.fold import fold
from reconvene.reconciler.ledger import stamped
from tests.support.tabletop import Tabletop

BROKEN, DARK = "edge-77", "edge-42"


class QuickTabletop(Tabletop):
    """Does not survey twice after every move, and lets time pass."""

    def __init__(self, hours_ago=1):
        self._now = time.time() - 3600 * hours_ago
        super().__init__()

    def append(self, events, actor="operator"):
        self._now += 7
        for event in stamped(events, self.state.position, self._now, actor):
            fold(self.state, event)
            self.log.append(event)

    def finish_all(self, failing=()):
        failed = Result("failed", error="exit code 1", exit_code=1, output="no space left on device\n")
        issued = [each.issued for each in self.state.open_attempts() if self.is_answerable(each.issued)]
        self.happen(
            *(
                e.AttemptClosed(
                    each.stack,
                    each.step,
                    each.node,
                    each.attempt,
                    failed if each.node in failing else Result("succeeded"),
                )
                for each in issued
            )
        )


def rollout(nodes):
    """`fetch` is done, `install` is part-way and has failed on BROKEN, and DARK is offline."""
    step = reconvene.Step(group="edge", do=(reconvene.Run("true"),))
    limits = reconvene.Rollout(batch=nodes // 5, tolerate=2)
    stack = reconvene.Stack(
        "edge",
        nodes={f"edge-{number}": reconvene.Node(groups=("edge",)) for number in range(1, nodes + 1)},
        steps={
            "fetch": step,
            "install": replace(step, after=("fetch",), rollout=limits),
            "restart": replace(step, after=("install",)),
        },
    )
    table = QuickTabletop()
    table.apply(stack)
    table.finish_all()
    table.happen(e.ControllerStarted("second term"))
    while not table.state.stacks["edge"].tasks["install"].get(BROKEN):
        table.finish_all()
    table.finish_all(failing=[BROKEN])
    table.vanish(DARK)
    return table


async def record(home, table):
    """Add the table's log to a new home, which has its own first event."""
    async with open_store(Home(home).log) as store:
        await store.append(table.log[1:])
