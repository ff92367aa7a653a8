"""An agent with a Python handler, which `call` actions in stack.yaml name.

python agent.py NODE BROKER_URL DIR TOKEN_FILE
"""

import hashlib
import sys
from functools import partial
from pathlib import Path

import anyio

import reconvene


async def flash(device: anyio.Path, *, image: str, call: reconvene.Invocation) -> dict[str, str]:
    """Write the firmware, to a file that stands in for a device.

    A handler dies with its agent and is then called again, so it must be safe to repeat, or its step must say
    `repeatable: false`. It shares the agent's event loop: hand blocking work to a thread.
    """
    if not image.endswith(".bin"):
        raise ValueError(f"{image} is not a firmware image")
    firmware = f"{image} for {call.node} on channel {call.env['CHANNEL']}\n".encode()
    await device.write_bytes(firmware)
    return {"checksum": hashlib.sha256(firmware).hexdigest()}


if __name__ == "__main__":
    node, broker, folder, token_file = sys.argv[1:]
    handlers = {"flash": partial(flash, anyio.Path(folder, "work", "device"))}
    token = Path(token_file).read_text()
    anyio.run(reconvene.Agent(node, broker=broker, dir=folder, token=token, handlers=handlers).run)
