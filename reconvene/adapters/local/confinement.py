"""Keeps a trial on one's own machine from rebooting it, or touching its systemd units and its files.

It guards against accidents. Scripts are not sandboxed, and can do whatever their account can.
"""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from reconvene.domain.content import Blob
from reconvene.domain.errors import ActionError
from reconvene.domain.spec import File, Reboot, Service, Tree
from reconvene.reconciler.ports import Context, Host, NotReady, ServiceState, Vet

ALLOW_HOST = "pass --allow-host if that is meant"


def trespass(action: object) -> str | None:
    """Why a confined agent refuses the action, if it does."""
    match action:
        case Reboot():
            what = "`reboot` would restart this machine"
        case Service(unit=str(unit)):
            what = f"the unit {unit} belongs to this machine's systemd"
        case File(path=path) | Tree(path=path) if posixpath.normpath(path).partition("/")[0] in ("", ".."):
            what = f"{path} is outside the node's work folder"
        case _:
            return None
    return f"{what}; {ALLOW_HOST}"


def confined(host: Host, work: Path) -> Host:
    guard = _Guard(host, work)
    return Host(host.scripts, guard, guard, guard, host.mailbox, host.content, _TreeGuard(host, work))


def _permit(action: object) -> None:
    if why := trespass(action):
        raise ActionError(why)


def _permit_within(work: Path, action: File | Tree, followed: str) -> None:
    """`followed` is the part of its path in which links are followed."""
    _permit(action)
    if "\0" not in followed:  # which the write itself refuses
        real = Path(posixpath.realpath(work / followed))
        if not real.is_relative_to(work):
            raise ActionError(f"{action.path} leads to {real}, outside the node's work folder; {ALLOW_HOST}")


class _TreeGuard:
    def __init__(self, host: Host, work: Path) -> None:
        self._trees, self._work, self.stamp = host.trees, work.resolve(), host.trees.stamp

    def _permitted(self, tree: Tree) -> Tree:
        _permit_within(self._work, tree, posixpath.dirname(tree.path))
        return tree

    async def find(self, tree: Tree) -> str | None:
        return await self._trees.find(self._permitted(tree))

    async def manifests(self, tree: Tree) -> Sequence[Blob]:
        return await self._trees.manifests(self._permitted(tree))

    async def build(self, tree: Tree) -> str:
        return await self._trees.build(self._permitted(tree))

    async def switch(self, tree: Tree, release: str) -> str:
        return await self._trees.switch(self._permitted(tree), release)

    async def clear(self, tree: Tree) -> None:
        await self._trees.clear(self._permitted(tree))


class _Guard:
    """The `Files`, `Services` and `Machine` ports. To it, no unit is ever running, so none is stopped."""

    def __init__(self, host: Host, work: Path) -> None:
        self._host, self._work = host, work.resolve()
        self.stamp, self.boot_id, self.flush = host.files.stamp, host.machine.boot_id, host.machine.flush
        self.facts = host.machine.facts

    async def write(self, file: File, data: bytes | None, sync: bool, vet: Vet | None = None) -> str:
        _permit_within(self._work, file, file.path)
        return await self._host.files.write(file, data, sync, vet)

    async def reboot(self) -> None:
        _permit(Reboot())

    async def start(self, service: Service, context: Context, *, afresh: bool = False) -> str:
        _permit(service)
        return await self._host.services.start(service, context, afresh=afresh)

    async def stop(self, service: Service) -> str:
        return "" if trespass(service) else await self._host.services.stop(service)

    async def reload(self, service: Service, context: Context) -> None:
        _permit(service)
        await self._host.services.reload(service, context)

    async def state(self, service: Service) -> ServiceState:
        if why := trespass(service):
            return ServiceState("stopped", f"did not start: {why}")
        return await self._host.services.state(service)

    async def watch(self, service: Service) -> None:
        await self._host.services.watch(service)

    async def probe(self, service: Service, context: Context) -> NotReady | None:
        _permit(service)
        return await self._host.services.probe(service, context)

    async def tail(self, service: Service, size: int) -> bytes:
        return b"" if trespass(service) else await self._host.services.tail(service, size)
