"""All that an agent's attempts share: the machine, the records, and what keeps them out of each other's way."""

import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from reconvene.domain.errors import ActionError
from reconvene.domain.spec import Value
from reconvene.domain.work import GIVEN, SECRET_MARK, is_sealed, sealed_parts, written_name
from reconvene.reconciler.agent.content import Content
from reconvene.reconciler.agent.reboot_lock import RebootLock
from reconvene.reconciler.agent.records import Records
from reconvene.reconciler.agent.reporter import Reporter
from reconvene.reconciler.agent.transcript import NO_SECRETS, Masker
from reconvene.reconciler.ports import Cipher, Context, Host, QuorumDriver
from reconvene.reconciler.sealing import Sealer

LOOK_SECONDS = 1.0
FORMER_SECRETS = 100

Answer = Mapping[str, Any] | bool | str | None
Handler = Callable[..., Awaitable[Answer]]


class Previous(Value, frozen=True):
    """The arguments and outputs of a task's last run that succeeded."""

    arguments: dict[str, Any]
    outputs: dict[str, str]

    def __repr__(self) -> str:
        return f"Previous({self.arguments}, outputs {', '.join(self.outputs)})"


class Invocation(Value, frozen=True):
    """What a handler is given if it has a parameter named `call`. `env` has the step's secrets filled in."""

    node: str
    stack: str
    step: str
    attempt: str
    arguments: dict[str, Any]
    env: dict[str, str]
    previous: Previous | None = None
    purpose: Literal["run", "check", "undo"] = "run"

    def __repr__(self) -> str:
        return f"Invocation({self.stack}/{self.step} on {self.node})"


@dataclass
class AgentContext:
    node: str
    host: Host
    records: Records
    reporter: Reporter
    cipher: Cipher
    handlers: Mapping[str, Handler]
    drivers: Mapping[str, QuorumDriver]
    content: Content
    tasks: TaskGroup
    """The session's."""

    def __post_init__(self) -> None:
        self.boot = self.host.machine.boot_id()
        self.reboot_lock = RebootLock()
        self.task_locks: dict[str, anyio.Lock] = defaultdict(lambda: anyio.Lock(fast_acquire=True))
        """Held by whatever is working on a task, so that it never runs twice at once."""
        self._signatures: dict[str, tuple[Handler, bool]] = {}

    def takes_call(self, name: str) -> bool:
        """Whether the handler has a parameter `call`. To read a signature takes longer than most handlers do."""
        handler = self.handlers[name]
        if name not in self._signatures or self._signatures[name][0] is not handler:
            self._signatures[name] = (handler, "call" in inspect.signature(handler).parameters)
        return self._signatures[name][1]

    async def is_running(self, run: str) -> bool:
        """Whether a script that an earlier agent started goes on, after a moment's wait for its end."""
        with anyio.move_on_after(LOOK_SECONDS) as waited:
            await self.host.scripts.wait(run)
        return waited.cancelled_caught

    def fill(self, text: str, secrets: Mapping[str, str]) -> str:
        """Put the secrets into rendered text."""
        parts = text.split(SECRET_MARK)
        for index in range(1, len(parts), 2):
            if parts[index] not in secrets:
                raise ActionError(f"secret {parts[index]} is not set")
            parts[index] = self.cipher.unseal(self.records.identity.key, secrets[parts[index]])
        return "".join(parts)

    def context(
        self, env: Mapping[str, str], user: str | None, secrets: Mapping[str, str], sync: bool = False
    ) -> Context:
        return Context({name: self.fill(value, secrets) for name, value in env.items()}, user, sync)

    def names(self, stack: str, step: str, attempt: str) -> dict[str, str]:
        return {
            "RECONVENE_NODE": self.node,
            "RECONVENE_STACK": stack,
            "RECONVENE_STEP": written_name(step),
            "RECONVENE_ATTEMPT": attempt,
        }

    @property
    def sealer(self) -> Sealer:
        return Sealer(self.cipher, self.records.identity.key)

    def masker(self, also: Iterable[str] = (), withholds: bool = False) -> Masker:
        """Masks every secret on this node, since one step's script can print another step's file."""
        former = {text for service in self.records.services.values() for text in service.masked}
        present = [*self.unsealed(self._secrets()), *also]
        if not (present or former or withholds):
            return NO_SECRETS
        return Masker(present, self.unsealed(sorted(former)), withholds)

    def remember_secrets(self) -> None:
        """Call before a secret may be replaced, since a service's output outlasts what it has printed."""
        services = self.records.services
        present = self.unsealed(self._secrets()) if services else {}
        for name, running in list(services.items()):
            known = self.unsealed(running.masked)
            if present.keys() - known.keys():
                former = [text for value, text in known.items() if value not in present]
                services.put(name, replace(running, masked=(*former[-FORMER_SECRETS:], *present.values())))

    def unsealed(self, sealed: Iterable[str]) -> dict[str, str]:
        return {self.cipher.unseal(self.records.identity.key, text): text for text in sealed}

    def _secrets(self) -> list[str]:
        records = self.records
        held = [order.secrets for order in records.orders.values()]
        held += [task.secrets for task in records.tasks.values()]
        held += [service.secrets for service in records.services.values()]
        held += records.around_secrets.values()
        for attempt, cursor in records.cursors.items():
            if (order := records.orders.get(attempt)) and order.work.secret_outputs:
                held.append(as_secrets(cursor.outputs))
        return sorted({text for secrets in held for text in secrets.values()})


def as_secrets(outputs: Mapping[str, str]) -> dict[str, str]:
    """The sealed ones, in the form in which a record holds secrets."""
    return {GIVEN + name: sealed_parts(text)[0] for name, text in outputs.items() if is_sealed(text)}


def task_name(stack: str, step: str) -> str:
    return f"{stack}/{step}"
