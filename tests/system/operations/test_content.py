"""Sources in the content store: applied, planned, checked, backed up and dropped."""

import json
import sqlite3
from base64 import b64encode
from contextlib import closing
from hashlib import sha256
from random import Random

import pytest

import reconvene

STACK = """
    stack: s
    vars: {v: 1}
    nodes: {a: {}}
    steps:
      other: {group: all, run: "true"}
      put: {group: all, file: {path: app.bin, source: "app-${{ vars.v }}.bin"}}
"""
PAST_BASE64 = 16 * 2**20 + 1


def noise(seed, size=5_000):
    return Random(seed).randbytes(size)


def stack_with(folder, version, data=None, text=STACK):
    (folder / f"app-{version}.bin").write_bytes(noise(version) if data is None else data)
    (folder / "stack.yaml").write_text(text.replace("\n    ", "\n"))
    return reconvene.load(folder / "stack.yaml", {"v": version})


def sql(home, statement, *values):
    with closing(sqlite3.connect(home / "log.db")) as connection, connection:
        return connection.execute(statement, values).fetchall()


@pytest.fixture
async def api(tmp_path):
    async with reconvene.open(tmp_path / "home", create=True) as fleet:
        yield fleet


def test_gc_keeps_what_nodes_and_a_rollback_need(fleet, tmp_path):
    def held():
        names = {name for (name,) in sql(fleet.home, "SELECT sha256 FROM content_chunks")}
        return [n for n in range(1, 8) if sha256(noise(n)).hexdigest() in names]

    fleet.api.apply(stack_with(tmp_path, 1))
    fleet.start("a")
    for version in (1, 2, 3):
        fleet.api.apply(stack_with(tmp_path, version))
        fleet.wait("s")
        fleet.until(lambda: len(fleet.events("revision_converged")) == version)  # noqa: B023
    fleet.api.apply(stack_with(tmp_path, 4, text=STACK.replace('"true"', '"false"')))
    fleet.wait("s", "failed")
    fleet.wait_for_task("s", "put")
    fleet.api.pause("s")
    for version in (5, 6, 7):
        fleet.api.apply(stack_with(tmp_path, version))

    assert fleet.api.gc().dropped == 0
    assert json.loads(fleet.cli("gc", "--keep", "2", "--json").stdout) == {
        "dropped": 2,
        "dropped_bytes": 10_000,
        "kept": 5,
        "kept_bytes": 25_000,
    }
    assert held() == [2, 3, 4, 6, 7]
    fleet.api.gc(keep=0)
    assert held() == [2, 3, 4, 7]
    assert not fleet.api.verify().problems
    assert (fleet.work("a") / "app.bin").read_bytes() == noise(4)
    fleet.api.rollback("s")
    fleet.api.resume("s")
    fleet.wait("s")
    assert (fleet.work("a") / "app.bin").read_bytes() == noise(3)


async def test_a_version_costs_its_size_until_it_is_dropped(api, tmp_path):
    def size():
        sql(tmp_path / "home", "PRAGMA wal_checkpoint(TRUNCATE)")
        return (tmp_path / "home" / "log.db").stat().st_size

    data = noise(1, 4_000_000)
    await api.apply(stack_with(tmp_path, 1, data))
    first = size()
    await api.apply(stack_with(tmp_path, 2, b"x" + data[1:]))
    await api.apply(stack_with(tmp_path, 3, data))
    assert 4_000_000 < size() - first < 4_200_000
    await api.gc(keep=1)
    assert size() - first < 100_000


@pytest.mark.parametrize(
    ("harm", "word"),
    [
        ("UPDATE content_chunks SET data = zeroblob(5000)", "damaged"),
        ("DELETE FROM content_chunks", "damaged"),
        ("DELETE FROM content", "missing"),
    ],
)
async def test_harm_is_named_and_can_be_mended(api, tmp_path, harm, word):
    await api.apply(stack := stack_with(tmp_path, 1))
    sql(tmp_path / "home", harm)
    problem = f"the content {sha256(noise(1)).hexdigest()} is {word}"
    assert (await api.verify()).problems == (f"{problem}: app.bin of s/put, revision 1",)
    if word == "damaged":
        with pytest.raises(reconvene.FormatError, match=problem):
            await api.backup(tmp_path / "backup")
        await api.gc(damaged=True)
    assert not (await api.apply(stack)).changed
    assert not (await api.verify()).problems


