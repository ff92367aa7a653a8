"""Units, on a real systemd that can see nothing of this machine's.

It runs as a user manager in new process, mount, network and cgroup namespaces, with an empty /run, no
generators, and the test's folder as its only source of units. `systemctl` is the real one, run in there.
"""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from reconvene.domain.errors import ActionError
from reconvene.domain.spec import Reload, Service
from reconvene.reconciler.ports import Context
from tests.support.namespaces import NAMESPACES, own_cgroup
from tests.support.programs import require
from tests.support.waiting import until, until_async

PLAIN = Context({})
INSIDE = """
mount -t tmpfs run /run
mount -t tmpfs hide /sys/fs/cgroup
mount -t cgroup2 own /sys/fs/cgroup
mkdir -p /run/systemd/system /run/manager
ln -s /run/manager/systemd/private /run/systemd/private
"$0" --user &
wait
"""


@pytest.fixture
def cgroup():
    with own_cgroup() as path:
        yield path


@pytest.fixture
def units(as_root, cgroup, tmp_path, stand_in):
    """The folder of unit files."""
    systemctl, nsenter = require("systemctl"), require("nsenter")
    unshare = [require("unshare"), *NAMESPACES, "--propagation=private"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("namespaces cannot be made")
    (folder := tmp_path / "units").mkdir()
    (folder / "default.target").write_text("[Unit]\nDefaultDependencies=no\n")
    env = {
        "PATH": "/usr/bin:/bin",
        "HOME": str(tmp_path),
        "XDG_RUNTIME_DIR": "/run/manager",
        "SYSTEMD_UNIT_PATH": str(folder),
        "SYSTEMD_GENERATOR_PATH": "/run/none",
        "SYSTEMD_ENVIRONMENT_GENERATOR_PATH": "/run/none",
        "SYSTEMD_LOG_TARGET": "console",
    }
    join = ["sh", "-ec", 'echo 0 > "$0/cgroup.procs"; exec "$@"', cgroup]
    command = [*join, *unshare, "sh", "-ec", INSIDE, Path(systemctl).parents[1] / "lib/systemd/systemd"]
    with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL) as outer:
        try:
            [init] = until(psutil.Process(outer.pid).children)
            until(Path(f"/proc/{init.pid}/root/run/manager/systemd/private").exists)
            enter = shlex.join([nsenter, f"--target={init.pid}", "--mount", "--pid", "--net", systemctl])
            program = stand_in("systemctl", f'exec {enter} "$@"')
            assert shutil.which("systemctl") == str(program)
            yield folder
        finally:
            outer.kill()


def define(units, command):
    (units / "app.service").write_text(f"[Unit]\nDefaultDependencies=no\n[Service]\n{command}\n")


async def test_a_unit_is_restarted_on_its_new_file_and_stopped(host, units, tmp_path):
    service = Service("app", unit="app")
    log = tmp_path / "starts"
    log.touch()
    assert not (await host.services.state(service)).is_alive
    await host.services.stop(service)
    for version in ("one", "two", "three"):
        define(units, f"ExecStart=/bin/sh -c 'echo {version} >> {log}; exec sleep 600'")
        os.utime(units / "app.service", (0, 0))  # as an archive or a wrong clock would leave it
        await host.services.start(service, PLAIN)
        await until_async(lambda version=version: version in log.read_text())
        assert (await host.services.state(service)).is_alive
    await host.services.stop(service)
    assert not (await host.services.state(service)).is_alive
    assert log.read_text().split() == ["one", "two", "three"]


async def test_a_unit_is_reloaded_in_its_own_way_or_by_a_signal(host, units, tmp_path):
    (log := tmp_path / "log").touch()
    loop = f"trap 'echo HUP >> {log}' HUP; echo start >> {log}; while sleep 0.05; do :; done"
    (tmp_path / "serve").write_text(loop)
    define(units, start := f"ExecStart=/bin/sh {tmp_path}/serve")
    await host.services.start(service := Service("app", unit="app", reload=True), PLAIN)
    await until_async(log.read_text)
    with pytest.raises(ActionError, match="not applicable"):
        await host.services.reload(service, PLAIN)
    define(units, f"{start}\nExecReload=/bin/sh -c 'echo own >> {log}'")
    await host.services.reload(service, PLAIN)
    await host.services.reload(Service("app", unit="app", reload=Reload(signal="hup")), PLAIN)
    await until_async(lambda: log.read_text().split() == ["start", "own", "HUP"])
    assert (await host.services.state(service)).is_alive


async def test_a_corrected_unit_starts_after_a_bad_one_used_up_its_starts(host, units):
    service = Service("app", unit="app.service")
    limit = "[Unit]\nStartLimitBurst=1\nStartLimitIntervalSec=1h"
    define(units, f"Type=exec\nExecStart=/no/such/program\n{limit}")
    with pytest.raises(ActionError, match=r"app\.service"):
        await host.services.start(service, PLAIN)
    assert not (await host.services.state(service)).is_alive
    define(units, f"Type=exec\nExecStart=/bin/sleep 600\n{limit}")
    await host.services.start(service, PLAIN)
    assert (await host.services.state(service)).is_alive


@pytest.mark.parametrize("name", ["missing", "--version", "a b; c", "app*"])
async def test_a_name_is_never_an_option_or_a_pattern(host, units, name):
    with pytest.raises(ActionError, match=r"not found|not the name of one unit"):
        await host.services.start(Service("app", unit=name), PLAIN)


async def test_the_tail_of_a_unit_comes_from_the_system_journal(host, stand_in):
    program = stand_in("journalctl", 'echo "asked for $*"')
    assert shutil.which("journalctl") == str(program)
    assert await host.services.tail(Service("app", unit="my app"), 11) == b"unit=my app"


async def in_phase(host, service, phase):
    async def look():
        state = await host.services.state(service)
        return state.phase == phase and state

    return await until_async(look)


async def test_a_unit_that_is_activating_is_alive_and_one_that_failed_says_how(host, units, tmp_path):
    service, go = Service("app", unit="app"), tmp_path / "go"
    define(
        units,
        f"ExecStartPre=/bin/sh -c 'until [ -e {go} ]; do sleep 0.02; done'\nExecStart=/bin/sh -c 'exit 3'",
    )
    for words in (["daemon-reload"], ["start", "--no-block", "app"]):
        subprocess.run(["systemctl", *words], check=True)
    assert (await host.services.state(service)).is_alive
    go.touch()
    assert (
        await in_phase(host, service, "exited")
    ).words == "exited with code 3 (systemd's result: exit-code)"


async def test_a_unit_that_systemd_keeps_restarting_is_not_taken_for_sound(host, units):
    service = Service("app", unit="app")
    define(units, "ExecStart=/bin/sh -c 'sleep 0.1; exit 1'\nRestart=always\nRestartSec=0")
    await host.services.start(service, PLAIN)

    async def restarts():
        return (await host.services.state(service)).restarts

    assert await until_async(restarts) >= 1


async def test_a_kill_by_systemd_is_told(host, units, tmp_path):
    service, up = Service("app", unit="app"), tmp_path / "up"
    define(units, f"ExecStart=/bin/sh -c 'trap \"\" TERM; touch {up}; exec sleep 600'\nTimeoutStopSec=200ms")
    await host.services.start(service, PLAIN)
    await until_async(up.exists)
    assert "was killed by systemd" in await host.services.stop(service)
