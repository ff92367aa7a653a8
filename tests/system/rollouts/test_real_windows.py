"""Windows on real processes, beside an old agent and with no controller."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import anyio

import reconvene
from reconvene.adapters.web.viewer import Viewer

STACK = """
    stack: s
    nodes: {a: {}}
    steps:
      app: {group: all, run: mark app, rollout: {window: {cron: "CRON", for: 1h}}}
      other: {group: all, run: 'true'}
"""


def test_an_old_agent_gets_no_work_in_a_window_and_its_other_tasks_go_on(released, fleet):
    fleet.apply(always := STACK.replace("CRON", "* * * * *"))
    fleet.start_controller()
    released.start_agent(fleet, "a")
    fleet.wait_for_task("s", "other", "a")
    fleet.wait("s", "blocked")
    assert fleet.task("s", "app").reason == "upgrade the agent of a, which lacks order.lapses"
    assert not fleet.events("attempt_issued", step="app")
    fleet.apply(always, now=True)
    fleet.wait("s")
    assert fleet.marks("app") == ["a"]


def test_with_no_controller_no_opening_is_named_that_has_passed(fleet, monkeypatch):
    opening = (datetime.now(UTC) + timedelta(hours=12)).replace(minute=0, second=0)
    fleet.apply(STACK.replace("CRON", f"0 {opening.hour} * * *"))
    fleet.start()
    fleet.wait_for_task("s", "other", "a")
    fleet.wait("s", "blocked")
    fleet.controller.terminate()
    fleet.until(lambda: not fleet.api.has_controller())
    position = fleet.api.status().position

    def told(after):
        """What `status`, `why` and the dashboard say, so long after the opening."""
        clock = SimpleNamespace(time=(opening + after).timestamp, thread_time=lambda: 0.0)
        for module in ("api.reader", "adapters.web.viewer"):
            monkeypatch.setattr(f"reconvene.{module}.time", clock)
        return {
            fleet.task("s", "app").reason,
            fleet.api.why("s", "app", "a").tasks[0].chain[0].reason,
            anyio.run(on_the_page).chain[0].reason,
        }

    async def on_the_page():
        async with reconvene.open(fleet.home, store=fleet.store) as opened:
            return await Viewer(opened._store, opened._ledger).task("s", "app", "a", None)

    def waits(until):
        return f"waits for its window, which opens at {until:%a %Y-%m-%d %H:%M} UTC"

    assert told(timedelta(hours=2)) == {waits(opening + timedelta(days=1))}
    assert not any("window" in (each or "") for each in told(timedelta(minutes=30)))
    assert told(timedelta(hours=-1)) == {waits(opening)}
    past = fleet.api.status("s", at=position).stacks["s"]
    assert waits(opening) in past.reason
