import anyio
import msgspec
import pytest

from reconvene.adapters.sources import SystemSources
from reconvene.adapters.store import open_store
from reconvene.domain import events as e
from reconvene.reconciler.history import verify
from reconvene.reconciler.ledger import SNAPSHOT, SNAPSHOT_EVENTS, Ledger, snapshot_header


@pytest.fixture
async def store(tmp_path):
    async with open_store(tmp_path / "log.db", create=True) as opened:
        yield opened


def ledger_of(store):
    return Ledger(store, SystemSources(), "test")


def one_more_node(state):
    return [e.NodeAdded(f"n{len(state.nodes)}")]


async def with_snapshot(store):
    writer = ledger_of(store)
    await writer.command(lambda _: [e.NodeAdded(f"n{number}") for number in range(SNAPSHOT_EVENTS + 5)])
    await store.put_notes({SNAPSHOT: (note := writer.snapshot())})
    await writer.command(one_more_node)
    return writer, note


async def test_writers_that_race_each_decide_on_what_the_others_stored(store):
    async def write(method):
        for _ in range(20):
            await method(one_more_node)

    async with anyio.create_task_group() as tasks:
        for method in (ledger_of(store).command, ledger_of(store).command, ledger_of(store).commit):
            tasks.start_soon(write, method)
    assert list((await ledger_of(store).refresh()).nodes) == [f"n{number}" for number in range(60)]


async def test_a_snapshot_gives_the_state_that_the_log_does(store):
    writer, _ = await with_snapshot(store)
    assert await ledger_of(store).refresh() == writer.state


async def test_verify_exposes_a_snapshot_that_lies(store):
    _, note = await with_snapshot(store)
    await store.put_notes({SNAPSHOT: note.replace(b'{"name":"n7"}', b'{"name":"n7","state":"locked"}')})
    (problem,) = (await verify(store, ledger_of(store))).problems
    assert "`nodes` differs" in problem


@pytest.mark.parametrize(
    "spoil",
    [lambda note: note[:-9], lambda note: b"9" + note, lambda note: note.replace(b'"time":1', b'"time":2')],
)
async def test_a_snapshot_that_is_cut_short_or_of_another_release_or_history_is_passed_over(store, spoil):
    writer, note = await with_snapshot(store)
    await store.put_notes({SNAPSHOT: spoil(note.replace(b'"n7"', b'"zz"'))})
    assert await ledger_of(store).refresh() == writer.state


def test_a_snapshots_header_changes_with_any_field_of_the_state():
    def header(*fields):
        record = msgspec.defstruct("Record", fields)
        return snapshot_header(msgspec.defstruct("State", [("records", dict[str, record])]))

    shapes = [[("a", int, 0)], [("a", int, 1)], [("a", float, 0)], [("b", int, 0)], [("a", int), ("b", int)]]
    assert len({header(*fields) for fields in shapes}) == len(shapes)
    assert header(*shapes[0]) == header(*shapes[0])
