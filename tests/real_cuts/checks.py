"""Judges a disk by the bytes that the test itself made, and by the events that it was shown."""

import json
import os
import re
from hashlib import sha256

import reconvene
from reconvene.adapters.journal import open_journal
from tests.real_cuts import revisions
from tests.support.trees import found_in

EVENT = "an acknowledged event"
RESULT = "a journalled result"
DONE = "the bytes of a task that is done"
CONTENT = "content that the node had received whole"
WHOLE = {
    "attached": "the whole of the old file and of the new",
    "tree": "the whole of the old tree and of the new",
}


async def read_back(root):
    async with reconvene.open(root / "home") as fleet, open_journal(root / "nodes/a/journal.db") as journal:
        records, _ = await journal.load()
        tasks = [json.loads(data)["kept"] for name, data in records.items() if name.startswith("task/")]
        return [event async for event in fleet.events()], {kept["step"]: kept for kept in tasks}


def issued(events):
    return {each.attempt: each for each in events if each.kind == "attempt_issued"}


def successes(events):
    return [each for each in events if each.kind == "attempt_closed" and each.result.outcome == "succeeded"]


def losses(acknowledged, log, tasks, node):
    """What is missing from a log, a journal's tasks and the node's folder."""
    if log[: len(acknowledged)] != acknowledged:
        yield EVENT
    events = max(log, acknowledged, key=len)
    journalled = {kept["attempt"] for kept in tasks.values() if kept["result"]["outcome"] == "succeeded"}
    for closed in successes(events):
        if (
            closed.attempt not in journalled
            and tasks.get(closed.step, {}).get("position", 0) < closed.position
        ):
            yield RESULT
    done = journalled | {closed.attempt for closed in successes(events)}
    yield from losses_of_work(issued(events).values(), done, node / "work")
    for path in (node / "content").glob("*"):
        if re.fullmatch("[0-9a-f]{64}", path.name) and sha256(path.read_bytes()).hexdigest() != path.name:
            yield CONTENT


def losses_of_work(attempts, done, work):
    """`attached` and `tree` replace what the last revision left. Each other step writes a file of its own name."""
    for each in attempts:
        name = f"{each.step}-{each.revision}"
        if each.attempt in done and each.step not in WHOLE and _bytes_of(work / name) != name.encode():
            yield DONE
    for step, look, made in (("attached", _bytes_of, revisions.attached), ("tree", _tree_at, revisions.tree)):
        own = [each for each in attempts if each.step == step]
        newest, found = max(each.revision for each in own), look(work / step)
        if found not in (made(newest - 1), made(newest)):
            yield WHOLE[step]
        elif found != made(max(each.revision for each in own if each.attempt in done)) and found != made(
            newest
        ):
            yield DONE


def _bytes_of(path):
    return path.read_bytes() if path.exists() else None


def _tree_at(path):
    try:
        return found_in(path)
    except AssertionError:  # a mode is wrong
        return None


TRANSFERS = {"attached": "a file's transfer", "tree": "a tree's transfer"}
PHASES = (
    *TRANSFERS.values(),
    "a file's task, outside its transfer",
    "a tree's task, before it unpacks",
    "a tree being unpacked",
    "a tree being switched",
    "the old tree being removed",
    "a tree's task, after that",
    "a script or a small file",
    "between tasks",
)


def phase(events, node):
    """What was going on, by the open attempt and by the node's folder as its stopped processes saw it."""
    closed = {each.attempt for each in events if each.kind == "attempt_closed"}
    current = next((each for each in issued(events).values() if each.attempt not in closed), None)
    if not current:
        return "between tasks"
    if current.step not in TRANSFERS:
        return "a script or a small file"
    if any((node / "content").glob("*.part")):
        return TRANSFERS[current.step]
    if current.step == "attached":
        return "a file's task, outside its transfer"
    releases, own = node / "work/tree.releases", f"only-in-{current.revision}"
    folders = [name for name in os.listdir(releases) if (releases / name).is_dir()]
    if (node / "work/tree" / own).exists():
        return "the old tree being removed" if len(folders) > 1 else "a tree's task, after that"
    if ".reconvene-partial" in folders:
        return "a tree being unpacked"
    built = any((releases / name / own).exists() for name in folders)
    return "a tree being switched" if built else "a tree's task, before it unpacks"
