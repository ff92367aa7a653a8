import tracemalloc
from itertools import count

import msgspec
import pytest

from reconvene.adapters.sources import SystemSources
from reconvene.adapters.store import open_store
from reconvene.domain import events as e
from reconvene.domain.errors import StoreError
from reconvene.domain.features import FEATURES
from reconvene.domain.spec import Run, Step
from reconvene.domain.work import Result
from reconvene.reconciler.history import verify
from reconvene.reconciler.ledger import SNAPSHOT_EVENTS, Ledger
from reconvene.reconciler.snapshots import SNAPSHOT, SnapshotWriter, read_snapshot, snapshot_header

NODES = [f"n{number}" for number in range(SNAPSHOT_EVENTS // 4)]


class Watched:
    """A store that tells of each note, before it is written or read."""

    def __init__(self, store, tell):
        self.store, self.tell, self.read = store, tell, store.read

    async def put_notes(self, notes):
        await self.tell(*notes)
        await self.store.put_notes(notes)

    async def get_note(self, name):
        await self.tell(None if name == SNAPSHOT else "")
        return await self.store.get_note(name)


@pytest.fixture
async def store(tmp_path):
    async with open_store(tmp_path / "log.db", create=True) as opened:
        yield opened


def ledger_of(store):
    return Ledger(store, SystemSources(), "test")


def run_on(nodes, id):
    for node in nodes:
        yield e.AttemptIssued(
            "s", "a", node, attempt=id + node, incarnation="i", revision=1, work="w" * 72, inputs={"x": "y"}
        )
        yield e.AttemptClosed("s", "a", node, id + node, Result("succeeded"))


@pytest.fixture
async def ledger(store):
    """Each node has done one task."""
    made = ledger_of(store)
    await made.command(
        lambda _: [
            *(e.NodeAdded(node, vars={"on": 1 if node == "n7" else True}) for node in NODES),
            *(e.NodeOnline(node, "session", "i", features=FEATURES) for node in NODES),
            e.RevisionApplied("s", 1, {"a": Step(group="all", do=(Run("x"),))}),
            *run_on(NODES, "first"),
        ]
    )
    return made


async def run_again(ledger, nodes):
    await ledger.command(lambda state: list(run_on(nodes, str(state.position))))


async def test_a_snapshot_gives_the_state_that_the_log_does_in_the_same_order_and_types(store, ledger):
    assert await ledger.keep_snapshot()
    assert msgspec.json.encode(await read_snapshot(store)) == msgspec.json.encode(ledger.state)
    await run_again(ledger, NODES[:1])
    assert not await ledger.keep_snapshot()
    assert await ledger_of(store).refresh() == ledger.state


@pytest.mark.parametrize("snapshot", [False, True])
async def test_what_all_nodes_have_in_common_is_held_once(store, ledger, snapshot):
    if snapshot:
        await ledger.keep_snapshot()
    await ledger_of(store).refresh()  # decoders are made once
    tracemalloc.start()
    try:
        state = await ledger_of(store).refresh()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    tasks = state.stacks["s"].tasks["a"].values()
    assert len({(id(task.last.work), id(task.last.inputs)) for task in tasks}) == 1
    assert len({id(each.features) for each in state.presence.values()}) == 1
    assert held / len(NODES) < 3_000


async def test_only_the_pieces_that_have_changed_are_written_again(store, ledger):
    written = []

    async def tell(name):
        written.extend([name] if name else [])

    writer = SnapshotWriter(Watched(store, tell), piece_rows=50)
    await writer.write(ledger.state)
    assert len(written) > 30
    names = set(written)
    for _ in range(5):
        written.clear()
        await run_again(ledger, NODES[-1:])
        await writer.write(ledger.state)
        assert len(written) == 5  # its task, its presence, two indexes, and the head
        assert await read_snapshot(store) == ledger.state
        names, before = names | set(written), len(names)
    assert len(names) == before, "notes that are no longer needed are used again"


async def test_a_snapshot_is_of_one_position_though_the_log_grows_while_it_is_written(store, ledger):
    then = ledger.state.copy()
    await SnapshotWriter(Watched(store, lambda _: run_again(ledger, NODES[-2:]))).write(ledger.state)
    assert await read_snapshot(store) == then != ledger.state


async def test_a_write_that_ends_anywhere_leaves_the_last_snapshot(store, ledger):
    await ledger.keep_snapshot()
    then = ledger.state.copy()
    await run_again(ledger, NODES)
    for allowed in count():
        left = iter(range(allowed))

        async def tell(name, left=left):
            if name and next(left, None) is None:
                raise StoreError("full")

        try:
            await SnapshotWriter(Watched(store, tell)).write(ledger.state)
            break
        except StoreError:
            assert await read_snapshot(store) == then
    assert allowed > 5
    assert await read_snapshot(store) == ledger.state


async def test_a_reader_that_is_overtaken_takes_the_newer_snapshot(store, ledger):
    await (writer := SnapshotWriter(store)).write(ledger.state)
    rounds = iter(range(2))

    async def tell(name):
        for _ in rounds if name is not None else ():
            await run_again(ledger, NODES[:1])
            await writer.write(ledger.state)

    assert await read_snapshot(Watched(store, tell)) == ledger.state


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        (SNAPSHOT, lambda note: note[:-9]),
        (SNAPSHOT, lambda note: b"9" + note),
        (SNAPSHOT, lambda note: note.replace(b'"time":1', b'"time":2')),
        (f"{SNAPSHOT}/0", lambda note: note.replace(b'"n7"', b'"zz"')),
        (f"{SNAPSHOT}/1", lambda note: b""),
    ],
)
async def test_one_that_is_damaged_or_of_another_release_or_history_is_passed_over(
    store, ledger, name, spoil
):
    await (writer := SnapshotWriter(store)).write(ledger.state)
    await store.put_notes({name: spoil(await store.get_note(name))})
    assert await read_snapshot(store) is None
    assert await ledger_of(store).refresh() == ledger.state
    await writer.write(ledger.state)
    assert await read_snapshot(store) == ledger.state


async def test_verify_exposes_a_snapshot_that_lies(store, ledger):
    ledger.state.nodes["n7"] = msgspec.structs.replace(ledger.state.nodes["n7"], state="locked")
    await ledger.keep_snapshot()
    (problem,) = (await verify(store, ledger_of(store))).problems
    assert "`nodes` differs" in problem


def test_a_snapshots_header_changes_with_any_field_of_the_state():
    def header(*fields):
        record = msgspec.defstruct("Record", fields)
        return snapshot_header(msgspec.defstruct("State", [("records", dict[str, record])]))

    shapes = [[("a", int, 0)], [("a", int, 1)], [("a", float, 0)], [("b", int, 0)], [("a", int), ("b", int)]]
    assert len({header(*fields) for fields in shapes}) == len(shapes)
    assert header(*shapes[0]) == header(*shapes[0])
