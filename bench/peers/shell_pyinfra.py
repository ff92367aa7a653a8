"""pyinfra's `server.shell` on a local host for each node folder. Arguments: steps, parallelism."""

from gevent import monkey

monkey.patch_all()  # as pyinfra's own command does

import os  # noqa: E402
import sys  # noqa: E402
import time  # noqa: E402

from pyinfra.api import Config, Inventory, State  # noqa: E402
from pyinfra.api.connect import connect_all  # noqa: E402
from pyinfra.api.operation import add_op  # noqa: E402
from pyinfra.api.operations import run_ops  # noqa: E402
from pyinfra.connectors.local import LocalConnector  # noqa: E402
from pyinfra.operations import server  # noqa: E402

steps, parallel = map(int, sys.argv[1:])
inventory = Inventory((os.listdir(), {}))
for host in inventory:
    host.connector_cls = LocalConnector  # an inventory may name `@local` only once
state = State(inventory, Config(PARALLEL=parallel))
connect_all(state)
for step in range(steps):
    for host in inventory:
        add_op(state, server.shell, name=f"s{step}", commands=f"echo {step} >> {host.name}/lines", host=host)
began = time.monotonic()
run_ops(state)
print(time.monotonic() - began)
