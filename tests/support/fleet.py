"""A fleet of real processes in one folder, for tests that are not async.

fleet.apply("{stack: s, nodes: {a: {}}, steps: {one: {group: all, run: gate one}}}")
fleet.start()
fleet.wait_for_marks("one")
fleet.controller.restart()
fleet.open_gate("one")
fleet.wait("s", "converged")
assert fleet.marks("one") == ["a"]
"""

import inspect
import os
import subprocess
import textwrap
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from anyio.from_thread import start_blocking_portal

import reconvene
from reconvene.adapters.host import stop_everything
from tests.support import programs, waiting
from tests.support.processes import Process, command
from tests.support.tools import Tools

_PATIENCE_SECONDS = 90
NEW_BOOT = "from reconvene.adapters.host.machine import LinuxMachine; LinuxMachine.boot_id = lambda _: {!r}\n"


class Blocking:
    """The methods of a `reconvene.Fleet` as plain calls. Those that yield give a list."""

    def __init__(self, portal, fleet):
        self._portal, self._fleet = portal, fleet

    def __getattr__(self, name):
        method = getattr(self._fleet, name)

        async def call(*arguments, **options):
            result = method(*arguments, **options)
            return [each async for each in result] if inspect.isasyncgen(result) else await result

        return lambda *arguments, **options: self._portal.call(partial(call, *arguments, **options))


