"""A process that makes each call that it reads as JSON, and prints the result. Run with a home and a store."""

import asyncio
import json
import sys

import reconvene


def stack(version):
    steps = {
        "gate": reconvene.Step(group="web", do=(reconvene.WaitForSignal(),), env={"V": version}),
        "ask": reconvene.Step(group="web", do=(reconvene.Run("true"),), approve="before"),
    }
    return reconvene.Stack("s", steps, {"a": reconvene.Node(groups=("web",))})


async def main(home, store):
    async with reconvene.open(home, store=store or None) as fleet:
        print("ready", flush=True)
        for line in sys.stdin:
            name, arguments, options = json.loads(line)
            result = await getattr(fleet, name)(
                *(map(stack, arguments) if name == "apply" else arguments), **options
            )
            print(json.dumps(result.text if name == "invite" else repr(result)), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
