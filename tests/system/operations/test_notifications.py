"""`controller --notify`, with real processes and a receiver on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import pytest

from reconvene import InputError
from reconvene.adapters.webhook import Webhook
from reconvene.reconciler.notices import checked_kinds
from tests.support import programs

STACK = "{stack: s, nodes: {a: {}}, steps: {one: {group: all, %s}}}"


class Receiver(ThreadingHTTPServer):
    """It has its port from the start, but refuses connections until `listen`. Its first answer never comes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server_bind()
        self.bodies, self.ended = [], threading.Event()

    def listen(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        bodies = self.server.bodies
        assert (self.path, self.headers["Content-Type"]) == ("/hunter2", "application/json")
        bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if len(bodies) == 1:
            self.server.ended.wait()
            return
        self.send_response(500 if len(bodies) == 2 else 200, "hunter2")
        self.end_headers()


def test_every_notice_arrives_in_order_though_the_receiver_is_down_and_the_controller_killed(fleet):
    with Receiver() as receiver:
        url, port = f"http://127.0.0.1:{receiver.server_port}/hunter2", programs.free_port()
        fleet.apply(STACK % "run: 'true'")
        first = fleet.start_controller("--notify", url, "--metrics", f"127.0.0.1:{port}")
        fleet.start_agent("a")
        fleet.wait("s", "converged")
        fleet.apply(STACK % f"file: {{path: '{fleet.folder}/stack.yaml/<!channel>', content: x}}")
        fleet.wait("s", "failed")
        fleet.apply(STACK % "run: ':', approve: before")
        metrics = fleet.until(
            lambda: urlopen(f"http://127.0.0.1:{port}/metrics").read().decode(),
            lambda text: "reconvene_notices_pending 3.0" in text,
        )
        first.kill()
        second = fleet.start_controller(env={"RECONVENE_NOTIFY": url})
        receiver.listen()
        try:
            fleet.until(lambda: receiver.bodies)
            fleet.api.approve("s", "one")
            fleet.wait("s", "converged")
            second.restart()
            fleet.until(lambda: len(fleet.events("notice_delivered")) == 4)
        finally:
            receiver.ended.set()
            receiver.shutdown()
    assert receiver.bodies[0] == receiver.bodies[1] == receiver.bodies[2]
    notices = list({body["id"]: body for body in receiver.bodies}.values())
    assert [(each["kind"], each["stack"], each["revision"]) for each in notices] == [
        ("converged", "s", 1),
        ("failed", "s", 2),
        ("blocked", "s", 3),
        ("converged", "s", 3),
    ]
    assert "&lt;!channel&gt;" in notices[1]["text"] and "<" not in notices[1]["text"]
    assert "Connection refused" in first.output() and "HTTP 500" in second.output()
    assert "hunter2" not in first.output() + second.output() + metrics + repr(fleet.events())


@pytest.mark.parametrize(
    "url", ["", "hunter2", "file:///hunter2", "http://127.0.0.1:hunter2/", "http://[hunter2"]
)
def test_a_bad_url_is_refused_and_not_shown(url):
    with pytest.raises(InputError, match="must be a valid http") as refused:
        Webhook(url)
    assert "hunter2" not in str(refused.value) and refused.value.__context__ is None


def test_kinds_are_checked():
    assert checked_kinds("blocked, failed") == checked_kinds(["failed", "blocked"]) == ("failed", "blocked")
    with pytest.raises(InputError, match="did you mean 'rolled_back'"):
        checked_kinds("rolledback")
