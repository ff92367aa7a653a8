"""A real Mosquitto on loopback."""

import os
import subprocess
from pathlib import Path

from tests.support import programs, waiting


class Mosquitto:
    """Keeps its port across restarts. As a context manager, it is started and stopped.

    `authority` turns on TLS, `passwords` (user to password) refuses anonymous clients, and `config` is added
    to the configuration file.
    """

    def __init__(self, folder, *, authority=None, client_certificates=False, passwords=None, config=""):
        self._program = programs.require("mosquitto")
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = programs.free_port()
        self.url = f"{'mqtts' if authority else 'mqtt'}://127.0.0.1:{self.port}"
        self.log = self.folder / "mosquitto.log"
        self.process = None
        lines = [
            f"listener {self.port} 127.0.0.1",
            f"allow_anonymous {'false' if passwords else 'true'}",
            "set_tcp_nodelay true",
            "persistence false",
        ]
        if authority:
            pair = authority.server("mosquitto")
            lines += [f"cafile {authority.ca}", f"certfile {pair.cert}", f"keyfile {pair.key}"]
        if client_certificates:
            lines += ["require_certificate true", "use_identity_as_username true"]
        if passwords:
            file = self.folder / "passwords"
            file.touch(0o600)
            for user, password in passwords.items():
                subprocess.run([programs.require("mosquitto_passwd"), "-b", file, user, password], check=True)
            lines.append(f"password_file {file}")
        self._config = self.folder / "mosquitto.conf"
        self.configure("\n".join([*lines, config]))

    def configure(self, text):
        """Replace the whole configuration, from the next start."""
        # As root it would otherwise become a user who cannot read the test's folder.
        self._config.write_text(f"{text}\n" + "user root\n" * (os.geteuid() == 0))

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [self._program, "-c", self._config], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        waiting.until(lambda: self.process.poll() is not None or programs.is_listening(self.port))
        if self.process.poll() is not None:
            raise RuntimeError(f"mosquitto did not start:\n{self.log.read_text()}")
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        """It keeps nothing, so there is nothing to lose by killing it; and that also ends a frozen one."""
        self.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
