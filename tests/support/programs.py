"""Finding the programs that tests run, and ports for them to listen on."""

import os
import random
import shutil
import socket
from pathlib import Path

import pytest

_LOWEST_PORT = 10_000


def require(name):
    """The path of a program. Without it the test is skipped, or fails if RECONVENE_REQUIRE_PROGRAMS=1."""
    postgres = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    folders = [*os.get_exec_path(), "/usr/local/sbin", "/usr/sbin", "/sbin", *postgres]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    if os.environ.get("RECONVENE_REQUIRE_PROGRAMS") == "1":
        pytest.fail(f"{name} is not installed")
    pytest.skip(f"{name} is not installed")


def free_port():
    """A loopback port that stays this process's own, even while its server is down.

    It lies outside the ephemeral range, so no outgoing connection takes it. An abstract socket named after
    it, which lasts as long as this process, keeps other test processes off it.
    """
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    ports = [*range(_LOWEST_PORT, low), *range(high + 1, 65_536)] or range(_LOWEST_PORT, 65_536)
    for port in random.SystemRandom().sample(ports, min(len(ports), 1_000)):
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0reconvene-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
        else:
            reservation.detach()  # held until this process ends
            return port
    raise RuntimeError("no free port")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
