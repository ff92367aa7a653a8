"""A throwaway copy of this machine, in which real tools may change packages, accounts and units.

Its root is an overlay whose changes go to memory. It has its own processes, mounts and network, an empty
/run, and no way back: the real root is unmounted in there.
"""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.programs import require
from tests.support.waiting import until

NAMESPACES = ["--pid", "--fork", "--kill-child", "--mount-proc", "--net", "--cgroup", "--ipc", "--uts"]
_ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LC_ALL": "C.UTF-8"}
_ENTER = """
mount -t tmpfs changes "$0"
cd "$0"
mkdir upper work root
mount -t overlay throwaway -o lowerdir=/,upperdir=upper,workdir=work root
mount -t proc proc root/proc
for each in dev run sys tmp var/lib/dpkg var/lib/apt var/cache/apt etc/apt etc/systemd/system; do
    mkdir -p root/$each
    mount -t tmpfs -o mode=755 empty root/$each
done
chmod 1777 root/tmp
for each in null zero random urandom; do touch root/dev/$each; mount --bind /dev/$each root/dev/$each; done
ln -s /proc/self/fd root/dev/fd
for each; do mkdir -p "root$each"; mount --bind -o ro "$each" "root$each"; done
busybox ip link set lo up
cd root
mkdir -p .old trial
pivot_root . .old
umount -l /.old
echo entered
read -r _
"""
_SYSTEMD = """
mkdir -p /sys/fs/cgroup /run/systemd/system /run/manager /run/config/systemd
mount -t cgroup2 own /sys/fs/cgroup
ln -s /run/manager/systemd/private /run/systemd/private
ln -s /etc/systemd/system /run/config/systemd/user
printf '[Unit]\\nDefaultDependencies=no\\n' | tee /run/systemd/system/basic.target >/run/systemd/system/default.target
XDG_RUNTIME_DIR=/run/manager XDG_CONFIG_HOME=/run/config SYSTEMD_GENERATOR_PATH=/run/none \\
    SYSTEMD_UNIT_PATH=/run/config/systemd/user:/run/systemd/system \\
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/run/none /lib/systemd/systemd --user >/run/manager/log 2>&1 &
"""


@contextmanager
def own_cgroup():
    """An empty cgroup of the test's own, below the one that it runs in."""
    mounts = [each.mountpoint for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2"]
    ours = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    try:
        (path := Path(mounts[0], ours, f"reconvene-test-{os.getpid()}")).mkdir()
    except (IndexError, OSError):
        pytest.skip("systemd needs a cgroup of its own, and none can be made")

    def removed():
        with suppress(OSError):
            for folder, _, _ in os.walk(path, topdown=False):
                os.rmdir(folder)
        return not path.exists()

    try:
        yield path
    finally:
        until(removed)


class ThrowawayRoot:
    """A context manager. The databases of apt and dpkg start empty, and commands start in /trial."""

    def __init__(self, folder):
        self._folder = Path(folder)

    def __enter__(self):
        if os.geteuid() != 0:
            pytest.skip("only root can make a throwaway root")
        require("busybox")
        visible = [Path(__file__).parents[2], *{sys.base_prefix, sys.prefix} - {"/usr", "/usr/local"}]
        unshare = [require("unshare"), *NAMESPACES, "--propagation=private"]
        with ExitStack() as stack:
            self._join = [
                "sh",
                "-ec",
                'echo 0 > "$0/cgroup.procs"; exec "$@"',
                stack.enter_context(own_cgroup()),
            ]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            command = [*self._join, *unshare, "sh", "-ec", _ENTER, self._folder, *visible]
            outer = stack.enter_context(subprocess.Popen(command, env=_ENV, text=True, **pipes))
            stack.callback(outer.kill)
            if (said := outer.stdout.readline()) != "entered\n":
                pytest.skip(f"a throwaway root cannot be made: {said}")
            [self._init] = psutil.Process(outer.pid).children()
            self._prove_isolation()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _prove_isolation(self):
        for kind in ("mnt", "pid", "net"):
            assert self.sh(f"readlink /proc/self/ns/{kind}").strip() != os.readlink(f"/proc/self/ns/{kind}")
        mounts = [line.split() for line in self.sh("cat /proc/mounts").splitlines()]
        assert ["throwaway", "/", "overlay"] in [each[:3] for each in mounts]
        for source, place, kind, options, *_ in mounts:
            is_ours = source in ("throwaway", "empty") or kind == "proc" or place.startswith("/dev/")
            assert is_ours or options.startswith("ro,"), place
        self.sh(f"touch /etc/{(probe := os.urandom(8).hex())}; rm -f /etc/subuid /etc/subgid")
        assert not Path("/etc", probe).exists()

    def run(self, *command, env=None, input=""):
        enter = [
            "nsenter",
            f"--target={self._init.pid}",
            "--mount",
            "--pid",
            "--net",
            "--ipc",
            "--uts",
            "--cgroup",
        ]
        return subprocess.run(
            [*self._join, *enter, "env", "--chdir=/trial", *map(str, command)],
            env=_ENV | (env or {}),
            input=input,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def sh(self, script, *arguments, **options):
        """Run a script that must succeed, and return its output."""
        done = self.run("sh", "-ec", script, "sh", *arguments, **options)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def write(self, path, text):
        self.sh('mkdir -p "$(dirname "$1")"; cat >"$1"', path, input=text)

    def start_systemd(self):
        """A user manager, which answers for the system's and reads its units from /etc/systemd/system."""
        require("systemctl")
        self.sh(_SYSTEMD)
        until(lambda: self.run("systemctl", "is-active", "default.target").returncode == 0)
