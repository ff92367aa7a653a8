"""A rollout of shell steps, each of which appends a line on every node."""

import tempfile
from pathlib import Path

import reconvene
from bench import peers
from bench.results import Figure, expect, ratio
from bench.rig import chain, node_names, rig

PYINFRA_PARALLELISMS = (4, 16, 40, 100)
ASYNCIO_PARALLELISM = 16
ANSIBLE_FORKS = 5


def _expect_lines(folders, steps):
    wanted = "".join(f"{step}\n" for step in range(steps))
    for folder in folders:
        lines = folder / "lines"
        expect(lines.exists() and lines.read_text() == wanted, f"{lines} does not hold each step's line once")
        lines.unlink()


async def our_rate(fleet, steps, *, sync):
    """On a rig whose agents are running."""
    env = {"ROUND": str(fleet.new_round())}
    stack = chain(fleet.nodes, steps, lambda step: reconvene.Run(f"echo {step} >> lines"), env=env, sync=sync)
    seconds = await fleet.roll_out(stack)
    _expect_lines([fleet.folder / "nodes" / node / "work" for node in fleet.nodes], steps)
    return len(fleet.nodes) * steps / seconds


async def _their_rate(script, nodes, steps, parallelism):
    with tempfile.TemporaryDirectory(prefix="reconvene-bench-") as root:
        folders = [Path(root, node) for node in node_names(nodes)]
        for folder in folders:
            folder.mkdir()
        seconds = await peers.seconds(script, root, steps, parallelism)
        _expect_lines(folders, steps)
    return nodes * steps / seconds


async def shell(nodes=100, steps=5, repeats=5, others=True):
    """Shell rollout: 100 agent processes x 5 steps, against pyinfra, Ansible and bare asyncio."""
    trials = {
        each: await _their_rate("shell_pyinfra.py", nodes, steps, each) for each in PYINFRA_PARALLELISMS
    }
    best = max(trials, key=trials.get)
    theirs = [await _their_rate("shell_pyinfra.py", nodes, steps, best) for _ in range(repeats)]
    async with rig(nodes) as fleet:
        await fleet.start_controller()
        await fleet.start_agents()
        unsynced = [await our_rate(fleet, steps, sync=False) for _ in range(repeats)]
        synced = [await our_rate(fleet, steps, sync=True) for _ in range(3)]
    yield (ours := Figure("Reconvene, sync off", unsynced, "tasks/s"))
    yield Figure("Reconvene, sync on", synced, "tasks/s")
    yield (pyinfra := Figure(f"pyinfra, {best} at a time", theirs, "tasks/s"))
    yield ratio("Reconvene, sync off / pyinfra", ours, pyinfra, at_least=2)
    if not others:
        return
    for name, script, parallelism in (
        ("bare asyncio", "shell_asyncio.py", ASYNCIO_PARALLELISM),
        ("Ansible raw", "shell_ansible.py", ANSIBLE_FORKS),
    ):
        rates = [await _their_rate(script, nodes, steps, parallelism) for _ in range(3)]
        yield Figure(f"{name}, {parallelism} at a time", rates, "tasks/s")
