import os
import subprocess
import threading

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from tests.support import waiting


class Bystander:
    """A client of the test's own broker that holds no key. It hears every topic, and can publish on any."""

    def __init__(self, port):
        self.heard = []
        subscribed = threading.Event()
        self._client = Client(CallbackAPIVersion.VERSION2)
        self._client.on_connect = lambda client, *_: client.subscribe("#")
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.on_message = lambda _, __, message: self.heard.append((message.topic, message.payload))
        self._client.connect("127.0.0.1", port)
        self._client.loop_start()
        waiting.until(subscribed.is_set)

    def publish(self, messages):
        """Returns once the broker has passed all of them on."""
        last = ("end", os.urandom(8))
        for topic, payload in [*messages, last]:
            self._client.publish(topic, payload)
        waiting.until(lambda: last in self.heard)

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()


@pytest.fixture
def bystander():
    """Connects one to a fleet's broker."""
    made = []

    def connect(fleet):
        made.append(Bystander(fleet.port))
        return made[-1]

    yield connect
    for each in made:
        each.close()


class SmallDisk:
    def __init__(self, path):
        self.path = path
        self._ballast = path / "ballast"

    def fill(self):
        with self._ballast.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
            while True:
                file.write(bytes(4096))

    def free(self):
        self._ballast.unlink()


@pytest.fixture
def small_disk(tmp_path):
    """A tmpfs of the test's own. Ask for it before the fleet that uses it."""
    (path := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "reconvene-test", path]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs root")
    yield SmallDisk(path)
    subprocess.run(["umount", "--lazy", path], check=True)
