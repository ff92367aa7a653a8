"""The etcd example on a fleet of real processes, with a client that writes to it all the while."""

import itertools
import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import psutil
import yaml

from reconvene.domain.spec import Tls
from tests.support import etcd
from tests.support.programs import free_port, is_listening, require

EXAMPLE = Path(__file__).parents[2] / "examples" / "etcd" / "stack.yaml"
_WRITE_EVERY_SECONDS = 0.05
_LOOK_EVERY_SECONDS = 0.005


class EtcdStack:
    """A context manager. `document` is the stack file, which a test may edit before it applies.

    With an `authority`, every client needs a certificate, and so does the driver.
    """

    def __init__(self, fleet, authority=None):
        require("etcd")
        self.fleet, self.tls = fleet, None
        self.ports = defaultdict(lambda: {"client": free_port(), "peer": free_port(), "health": free_port()})
        self.document = yaml.safe_load(EXAMPLE.read_text())
        self.document["vars"]["base_port"] = 0
        self.step, self.quorum = self.document["steps"]["member"], self.document["groups"]["etcd"]["quorum"]
        if authority:
            self._secure(authority)
        self.acknowledged = []
        self._mark = 0
        self._stopping = threading.Event()
        self._writer = threading.Thread(target=self._write)

    def __enter__(self):
        self._writer.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._writer.join()

    def _secure(self, authority):
        server, client = authority.server(), authority.client()
        self.tls = Tls(ca=str(authority.ca), cert=str(client.cert), key=str(client.key))
        url, health = "https://127.0.0.1:${{ node.vars.client }}", "http://127.0.0.1:${{ node.vars.health }}"
        self.quorum["client_url"] = url
        self.quorum["tls"] = {"ca": self.tls.ca, "cert": self.tls.cert, "key": self.tls.key}
        self.step["service"]["ready"] = {"http": f"{health}/health"}
        self.step["env"] |= {
            "ETCD_LISTEN_CLIENT_URLS": url,
            "ETCD_ADVERTISE_CLIENT_URLS": url,
            "ETCD_LISTEN_METRICS_URLS": health,
            "ETCD_CERT_FILE": str(server.cert),
            "ETCD_KEY_FILE": str(server.key),
            "ETCD_TRUSTED_CA_FILE": self.tls.ca,
            "ETCD_CLIENT_CERT_AUTH": "true",
        }

    def _write(self):
        for number in itertools.count():
            if self._stopping.wait(_WRITE_EVERY_SECONDS):
                return
            key, ports = f"write-{number}".encode(), [each["client"] for each in list(self.ports.values())]
            if ports and etcd.put(ports[number % len(ports)], self.tls, key, b"x"):
                self.acknowledged.append(key)

    # Steering

    def text(self, *members):
        nodes = {name: {"groups": ["etcd"], "vars": self.ports[name]} for name in members}
        return yaml.safe_dump(self.document | {"nodes": nodes | {"app": {"groups": ["clients"]}}})

    def apply(self, *members, **vars):
        """Apply the file with these members, and start an agent for each node that is new to the fleet."""
        known = self.fleet.api.nodes()
        self.document["vars"] |= vars
        self.fleet.apply(self.text(*members), prune=True)
        if self.fleet.controller is None:
            self.fleet.start_controller()
        for node in self.fleet.api.nodes():
            if node not in known:
                if node in self.fleet.agents:
                    self.fleet.agents[node].kill()
                self.start_agent(node)

    def start_agent(self, node):
        self.fleet.start_agent(node)

    def converge(self, *members, **vars):
        self.apply(*members, **vars)
        self.expect(*members)

    def expect(self, *members):
        """Wait until the stack has converged; then these are the voters, and each has every write."""
        self.fleet.wait("etcd")
        count = len(self.acknowledged)
        self.fleet.until(lambda: len(self.acknowledged) > count)
        acknowledged = set(self.acknowledged)
        for node in members:
            port = self.ports[node]["client"]
            assert not acknowledged - self.fleet.until(lambda port=port: etcd.keys(port, self.tls))
            assert self.members(node) == dict.fromkeys(members, "voter")

    # Looking

    @contextmanager
    def watching(self, *members):
        """Gives a set, which gathers each group of members that were found down together."""
        outages, stopping = set(), threading.Event()

        def down(nodes):
            return tuple(node for node in nodes if not is_listening(self.ports[node]["client"]))

        def watch():
            while not stopping.wait(_LOOK_EVERY_SECONDS):
                outages.add(down(down(members)))  # one may come up, and the next go down, within one round

        (watcher := threading.Thread(target=watch)).start()
        try:
            yield outages
        finally:
            stopping.set()
            watcher.join()

    def ask(self, node, method):
        return self.fleet.until(lambda: etcd.ask(self.ports[node]["client"], self.tls, method))

    def members(self, node):
        """The member list as this node's etcd has it."""
        names = {f"http://127.0.0.1:{ports['peer']}": name for name, ports in self.ports.items()}
        return {
            names[member["peerURLs"][0]]: "learner" if member.get("isLearner") else "voter"
            for member in self.ask(node, "cluster/member/list")["members"]
        }

    def identity(self, node):
        header = self.ask(node, "maintenance/status")["header"]
        return header["cluster_id"], header["member_id"]

    def leader(self, *members):
        def leads(node):
            status = self.ask(node, "maintenance/status")
            return status.get("leader") == status["header"]["member_id"]

        return self.fleet.until(lambda: next(filter(leads, members), None))

    def process(self, node):
        """The node's etcd, known by the work folder that only this test's services run in."""
        work = str(self.fleet.work(node))
        found = (each for each in psutil.process_iter(["name", "cwd"]) if each.info["cwd"] == work)
        return next((each for each in found if each.info["name"] == "etcd"), None)

    def endpoints(self):
        """The members in the list that the cluster-wide step wrote."""
        names = {str(ports["client"]): name for name, ports in self.ports.items()}
        lines = (self.fleet.work("app") / "etcd-endpoints").read_text().split()
        return [names[line.rpartition(":")[2]] for line in lines]

    def news(self):
        """What has happened since the last call. See `story`."""
        events = [event for event in self.fleet.events() if event.position > self._mark]
        self._mark = events[-1].position if events else self._mark
        return story(events)


def story(events):
    """A line for each change that a cluster was seen to undergo, and for each step or undo that succeeded."""
    lines, purposes = [], {}
    for event in events:
        match event.kind:
            case "cluster_founded":
                lines.append("founded" if event.admissions else "adopted")
            case "member_admitted" if event.admission.phase != "joining":
                lines.append(f"{event.admission.phase} {event.node}")
            case "member_left":
                lines.append(f"left {event.node}")
            case "attempt_issued":
                purposes[event.attempt] = event.purpose
            case "attempt_closed" if event.result.outcome == "succeeded" and ":" not in event.step:
                undone = purposes.get(event.attempt) == "undo"
                lines.append(f"{'undo ' * undone}{event.step} {event.node}")
    return lines


def joining(node):
    """The lines of a node's whole join."""
    return [f"learner {node}", f"member {node}", f"voter {node}"]


def changes(events):
    """The membership changes that were ordered, each as its operation and its node."""
    values, ordered = {}, []
    for event in events:
        if event.kind == "value_stored":
            values[event.ref] = event.text
        elif event.kind == "attempt_issued" and event.purpose == "change":
            change = json.loads(values[event.work])["actions"][0]["change"]
            ordered.append(f"{change['operation']} {change['node']}")
    return ordered
