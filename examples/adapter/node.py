"""A small node that speaks the protocol of docs/protocol.md, and needs only paho-mqtt.

    python node.py HOST PORT TOKEN_FILE

It runs `run` and `file` actions in the current folder, one attempt after another, and fails any other. It
keeps nothing on disk, so each start is a new incarnation, which is deployed afresh. It takes no secrets, and
cannot stop a script that has started.
"""

import base64
import hashlib
import hmac
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import suppress
from pathlib import Path

from paho.mqtt.client import CallbackAPIVersion, Client


class Node:
    def __init__(self, token):
        _, fleet, key, name = token.strip().split(":", 3)
        self.key = bytes.fromhex(key)
        self.up, self.down = (f"reconvene/v1/{fleet}/{way}/{name}" for way in ("up", "down"))
        self.me = {"session": uuid.uuid4().hex, "incarnation": uuid.uuid4().hex, "version": "example"}
        self.me |= {"sequence": 0, "nonce": "", "position": 0, "mark": "", "heartbeat": 2}
        self.attempts, self.halted, self.first_reported = {}, set(), {}
        self.orders, self.chunks = queue.Queue(), queue.Queue()
        self.lock, self.news = threading.Lock(), threading.Event()
        self.client = Client(CallbackAPIVersion.VERSION2)
        self.client.on_connect = lambda *_: self.client.subscribe(self.down)
        self.client.on_subscribe = lambda *_: self.news.set()
        self.client.on_message = lambda _client, _data, message: self.receive(message.payload)

    def run(self, host, port):
        self.client.connect_async(host, port)
        self.client.loop_start()
        threading.Thread(target=self.work, daemon=True).start()
        while True:
            self.news.wait(self.me["heartbeat"])
            self.news.clear()
            with self.lock:
                self.report()

    def signature(self, topic, body):
        return hmac.new(self.key, topic.encode() + b"\n" + body, "sha256").hexdigest().encode()

    def send(self, **message):
        body = json.dumps(message).encode()
        self.client.publish(self.up, self.signature(self.up, body) + b"\n" + body)

    def report(self):
        self.me["sequence"] += 1
        for name, progress in self.attempts.items():
            if "result" in progress:
                self.first_reported.setdefault(name, self.me["sequence"])
        waiting = bool(self.first_reported) or not self.me["mark"]
        self.send(type="report", **self.me, attempts=list(self.attempts.values()), wants_answer=waiting)

    def receive(self, payload):
        signature, _, body = payload.partition(b"\n")
        if not hmac.compare_digest(signature, self.signature(self.down, body)):
            return
        with self.lock, suppress(ValueError, LookupError, TypeError):  # what is malformed is ignored
            message = json.loads(body)
            if message["type"] == "challenge":
                self.me |= {"nonce": message["nonce"], "heartbeat": message.get("heartbeat", 2)}
                self.news.set()
            elif message["type"] == "chunk":
                self.chunks.put(message)
            elif message["type"] == "assignment" and message["session"] == self.me["session"]:
                self.follow(message)

    def follow(self, assignment):
        if assignment["position"] < self.me["position"]:
            return
        self.me |= {name: assignment[name] for name in ("position", "mark", "heartbeat")}
        listed = {order["attempt"]: order for order in assignment.get("orders", [])}
        for name, sequence in list(self.first_reported.items()):
            if name not in listed and assignment["heard"] >= sequence:
                del self.attempts[name], self.first_reported[name]
        for name, order in listed.items():
            if name not in self.attempts:
                self.attempts[name] = {field: order[field] for field in ("attempt", "stack", "step")}
                self.orders.put(order)
        self.halted = {
            name for name in self.attempts if name not in listed or listed[name].get("halt", "go") != "go"
        }
        if assignment["confirm"]:
            self.news.set()

    def work(self):
        while order := self.orders.get():
            with self.lock:
                halted = order["attempt"] in self.halted
            try:
                result = {"outcome": "withdrawn"} if halted else perform(self.unpack(order["work"]))
            except (OSError, ValueError, subprocess.TimeoutExpired) as error:
                result = {"outcome": "failed", "error": str(error)}
            with self.lock:
                self.attempts[order["attempt"]]["result"] = result
            self.news.set()

    def unpack(self, value):
        if isinstance(value, dict):
            return {key: self.unpack(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.unpack(each) for each in value]
        return self.fetch(value) if isinstance(value, str) and value.startswith("@sha256:") else value

    def fetch(self, ref):
        data = b""
        while ref != "@sha256:" + hashlib.sha256(data).hexdigest():
            self.send(type="fetch", ref=ref, offset=len(data))
            try:
                while ((chunk := self.chunks.get(timeout=1))["ref"], chunk["offset"]) != (ref, len(data)):
                    pass
            except queue.Empty:
                continue
            data += base64.b64decode(chunk["data"])
        return data.decode()


def perform(work):
    if work.get("secrets") or work.get("user"):
        raise ValueError("this node takes no secrets and no user")
    printed = ""
    with tempfile.NamedTemporaryFile("r") as outputs:
        env = {**os.environ, **work.get("env", {}), "RECONVENE_OUTPUTS": outputs.name}
        for index, action in enumerate(work["actions"]):
            if action["action"] == "run":
                ended = subprocess.run(
                    ["sh", "-ec", "exec 2>&1\n" + action["script"]],
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    timeout=work.get("timeout"),
                )
                printed = (printed + ended.stdout.decode(errors="replace"))[-4000:]
                if code := ended.returncode:
                    failure = {"action": index, "exit_code": code, "error": f"exit code {code}"}
                    return {"outcome": "failed", "output": printed, **failure}
            elif action["action"] == "file" and "content" in action:
                Path(action["path"]).write_bytes(action["content"].encode())
                Path(action["path"]).chmod(action.get("mode", 0o644))
            elif action["action"] != "release":  # it has no services to stop
                raise ValueError(f"this node cannot do this `{action['action']}` action")
        given = dict(line.split("=", 1) for line in outputs.read().splitlines())
    if work.get("sync", True):
        os.sync()
    return {"outcome": "succeeded", "outputs": given, "output": printed}


if __name__ == "__main__":
    host, port, token_file = sys.argv[1:]
    Node(Path(token_file).read_text()).run(host, int(port))
