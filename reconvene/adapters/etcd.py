"""The quorum driver for etcd 3.4 and later, over its JSON gateway."""

import errno
import os
import socket
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

import anyio
import msgspec
from msgspec import field

from reconvene.domain.errors import ActionError
from reconvene.domain.limits import MIB
from reconvene.domain.quorum import Change, Cluster, Member, Observation
from reconvene.domain.spec import Tls, Value

if TYPE_CHECKING:
    from ssl import SSLContext

T = TypeVar("T")

PROBE_SECONDS = 2.0
CHANGE_SECONDS = 8.0
ANSWER_BYTES = 1 * MIB
_REFUSES, _SILENT = "refuses connections", "does not answer"
_HANGS_UP = "hangs up without an answer (if it is up, check whether it wants https)"
_DOWN = (_REFUSES, _SILENT, _HANGS_UP)
"""How a dead or dying member looks. Any other fault leaves open whether the member is healthy."""
_AUTH = "has authentication enabled, which the driver does not support"
_AUTH_SIGNS = (b"user name is empty", b"permission denied", b"invalid auth token", b"CommonName of client")


# The gateway sends 64-bit numbers as text, and leaves out whatever is zero or false.
class _Header(Value, frozen=True):
    cluster_id: int
    member_id: int


class _Status(Value, frozen=True):
    header: _Header
    leader: int = 0
    term: int = field(default=0, name="raftTerm")
    index: int = field(default=0, name="raftIndex")
    learner: bool = field(default=False, name="isLearner")


class _Entry(Value, frozen=True):
    id: int = field(name="ID")
    name: str = ""
    peer_urls: tuple[str, ...] = field(default=(), name="peerURLs")
    client_urls: tuple[str, ...] = field(default=(), name="clientURLs")
    learner: bool = field(default=False, name="isLearner")


class _Listing(Value, frozen=True):
    members: tuple[_Entry, ...] = ()


class _Refusal(Value, frozen=True):
    message: str = ""
    error: str = ""


class _Version(Value, frozen=True):
    etcdserver: str


class _Witness(Value, frozen=True):
    """A member that answered at `url`, with its own idea of the member list. A learner tells none."""

    url: str
    status: _Status
    members: tuple[_Entry, ...]

    @property
    def id(self) -> int:
        return self.status.header.member_id

    @property
    def authority(self) -> tuple[bool, int, bool, int]:
        """A member that is cut off raises its term without end, so only a leader's term counts."""
        leads = self.status.leader == self.id
        return leads, self.status.term if leads else 0, bool(self.status.leader), self.status.index


