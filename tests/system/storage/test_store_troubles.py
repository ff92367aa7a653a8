"""What an operator is told when the controller or the store is not as it seems."""

import json

import anyio
import pytest

from reconvene.adapters.store import open_store
from tests.support.waiting import until_async


def test_status_says_that_a_frozen_controller_does_not_answer(fleet):
    fleet.start_controller()
    fleet.until(lambda: fleet.events("controller_started"))
    assert "controller running" in fleet.cli("status").stdout
    fleet.controller.freeze()
    fleet.until(lambda: fleet.api.status().controller_silent)
    shown = fleet.cli("status").stdout
    assert "does not answer" in shown and "controller running" not in shown
    assert json.loads(fleet.cli("status", "--json").stdout)["controller"] is True
    fleet.controller.thaw()
    fleet.until(lambda: fleet.api.status().controller_silent is None)


@pytest.mark.parametrize("command", ["init", "controller"])
def test_a_store_that_holds_a_fleet_needs_that_fleets_key(postgres_url, make_fleet, command):
    fleet = make_fleet(store=postgres_url)
    refused = fleet.cli(command, env={"RECONVENE_HOME": str(home := fleet.folder / "new")})
    assert refused.returncode == 2 and "copy fleet.key" in refused.stderr
    assert "ready" not in refused.stdout and not home.exists()
    assert "ready" in fleet.cli("init").stdout


def test_init_does_not_call_a_home_with_another_fleets_key_ready(postgres_url, make_fleet):
    make_fleet(store=postgres_url)
    refused = make_fleet().cli("init", env={"RECONVENE_STORE": postgres_url})
    assert refused.returncode == 2 and "another fleet" in refused.stderr


@pytest.mark.parametrize("activity", ["watching the log", "claiming the controller's lock"])
async def test_a_wait_on_the_store_says_each_new_cause_once(postgres, postgres_url, caplog, activity):
    def said(cause):
        return [line for line in caplog.messages if line.startswith(activity) and cause in line]

    async def wait():
        if activity == "watching the log":
            await store.moved(0)
        async with store.lead():
            await anyio.sleep_forever()

    async with open_store(postgres_url, create=True) as store, anyio.create_task_group() as tasks:
        postgres.execute(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} ALLOW_CONNECTIONS false")
        postgres.stop()
        try:
            tasks.start_soon(wait)
            await until_async(lambda: said("refused"))
            await anyio.sleep(0.6)  # its chance to repeat itself
            assert len(said("refused")) == 1
        finally:
            postgres.start()
        await until_async(lambda: said("not currently accepting connections"))
        tasks.cancel_scope.cancel()