class Fleet(Tools):
    """A context manager, which leaves nothing running.

    `mosquitto` is a running `Mosquitto`; without one the controller runs its own broker. `store` is the URL
    of an empty PostgreSQL database. `data` is where the home and the agents' folders go, if not in `folder`.
    Without `create` there is no home yet, and no `api` until `reopen`.
    """

    def __init__(self, folder, *, mosquitto=None, store=None, data=None, create=True):
        super().__init__(Path(folder) / "tools")
        self.folder, self.data = Path(folder), Path(data or folder)
        self.home, self.mosquitto, self.store = self.data / "home", mosquitto, store
        self.port = mosquitto.port if mosquitto else programs.free_port()
        self.broker = mosquitto.url if mosquitto else f"mqtt://127.0.0.1:{self.port}"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("RECONVENE_")}
        self.env |= {"RECONVENE_HOME": str(self.home), "PATH": f"{self.bin}:{os.environ['PATH']}"}
        if store:
            self.env["RECONVENE_STORE"] = store
        self.controller, self.agents, self.processes = None, {}, []
        self._agent_dirs, self._create = set(), create

    def __enter__(self):
        with ExitStack() as stack:
            self.portal = stack.enter_context(start_blocking_portal())
            self._opened = stack.enter_context(ExitStack())
            if self._create:
                self.reopen(create=True)
            stack.callback(self.kill_everything)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def reopen(self, *, create=False):
        """Open `api` afresh, as after the home has been replaced."""
        self.close_api()
        opening = reconvene.open(self.home, create=create, store=self.store, actor="test")
        opened = self._opened.enter_context(self.portal.wrap_async_context_manager(opening))
        self.api = Blocking(self.portal, opened)

    def close_api(self):
        self._opened.close()

    # Processes

    def spawn(self, *arguments, name=None, prelude=None, env=None):
        """Start `reconvene ARGUMENTS` in the background."""
        log = self.folder / f"{len(self.processes)}-{name or arguments[0]}.log"
        self.processes.append(Process(command(*arguments, prelude=prelude), log, self.env | (env or {})))
        return self.processes[-1].start()

    def cli(self, *arguments, input="", prelude=None, env=None):
        """Run `reconvene ARGUMENTS` to its end, and return the `CompletedProcess`."""
        return subprocess.run(
            command(*arguments, prelude=prelude),
            input=input,
            env=self.env | (env or {}),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=_PATIENCE_SECONDS,
        )

    def start(self, *nodes):
        """Start the controller, and the agents of these nodes or else of all."""
        self.start_controller()
        for node in nodes or self.api.nodes():
            self.start_agent(node)

    def start_controller(self, *arguments, **options):
        """Return once its broker listens, so that no agent begins by backing off."""
        broker = ("--broker", self.broker) if self.mosquitto else ("--listen", f"127.0.0.1:{self.port}")
        self.controller = self.spawn("controller", *broker, *arguments, **options)
        waiting.until(lambda: programs.is_listening(self.port) or not self.controller.is_running)
        return self.controller

    def start_agent(self, node, *arguments, dir=None, broker=None, token=None, **options):
        dir, file = Path(dir or self.agent_dir(node)), self.folder / f"{node}.token"
        file.with_suffix(".new").touch(0o600)
        file.with_suffix(".new").write_text(token or self.api.token(node))
        file.with_suffix(".new").replace(file)
        self._agent_dirs.add(dir)
        place = ("--broker", broker or self.broker, "--dir", dir, "--token-file", file)
        self.agents[node] = self.spawn("agent", node, *place, *arguments, name=node, **options)
        return self.agents[node]

    def agent_dir(self, node):
        return self.data / "nodes" / node

    def work(self, node):
        """The folder in which the node's scripts run."""
        return self.agent_dir(node) / "work"

    def lines(self, node, path, count=1):
        """Wait until a file in the node's work folder has `count` whole lines, and return all of them."""
        file = self.work(node) / path
        self.until(lambda: file.exists() and file.read_text().count("\n") >= count)
        return file.read_text().splitlines()

    def kill_node(self, node):
        """Kill its agent, scripts and services. `agents[node].kill()` kills the agent alone."""
        self.agents[node].kill()
        self.portal.call(partial(stop_everything, self.agent_dir(node), kill=True))

    def boot(self, node, **options):
        """Start its agent as after a boot. The machine's boot id is replaced in that process alone."""
        prelude = NEW_BOOT.format(os.urandom(8).hex())
        return self.start_agent(node, prelude=prelude + options.pop("prelude", ""), **options)

    def kill_everything(self):
        for process in self.processes:
            process.kill()
        for dir in self._agent_dirs:
            self.portal.call(partial(stop_everything, dir, kill=True))

    # Stacks

    def write(self, text, name="stack.yaml"):
        (file := self.folder / name).write_text(textwrap.dedent(text))
        return file

    def apply(self, text, vars=None, **options):
        """Apply a stack file with this text. Files that it names lie in `folder`."""
        return self.api.apply(reconvene.load(self.write(text), vars), **options)

    def status(self, stack):
        return self.api.status(stack).stacks[stack]

    def task(self, stack, step, node=None):
        """`None` if there is no such task."""
        tasks = self.status(stack).tasks
        return next((task for task in tasks if task.step == step and node in (None, task.node)), None)

    def events(self, kind=None, **fields):
        """The events of this kind whose fields have these values."""
        return [
            event
            for event in self.api.events(kind=kind)
            if all(getattr(event, name, None) == value for name, value in fields.items())
        ]

    def results(self, **fields):
        """The result of each closed attempt, of one `step` or `node` if given."""
        return [event.result for event in self.events("attempt_closed", **fields)]

    def wait(self, stack, state="converged"):
        """Wait until the stack is in this state, and return its status."""
        return self.until(lambda: self.status(stack), lambda status: status.state == state)

    def wait_for_task(self, stack, step, node=None, state="done"):
        return self.until(lambda: self.task(stack, step, node), lambda task: task and task.state == state)

    def wait_for_marks(self, name, count=1):
        return self.until(lambda: self.marks(name), lambda marks: len(marks) >= count)

    def wait_for_node(self, node, link="online"):
        return self.until(lambda: self.api.nodes()[node], lambda status: status.link == link)

    def until(self, look, is_right=bool):
        """Call `look` until what it gives `is_right`, and return that."""
        deadline, pause = time.monotonic() + _PATIENCE_SECONDS, waiting.pauses()
        while not is_right(seen := look()):
            if crashed := [process.log.name for process in self.processes if process.has_crashed]:
                raise AssertionError(f"a process ended with a traceback: see {', '.join(crashed)}")
            if time.monotonic() > deadline:
                raise AssertionError(f"after {_PATIENCE_SECONDS} s it is still {seen}")
            time.sleep(next(pause))
        return seen

    def report(self):
        """What to show when a test fails."""
        parts = [f"--- {process.log.name}\n{process.output()[-6000:]}" for process in self.processes]
        with suppress(Exception):  # the test may have broken the store
            lines = [f"{event.position} {event.summary()}" for event in self.events()[-120:]]
            parts.append("\n".join(["--- events", *lines]))
        return "\n".join(parts)