class _Gateway:
    """Its errors hold no times, ports or ids that change, so an unchanged fault reads the same."""

    def __init__(self, tls: Tls, folder: Path) -> None:
        self._tls = tls
        self._folder = folder

    async def post(self, url: str, method: str, body: object, kind: type[T], seconds: float) -> T:
        with anyio.move_on_after(seconds):
            exchange = partial(self._exchange, url, f"v3/{method}", msgspec.json.encode(body), seconds)
            status, answer = await anyio.to_thread.run_sync(exchange, abandon_on_cancel=True)
            if status == 404 and not answer.startswith(b'{"error"') and b'"etcdserver:' not in answer:
                raise ActionError(await self._identify(url, seconds))
            if status != 200 and any(sign in answer for sign in _AUTH_SIGNS):
                raise ActionError(_AUTH)
            if status == 400 and b"HTTPS" in answer:
                raise ActionError("wants https")
            try:
                if status == 200:
                    return msgspec.json.decode(answer, type=kind, strict=False)
                refusal = msgspec.json.decode(answer, type=_Refusal)
            except (msgspec.DecodeError, UnicodeDecodeError):
                raise ActionError(f"does not answer as etcd's gateway would (HTTP {status})") from None
            raise ActionError(f"says: {refusal.message or refusal.error or f'HTTP {status}'}")
        raise ActionError(_SILENT)

    async def _identify(self, url: str, seconds: float) -> str:
        """What a server is that has no gateway."""
        exchange = partial(self._exchange, url, "version", None, seconds)
        _, answer = await anyio.to_thread.run_sync(exchange, abandon_on_cancel=True)
        try:
            version = msgspec.json.decode(answer, type=_Version).etcdserver
        except (msgspec.DecodeError, UnicodeDecodeError):
            return "is not etcd (HTTP 404)"
        if version.startswith(("2.", "3.0.", "3.1.", "3.2.", "3.3.")):
            return f"is etcd {version}, and the driver needs 3.4 or later"
        return (
            f"is etcd {version} without its JSON gateway (a --config-file needs "
            "`enable-grpc-gateway: true`, and a peer port has none)"
        )

    def _exchange(self, url: str, path: str, body: bytes | None, seconds: float) -> tuple[int, bytes]:
        from http.client import HTTPConnection, HTTPException, HTTPSConnection, InvalidURL
        from ssl import SSLCertVerificationError, SSLError

        secure, connected = url.lower().startswith("https://"), False
        try:
            parts = urlsplit(url)
            if not (parts.hostname and parts.scheme in ("http", "https")):
                raise ValueError(url)
            connection = (
                HTTPSConnection(parts.hostname, parts.port, timeout=seconds, context=self._context())
                if secure
                else HTTPConnection(parts.hostname, parts.port, timeout=seconds)
            )
            with closing(connection):
                connection.connect()
                connected = True
                connection.request("POST" if body else "GET", f"{parts.path.rstrip('/')}/{path}", body)
                response = connection.getresponse()
                return response.status, response.read(ANSWER_BYTES)
        except SSLCertVerificationError as error:
            raise ActionError(f"has a certificate that is not trusted: {error.verify_message}") from error
        except (ValueError, InvalidURL) as error:
            raise ActionError("is not an http or https URL") from error
        except ConnectionRefusedError as error:
            raise ActionError(_REFUSES) from error
        except TimeoutError as error:
            raise ActionError(_SILENT) from error
        except socket.gaierror as error:
            raise ActionError("has a host name that does not resolve") from error
        except (OSError, HTTPException) as error:
            if getattr(error, "errno", None) in (errno.EHOSTUNREACH, errno.ENETUNREACH):
                raise ActionError(_SILENT) from error  # a dead host gives either, in turns
            if not secure:
                raise ActionError(
                    _HANGS_UP if isinstance(error, OSError) else "does not speak HTTP"
                ) from error
            if not connected and not (isinstance(error, SSLError) and "ALERT" in str(error)):
                raise ActionError("does not speak TLS (if it is up, check whether it wants http)") from error
            # A rejected client certificate arrives as an alert, a reset or an end of file, by chance.
            raise ActionError("cannot be talked to (if it is up, check tls.cert and tls.key)") from error

    def _context(self) -> "SSLContext":
        """Made for each request, so that renewed certificates are picked up."""
        from reconvene.adapters.tls import client_context

        ca, cert, key = (
            path and self._folder / path for path in (self._tls.ca, self._tls.cert, self._tls.key)
        )
        for path in filter(None, (ca, cert, key)):
            if not os.access(path, os.R_OK):
                raise ActionError(f"needs {path}, which is missing or unreadable")
        try:
            context = client_context(ca or None)
            if cert:
                context.load_cert_chain(cert, key or None, password="")
        except OSError as error:
            raise ActionError("needs tls files in PEM, with an unencrypted key that fits the cert") from error
        return context

    async def ask(self, urls: Iterable[str]) -> tuple[list[_Witness], dict[str, str]]:
        """Who answers at these URLs, and what is wrong with the others."""
        witnesses: list[_Witness] = []
        faults: dict[str, str] = {}

        async def ask_one(url: str) -> None:
            try:
                status = await self.post(url, "maintenance/status", {}, _Status, PROBE_SECONDS)
                listing = _Listing()
                if status.learner:
                    faults[url] = "is a learner, and so tells no member list"
                else:
                    listing = await self.post(url, "cluster/member/list", {}, _Listing, PROBE_SECONDS)
                witnesses.append(_Witness(url, status, listing.members))
            except ActionError as error:
                faults[url] = str(error)

        async with anyio.create_task_group() as group:
            for url in urls:
                group.start_soon(ask_one, url)
        return sorted(witnesses, key=lambda witness: witness.url), faults


def _plain(url: str) -> str:
    return url.rstrip("/")


def _summary(faults: dict[str, str]) -> str:
    """Each fault once, after the URLs that have it."""
    urls: dict[str, list[str]] = defaultdict(list)
    for url in sorted(faults):
        urls[faults[url]].append(url)
    return "; ".join(
        f"{first}{f' (like {len(rest)} more)' if rest else ''} {fault}"
        for fault, (first, *rest) in urls.items()
    )


def _our_cluster(witnesses: list[_Witness], peers: set[str]) -> int:
    """The id of the cluster that lists most of the group. A node may be running a stray one of its own."""
    listed: dict[int, set[str]] = defaultdict(set)
    for witness in witnesses:
        for entry in witness.members:
            listed[witness.status.header.cluster_id] |= peers.intersection(map(_plain, entry.peer_urls))
    most = max(map(len, listed.values()))
    best, *rivals = (cluster for cluster, found in listed.items() if len(found) == most)
    if rivals:
        raise ActionError("the endpoints belong to different etcd clusters")
    return best