async def test_a_backup_carries_content_to_postgres_and_back(api, tmp_path, postgres_url):
    await api.apply(stack_with(tmp_path, 1, noise(1, 700_000)))
    await api.backup(tmp_path / "first")
    await reconvene.restore(tmp_path / "first", tmp_path / "pg", store=postgres_url)
    async with reconvene.open(tmp_path / "pg", store=postgres_url) as moved:
        await moved.apply(stack_with(tmp_path, 2))
        await moved.backup(tmp_path / "second")
    await reconvene.restore(tmp_path / "first", tmp_path / "pg", store=postgres_url)
    await reconvene.restore(tmp_path / "second", tmp_path / "back")
    for home, store, size in (("pg", postgres_url, 700_000), ("back", None, 705_000)):
        async with reconvene.open(tmp_path / home, store=store) as restored:
            assert not (await restored.verify()).problems
            assert (await restored.gc()).kept_bytes == size


async def test_a_source_that_changes_under_an_apply_stores_no_revision(api, tmp_path):
    stack = stack_with(tmp_path, 1, bytes(PAST_BASE64))
    (tmp_path / "app-1.bin").write_bytes(noise(2))
    with pytest.raises(reconvene.InputError, match=r"app-1\.bin has changed"):
        await api.apply(stack)
    assert not (await api.status()).stacks


def test_sources_past_the_limit_are_refused_unread(tmp_path):
    stack_with(tmp_path, 1)
    with (tmp_path / "app-2.bin").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(reconvene.InputError, match=r"stack.yaml:7: .*app-2.bin .* limit of 2 GiB"):
        reconvene.load(tmp_path / "stack.yaml", {"v": 2})


def test_the_path_of_a_source_reads_only_variables(tmp_path):
    with pytest.raises(reconvene.InputError, match=r"stack.yaml:7: .* may read only `vars`"):
        stack_with(tmp_path, 1, text=STACK.replace("vars.v", "node.name"))


def test_plan_shows_the_diff_of_a_text_and_stores_nothing(fleet, tmp_path):
    text = "".join(f"line {n}\n" for n in range(500))
    fleet.api.apply(stack_with(tmp_path, 1, text.encode()))
    fleet.start("a")
    fleet.wait("s")
    [task] = fleet.api.plan(stack_with(tmp_path, 2, text.replace("line 77\n", "new\n").encode())).tasks
    assert " line 76\n-line 77\n+new\n line 78" in task.diffs[0].diff
    assert fleet.api.gc(keep=9).dropped == 0

    file = reconvene.File("app.bin", base64=b64encode(text.encode()).decode())
    steps = {"put": reconvene.Step(group="all", do=(file,))}
    assert not fleet.api.plan(reconvene.Stack("s", steps)).tasks


def test_a_history_is_replayed_without_its_content(fleet, tmp_path):
    fleet.start()
    for version in (1, 2):
        fleet.api.apply(stack_with(tmp_path, version))
        if version == 1:
            fleet.start_agent("a")
        fleet.wait("s")
    (events := tmp_path / "events.jsonl").write_text(fleet.cli("events", "--json").stdout)
    stack_with(tmp_path, 3)
    upgrade = ("--stack", tmp_path / "stack.yaml", "--var", "v=3", "--from-fleet", "--cuts", "8")
    for arguments in ((events,), upgrade):
        ended = fleet.cli("replay", *map(str, arguments), "--jobs", "1", "--json")
        assert ended.returncode == 0, ended.stdout + ended.stderr
        assert json.loads(ended.stdout)["cuts"] and not json.loads(ended.stdout)["unconverged"]


