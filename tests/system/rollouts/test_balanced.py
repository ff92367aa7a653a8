"""examples/balanced: real HAProxy under load, through each kind of change."""

import random
import subprocess
import threading
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import pytest
from msgspec.structs import replace

import reconvene
from tests.support.programs import free_port, require
from tests.support.soak import SOAK

EXAMPLE = Path(__file__).parents[3] / "examples/balanced/stack.yaml"
WEB = ("web-1", "web-2", "web-3")
CLIENTS = 3
EVENTS_IN_AN_UPGRADE = 18
"""At the least: on each node an `enter`, a run and a `leave`, each issued and closed."""


class Site:
    """The example on free ports, and clients that keep asking it for its page."""

    def __init__(self, fleet):
        self.fleet, self.pages, self.failures = fleet, [], []
        self._vars = {"port": free_port(), "version": 1}
        self._ports = {name: free_port() for name in (*WEB, "web-4")}
        self._done = threading.Event()
        self._clients = [threading.Thread(target=self._ask) for _ in range(CLIENTS)]

    def apply(self, web=WEB, edit=lambda step: step, **variables):
        self._vars |= variables
        stack = reconvene.load(EXAMPLE, self._vars)
        nodes = {name: replace(stack.nodes["web-1"], vars={"port": self._ports[name]}) for name in web}
        steps = {name: edit(step) for name, step in stack.steps.items()}
        self.fleet.api.apply(replace(stack, nodes={"lb": stack.nodes["lb"], **nodes}, steps=steps))

    def settle(self, web=WEB):
        """Wait until just these nodes answer, with the present version."""
        self.fleet.wait("balanced")
        wanted = {f"version {self._vars['version']} on {name}\n" for name in web}
        since = len(self.pages)
        self.fleet.until(lambda: set(self.pages[since:][-30:]), lambda seen: seen == wanted)

    def start_load(self):
        for client in self._clients:
            client.start()

    def stop_load(self):
        self._done.set()
        for client in self._clients:
            if client.is_alive():
                client.join()

    def _ask(self):
        while not self._done.wait(0.02):
            connection = HTTPConnection("127.0.0.1", self._vars["port"], timeout=60)
            try:
                connection.request("GET", "/")
                response = connection.getresponse()
                (self.pages if response.status == 200 else self.failures).append(response.read().decode())
            except (OSError, HTTPException) as error:
                self.failures.append(repr(error))
            finally:
                connection.close()


@pytest.fixture
def site(fleet):
    (fleet.bin / "haproxy").symlink_to(require("haproxy"))
    site = Site(fleet)
    site.apply()
    fleet.start()
    fleet.wait("balanced")
    site.start_load()
    yield site
    site.stop_load()


def test_no_change_loses_a_request(site, fleet):
    site.settle()
    changes = {
        "upgrade": (lambda: site.apply(version=2), WEB),
        "config": (lambda: site.apply(timeout="40s"), WEB),
        "add": (lambda: (site.apply((*WEB, "web-4")), fleet.start_agent("web-4")), (*WEB, "web-4")),
        "lock": (lambda: fleet.api.lock_node("web-1"), ("web-2", "web-3", "web-4")),
        "unlock": (lambda: fleet.api.unlock_node("web-1"), (*WEB, "web-4")),
        "remove": (lambda: fleet.api.remove_node("web-4"), WEB),
    }
    for name, (change, web) in changes.items():
        change()
        site.settle(web)
        assert not site.failures, name
    assert "web-4" not in fleet.api.nodes()

    for version in range(3, 13 if SOAK else 4):
        before = len(fleet.events())
        site.apply(version=version)
        moment = before + random.randrange(1, EVENTS_IN_AN_UPGRADE)
        fleet.until(lambda moment=moment: len(fleet.events()) > moment)
        fleet.controller.restart()
        site.settle()
        assert not site.failures, f"the controller was killed {moment - before} events into the upgrade"

    # A server that is taken out stays out, through a reload and through a restart.
    subprocess.run(["./set-state", "web-1", "maint"], cwd=fleet.work("lb"), check=True)
    site.apply(timeout="50s")
    site.settle(WEB[1:])
    fleet.api.rerun("balanced", "balancer")
    site.settle(WEB[1:])


def without_reload(step):
    return replace(step, do=tuple(replace(a, reload=False) if hasattr(a, "reload") else a for a in step.do))


def test_the_same_changes_lose_requests_without_around_and_reload(site, fleet):
    site.apply(edit=lambda step: replace(step, around=None), version=2)
    site.settle()
    assert site.failures
    site.failures.clear()
    # A restart of HAProxy is so short that the clients can miss one.
    for seconds in range(40, 60):
        site.apply(edit=without_reload, timeout=f"{seconds}s")
        site.settle()
        if site.failures:
            break
    assert site.failures
