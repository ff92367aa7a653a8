"""Real etcd members on loopback."""

import base64
import json
import signal
import ssl
import subprocess
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

from reconvene.domain.quorum import Cluster, Endpoint
from reconvene.domain.spec import Tls
from tests.support.programs import free_port, require
from tests.support.waiting import until


def ask(port, tls, method, *, seconds=2, **body):
    """The gateway's answer, or `None` if it refuses or gives none within `seconds`."""
    if tls:
        context = ssl.create_default_context(cafile=tls.ca)
        context.load_cert_chain(tls.cert, tls.key)
        connection = HTTPSConnection("127.0.0.1", port, timeout=seconds, context=context)
    else:
        connection = HTTPConnection("127.0.0.1", port, timeout=seconds)
    try:
        with closing(connection):
            connection.request("POST", f"/v3/{method}", json.dumps(body))
            response = connection.getresponse()
            return json.load(response) if response.status == 200 else None
    except (OSError, HTTPException):
        return None


def put(port, tls, key, value):
    """Whether the write was acknowledged."""
    return ask(port, tls, "kv/put", key=_encoded(key), value=_encoded(value)) is not None


def keys(port, tls):
    """Every key, read through the leader, or `None`."""
    answer = ask(port, tls, "kv/range", key=_encoded(b"\0"), range_end=_encoded(b"\0"), keys_only=True)
    return answer and {base64.b64decode(pair["key"]) for pair in answer.get("kvs", ())}


def _encoded(data):
    return base64.b64encode(data).decode()


class EtcdMember:
    def __init__(self, name, folder, tls, server):
        self.name = name
        self._folder = folder
        self._tls = tls
        self._server = server
        self._port = free_port()
        self.client_url = f"{'https' if tls else 'http'}://127.0.0.1:{self._port}"
        self.peer_url = f"http://127.0.0.1:{free_port()}"
        self.process = None

    def start(self, members, state="new", *, config_file=None):
        """`members` is the whole cluster, this member included. `config_file` is more settings, for such a file."""
        options = {
            "name": self.name,
            "data-dir": self._folder / self.name,
            "listen-client-urls": self.client_url,
            "advertise-client-urls": self.client_url,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join(f"{member.name}={member.peer_url}" for member in members),
            "initial-cluster-state": state,
        }
        if self._tls:
            options |= {"cert-file": self._server.cert, "key-file": self._server.key}
            options |= {"trusted-ca-file": self._tls.ca, "client-cert-auth": "true"}
        command = [require("etcd"), *(f"--{name}={value}" for name, value in options.items())]
        if config_file is not None:
            (file := self._folder / f"{self.name}.yaml").write_text(
                json.dumps(options | config_file, default=str)
            )
            command[1:] = [f"--config-file={file}"]
        with (self._folder / f"{self.name}.log").open("ab") as log:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={})

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def ask(self, method, **body):
        return ask(self._port, self._tls, method, **body)

    def put(self, key, value):
        """Whether the write was acknowledged."""
        return put(self._port, self._tls, key, value)


class Etcd:
    """A context manager that kills its members. With an `authority`, clients need a certificate."""

    def __init__(self, folder, authority=None):
        require("etcd")
        self._folder = Path(folder)
        self.members = []
        self.tls = self._server = None
        if authority:
            self._server = authority.server()
            client = authority.client()
            self.tls = Tls(ca=str(authority.ca), cert=str(client.cert), key=str(client.key))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for member in self.members:
            member.kill()

    def member(self):
        """A new endpoint, with nothing running at it."""
        self.members.append(EtcdMember(f"m{len(self.members) + 1}", self._folder, self.tls, self._server))
        return self.members[-1]

    def found(self, size):
        """Start a new cluster, and wait until each member takes writes."""
        founders = [self.member() for _ in range(size)]
        for member in founders:
            member.start(founders)
        until(lambda: all(member.put(b"founded", b"yes") for member in founders))
        return founders

    def cluster(self, members=None):
        endpoints = tuple(Endpoint(m.name, m.peer_url, m.client_url) for m in members or self.members)
        return Cluster("etcd", "etcd", endpoints, self.tls)