@pytest.mark.parametrize("size", [5_000, 3_000_000])
async def test_a_stack_with_sources_is_simulated(tmp_path, size):
    old, new = (stack_with(tmp_path, version, noise(version, size)) for version in (1, 2))
    report = await reconvene.replay_stack(new, start=old, cuts=12)
    assert report.ok and report.cuts == 12 and not report.unconverged


@pytest.mark.parametrize("size", [769, 5_000, PAST_BASE64])
async def test_loaded_steps_work_in_another_stack(api, tmp_path, size):
    loaded = stack_with(tmp_path, 1, data := noise(1, size))
    assert loaded.steps["put"].do[0].base64 == (b64encode(data).decode() if size < PAST_BASE64 else None)
    assert (await api.apply(reconvene.Stack("s", loaded.steps, nodes=loaded.nodes, vars=loaded.vars))).changed
    assert sql(tmp_path / "home", "SELECT sha256 FROM content") == [(sha256(data).hexdigest(),)]
    assert not (await api.apply(loaded)).changed


async def test_bad_base64_is_refused(api):
    step = reconvene.Step(group="all", do=(reconvene.File("f", base64="AAAA" * 500 + "!"),))
    with pytest.raises(reconvene.InputError, match="does not hold base64"):
        await api.apply(reconvene.Stack("s", {"put": step}))


def tree_with(folder, version):
    """Made of loaded steps. Its versions share one file of two."""
    (source := folder / f"site-{version}").mkdir()
    (source / "same").write_bytes(noise(0))
    (source / "own").write_bytes(noise(version))
    text = "{stack: s, nodes: {a: {}}, steps: {put: {group: all, tree: {path: site, source: site-N}}}}"
    (folder / "stack.yaml").write_text(text.replace("N", str(version)))
    loaded = reconvene.load(folder / "stack.yaml")
    return reconvene.Stack("s", loaded.steps, nodes=loaded.nodes)


def test_gc_keeps_the_files_of_the_trees_that_a_rollback_needs(fleet, tmp_path):
    for version in (1, 2, 3):
        fleet.api.apply(tree_with(tmp_path, version))
        if version == 1:
            fleet.start("a")
        fleet.until(lambda: len(fleet.events("revision_converged")) == version)  # noqa: B023
    assert fleet.api.gc(keep=0).dropped == 2
    names = {name for (name,) in sql(fleet.home, "SELECT sha256 FROM content")}
    assert [n for n in range(4) if sha256(noise(n)).hexdigest() in names] == [0, 2, 3]
    assert not fleet.api.verify().problems
    fleet.api.rollback("s")
    fleet.wait("s")
    assert (fleet.work("a") / "site" / "own").read_bytes() == noise(2)


async def test_a_tree_is_backed_up_and_restored(api, tmp_path):
    await api.apply(tree_with(tmp_path, 1))
    await api.backup(tmp_path / "backup")
    await reconvene.restore(tmp_path / "backup", tmp_path / "back")
    async with reconvene.open(tmp_path / "back") as restored:
        assert not (await restored.verify()).problems
        assert (await restored.gc(keep=0)).kept == 3
    assert {(noise(0),), (noise(1),)} < set(sql(tmp_path / "back", "SELECT data FROM content_chunks"))


@pytest.mark.parametrize("part", ["file", "manifest"])
@pytest.mark.parametrize("word", ["damaged", "missing"])
async def test_harm_to_a_tree_is_named_and_can_be_mended(api, tmp_path, part, word):
    await api.apply(stack := tree_with(tmp_path, 1))
    name = sha256(noise(1)).hexdigest() if part == "file" else stack.steps["put"].do[0].digest
    harm = (
        "UPDATE content_chunks SET data = zeroblob(length(data))"
        if word == "damaged"
        else "DELETE FROM content"
    )
    sql(tmp_path / "home", f"{harm} WHERE sha256 = ?", name)
    [problem] = (await api.verify()).problems
    assert f"{name} is {word}" in problem and "site of s/put" in problem
    await api.gc(damaged=True)
    assert not (await api.apply(stack)).changed
    assert not (await api.verify()).problems
