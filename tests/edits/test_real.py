"""Edits on real agents, while a client asks three real HTTP services whether they serve."""

import sys
import threading
from contextlib import closing
from http.client import HTTPConnection, HTTPException

import pytest
import yaml

from tests.support.programs import free_port

NODES = ("a", "b", "c")
SERVER = """
import os, sys, time
from http.server import BaseHTTPRequestHandler, HTTPServer

class Version(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(os.environ["VERSION"].encode())

    def log_message(self, *_):
        pass

if os.environ["VERSION"] == "bad":
    sys.exit("this version cannot start")
time.sleep(0.2)  # so that the client cannot miss a restart
HTTPServer(("127.0.0.1", int(sys.argv[1])), Version).serve_forever()
"""


class Shop:
    """A stack on three nodes, and a client that notes each set of nodes on which `app` was down together."""

    def __init__(self, fleet):
        self.fleet, self.outages = fleet, set()
        self._ports = {node: {"app": free_port(), "api": free_port()} for node in NODES}
        self._server = fleet.write(SERVER, "server.py")
        self._stopping, self._client = threading.Event(), threading.Thread(target=self._poll)

    def serve(self, version, name="app", **keys):
        port = f"${{{{ node.vars.{name} }}}}"
        command = [sys.executable, "-S", str(self._server), port]
        service = {"name": name, "command": command, "ready": {"http": f"http://127.0.0.1:{port}/"}}
        return {"service": service, "env": {"VERSION": version}, **keys}

    def apply(self, group="web", **steps):
        nodes = {node: {"groups": [group], "vars": ports} for node, ports in self._ports.items()}
        steps = {name: {"group": group, "rollout": {"batch": 1}, **step} for name, step in steps.items()}
        document = {"stack": "shop", "on_failure": "rollback", "nodes": nodes, "steps": steps}
        self.fleet.apply(yaml.safe_dump(document))

    def open(self, version):
        self.expect(version)
        self._client.start()

    def close(self):
        self._stopping.set()
        if self._client.is_alive():
            self._client.join()

    def expect(self, version):
        """The edit ends on this version everywhere, and at least two have served throughout."""
        self.fleet.wait("shop")
        assert self.versions() == [version] * 3
        assert all(len(down) <= 1 for down in list(self.outages)), self.outages

    def edit(self, version, **steps):
        self.outages.clear()
        self.apply(**steps)
        self.expect(version)
        assert self.outages >= {(node,) for node in NODES}, "the client has missed a restart"

    def versions(self, service="app"):
        return [self._ask(node, service) for node in NODES]

    def _ask(self, node, service="app"):
        with closing(HTTPConnection("127.0.0.1", self._ports[node][service], timeout=30)) as connection:
            try:
                connection.request("GET", "/")
                return connection.getresponse().read().decode() or None
            except (OSError, HTTPException):
                return None

    def _poll(self):
        """Asks twice, since one node may come up and the next go down in the course of one round."""
        while not self._stopping.wait(0.01):
            down = [node for node in NODES if not self._ask(node)]
            self.outages.add(tuple(node for node in down if not self._ask(node)))


@pytest.fixture
def shop(fleet):
    with closing(Shop(fleet)) as shop:
        yield shop


def script(**keys):
    return {"run": "true", **keys}


def toucher(version):
    return script(touches=["service:app"], env={"VERSION": version})


def test_two_serve_through_a_split_and_a_swap(shop):
    shop.apply(one=shop.serve("1"))
    shop.fleet.start()
    shop.open("1")
    shop.edit("2", one=shop.serve("2", "api"), two=shop.serve("2", after=["one"]))
    shop.edit("3", one=shop.serve("3"), two=shop.serve("3", "api", after=["one"]))
    assert shop.versions("api") == ["3"] * 3


def test_two_serve_through_a_rename_with_an_earlier_step_that_has_undo(shop):
    shop.apply(prepare=script(undo="echo undone >> undone"), app=shop.serve("1", after=["prepare"]))
    shop.fleet.start()
    shop.open("1")
    shop.edit("2", setup=script(undo="true"), server=shop.serve("2", after=["setup"]))
    assert [shop.fleet.lines(node, "undone") for node in NODES] == [["undone"]] * 3


def test_two_serve_through_a_rename_while_a_toucher_changes(shop):
    shop.apply(tune=toucher("1"), app=shop.serve("1"))
    shop.fleet.start()
    shop.open("1")
    shop.edit("2", tune=toucher("2"), server=shop.serve("2"))


def test_two_serve_through_a_bad_version_in_a_renamed_group(shop):
    shop.apply(app=shop.serve("1"))
    shop.fleet.start()
    shop.open("1")
    shop.apply("front", app=shop.serve("bad"))
    shop.fleet.until(lambda: any(result.outcome == "failed" for result in shop.fleet.results()))
    ended = shop.fleet.until(lambda: shop.fleet.status("shop"), lambda now: now.state != "converging")
    assert (ended.state, shop.versions()) == ("failed", [None, "1", "1"])
    shop.apply("front", app=shop.serve("2"))
    shop.expect("2")


def test_two_serve_through_a_split_on_agents_that_cannot_hand_a_service_over(released, shop):
    shop.apply(app=shop.serve("1"))
    shop.fleet.start_controller()
    for node in NODES:
        released.start_agent(shop.fleet, node)
    shop.open("1")
    shop.edit("2", app=script(), later=shop.serve("2", after=["app"]))
