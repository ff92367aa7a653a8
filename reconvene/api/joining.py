"""Joining a fleet with an invitation."""

import os
import socket
from pathlib import Path

from reconvene.adapters.joining.files import FolderPapers, url_holding, url_with
from reconvene.adapters.mqtt.client import MqttTransport
from reconvene.adapters.sources import SystemSources
from reconvene.domain.errors import InputError
from reconvene.domain.invitations import Invitation, check_joiner
from reconvene.domain.spec import Value
from reconvene.domain.wire import Token
from reconvene.reconciler.joining import AUTHORITY, BROKER, CERTIFICATE, KEY, NAME, TOKEN, join_fleet


class Joined(Value, frozen=True):
    """What an `Agent` needs."""

    name: str
    broker: str
    token: str

    def __repr__(self) -> str:
        return f"Joined({self.name!r})"


async def join(invitation: str, dir: str | os.PathLike[str], *, name: str | None = None) -> Joined:
    """Join with an invitation's text, as `name` or under the host's name, unless `dir` has joined already.

    It waits for the broker and the controller for as long as it takes, and raises `RejectedError` if refused.
    """
    invited, papers = Invitation.parse(invitation), FolderPapers(Path(dir).absolute())
    if not joined(dir):
        from reconvene.adapters.joining.replies import MachineKeys

        check_joiner(name := name or papers.read(NAME) or socket.gethostname())
        with url_holding(invited.broker, invited.authority, invited.credentials) as url:
            transport = MqttTransport(url)
        with papers.alone():
            if not joined(dir):
                await join_fleet(invited, name, transport, papers, MachineKeys(), SystemSources())
    found = _read(papers)
    if Token.parse(found.token).fleet != invited.fleet:
        raise InputError(f"{papers.folder} has joined another fleet than this invitation's")
    if name not in (None, found.name):
        raise InputError(f"{papers.folder} has joined as {found.name}, not {name}")
    return found


def joined(dir: str | os.PathLike[str]) -> Joined | None:
    """What an earlier `join` has left in `dir`, if one has finished."""
    papers = FolderPapers(Path(dir).absolute())
    return _read(papers) if papers.read(TOKEN) and papers.read(BROKER) else None


def _read(papers: FolderPapers) -> Joined:
    token, folder = Token.parse(papers.read(TOKEN)), papers.folder
    url = url_with(papers.read(BROKER), ca=folder / AUTHORITY, cert=folder / CERTIFICATE, key=folder / KEY)
    return Joined(token.node, url, token.text)
