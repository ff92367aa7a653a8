import anyio
import pytest

from reconvene.adapters.sources import SystemSources
from reconvene.adapters.store import open_store
from reconvene.domain import events as e
from reconvene.reconciler.ledger import Ledger


@pytest.fixture
async def store(tmp_path):
    async with open_store(tmp_path / "log.db", create=True) as opened:
        yield opened


def ledger_of(store):
    return Ledger(store, SystemSources(), "test")


def one_more_node(state):
    return [e.NodeAdded(f"n{len(state.nodes)}")]


async def test_writers_that_race_each_decide_on_what_the_others_stored(store):
    async def write(method):
        for _ in range(20):
            await method(one_more_node)

    async with anyio.create_task_group() as tasks:
        for method in (ledger_of(store).command, ledger_of(store).command, ledger_of(store).commit):
            tasks.start_soon(write, method)
    assert list((await ledger_of(store).refresh()).nodes) == [f"n{number}" for number in range(60)]
