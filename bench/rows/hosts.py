"""A file that lists every node, with and without the name of its own."""

import json
import time

import reconvene
from bench.results import Figure, expect, ratio
from bench.rig import STACK, rig
from bench.rows.history import as_controller, roll_out

LIST = "{% for m in groups.all.members %}\n${{ m.vars.ip }} ${{ m.name }}.example\n{% endfor %}\n"
FILES = {"without the name": LIST, "with the name": "127.0.1.1 ${{ node.name }}\n" + LIST}


def stack(names, content):
    nodes = {name: reconvene.Node(vars={"ip": f"10.0.{n // 256}.{n % 256}"}) for n, name in enumerate(names)}
    step = reconvene.Step(group="all", do=(reconvene.File("hosts", content),))
    return reconvene.Stack(STACK, {"hosts": step}, nodes)


async def _look(fleet, done, repeats):
    """The seconds of `status`, and the size of the log's events."""
    seconds = []
    for _ in range(repeats):
        took, printed = await fleet.command("status", "--json")
        tasks = [task for each in json.loads(printed)["stacks"].values() for task in each["tasks"]]
        expect(len(tasks) == len(fleet.nodes), f"status shows {len(tasks)} tasks")
        expect(all((task["state"] == "done") == done for task in tasks), "a task is in the wrong state")
        seconds.append(took)
    return seconds, sum([len(json.dumps(event.to_dict())) async for event in fleet.fleet.events()])


async def hosts(sizes=(1_000, 10_000), repeats=3):
    """`status` and the log, for a hosts file with and without its own node's name. No controller runs."""
    for nodes in sizes:
        status = {}
        for form, content in FILES.items():
            async with rig(nodes) as fleet:
                began = time.monotonic()
                await fleet.fleet.apply(stack(fleet.nodes, content))
                yield Figure(f"{nodes:,} nodes, {form}: apply", [time.monotonic() - began], "s")
                for when in ("before", "after"):
                    if when == "after":
                        async with as_controller(fleet) as ledger:
                            await roll_out(ledger)
                    seconds, size = await _look(fleet, when == "after", repeats)
                    name = f"{nodes:,} nodes, {form}, {when} the rollout"
                    status.setdefault(when, []).append(figure := Figure(f"{name}: status", seconds, "s"))
                    yield figure
                    yield Figure(f"{name}: log", [size / 2**20], "MiB")
        for when, (without, named) in status.items():
            yield ratio(f"{nodes:,} nodes, {when}: status with / without the name", named, without, at_most=2)