class EtcdDriver:
    """Relative paths in a group's `tls` start from `folder`."""

    def __init__(self, folder: str | os.PathLike[str] = ".") -> None:
        self._folder = Path(folder)

    async def observe(self, cluster: Cluster) -> Observation:
        try:
            return (await self._survey(cluster))[0]
        except ActionError as error:
            return Observation(error=str(error))

    def _gateway(self, cluster: Cluster) -> _Gateway:
        return _Gateway(cluster.tls or Tls(), self._folder)

    async def _survey(self, cluster: Cluster) -> tuple[Observation, list[_Witness]]:
        """The cluster, and those of its voters that answered, the best informed first."""
        gateway = self._gateway(cluster)
        urls = {_plain(endpoint.client_url) for endpoint in cluster.endpoints}
        peers = {_plain(endpoint.peer_url) for endpoint in cluster.endpoints}
        witnesses, faults = await gateway.ask(sorted(urls))
        if not any(witness.members for witness in witnesses):
            raise ActionError(_summary(faults) or "no member answered")
        ours = _our_cluster(witnesses, peers)

        def ranked() -> list[_Witness]:
            found = (witness for witness in witnesses if witness.status.header.cluster_id == ours)
            return sorted(found, key=lambda witness: (bool(witness.members), witness.authority), reverse=True)

        # Members that are not in the group vote too, and are reached where they say they are.
        others = {
            _plain(url)
            for entry in ranked()[0].members
            if peers.isdisjoint(map(_plain, entry.peer_urls))
            for url in entry.client_urls
        }
        outsiders, their_faults = await gateway.ask(sorted(others - urls))
        witnesses += outsiders
        answered = ranked()
        statuses = {witness.id: witness.status for witness in answered}

        def describe(entry: _Entry) -> Member:
            status = statuses.get(entry.id)
            healthy = status is not None and (entry.learner or bool(status.leader))
            peer_url = min(entry.peer_urls, key=lambda url: (_plain(url) not in peers, url), default="")
            leads = healthy and entry.id == answered[0].status.leader
            return Member(str(entry.id), peer_url, entry.name, entry.learner, healthy, leads)

        members = sorted(map(describe, answered[0].members), key=lambda member: (member.peer_url, member.id))
        voters = {member.id for member in members if not member.learner}
        unseen = {
            _plain(member.peer_url)
            for member in members
            if not (member.learner or int(member.id) in statuses)
        }
        hidden = others | {
            _plain(each.client_url) for each in cluster.endpoints if _plain(each.peer_url) in unseen
        }
        blind = {
            url: fault
            for url, fault in (faults | their_faults).items()
            if url in hidden and fault not in _DOWN
        }
        observed = Observation(tuple(members), _summary(blind) if unseen else "")
        return observed, [witness for witness in answered if str(witness.id) in voters]

    async def apply(self, cluster: Cluster, change: Change) -> None:
        """A change that has already taken effect is not sent again."""
        observed, voters = await self._survey(cluster)
        member = observed.at(change.peer_url)
        if change.member_id and change.operation != "add":
            member = next((each for each in observed.members if each.id == change.member_id), None)
        body: dict[str, object]
        match change.operation, member:
            case ("add", Member()) | ("remove", None):
                return
            case ("promote", Member(learner=False)) | ("transfer", Member(leader=True)):
                return
            case "add", None:
                method, body = "cluster/member/add", {"peerURLs": [change.peer_url], "isLearner": True}
            case "transfer", Member(id=target):
                method, body = "maintenance/transfer-leadership", {"targetID": target}
            case operation, Member(id=target):
                method, body = f"cluster/member/{operation}", {"ID": target}
                if operation == "remove":  # a member that removes itself may exit before it answers
                    voters.sort(key=lambda witness: str(witness.id) == target)
            case _:
                raise ActionError(f"cannot {change.operation} {change.node}: it is not a member")
        if not any(each.healthy and not each.learner for each in observed.members):
            raise ActionError(f"cannot {change.operation} {change.node}: the cluster has no leader")
        # Until an election, followers pass requests on to a leader that has died, and these never return.
        seconds = CHANGE_SECONDS if any(each.leader for each in observed.members) else PROBE_SECONDS
        try:
            await self._gateway(cluster).post(voters[0].url, method, body, Value, seconds)
        except ActionError as error:
            raise ActionError(f"cannot {change.operation} {change.node}: {voters[0].url} {error}") from error
