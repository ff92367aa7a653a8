"""Small file systems of a test's own. Mounting needs root; without it the test is skipped."""

import errno
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support import programs, waiting


@contextmanager
def mounted(source, folder, *options):
    folder.mkdir(parents=True, exist_ok=True)
    if os.geteuid() != 0:
        pytest.skip("only root can mount a file system")
    done = subprocess.run(
        [programs.require("mount"), *options, source, folder], capture_output=True, text=True
    )
    if done.returncode:
        pytest.skip(f"cannot mount here: {done.stderr.strip()}")
    try:
        yield folder
    finally:
        try:  # a process that was just killed may still hold a file
            waiting.until(lambda: subprocess.run(["umount", folder], capture_output=True).returncode == 0, 10)
        except AssertionError:
            subprocess.run(["umount", "--lazy", folder], check=True)


class SmallDisk:
    def __init__(self, path):
        self.path = Path(path)
        self._ballast = self.path / "ballast"

    def fill(self):
        with self._ballast.open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def make_room(self):
        self._ballast.unlink()


@contextmanager
def small_disk(folder):
    """16 MiB of memory, mounted at `folder`."""
    with mounted("small", Path(folder), "-t", "tmpfs", "-o", "size=16m") as path:
        yield SmallDisk(path)


class Disk:
    """An ext4 image, a copy of which is what a power cut would leave."""

    def __init__(self, folder, mounts, size):
        self._image, self._copy = folder / "disk.img", folder / "cut.img"
        self.path, self._mounts = folder / "disk", mounts
        self._image.touch()
        subprocess.run([programs.require("mkfs.ext4"), "-q", "-b", "4096", self._image, size], check=True)
        self._mount()

    def _mount(self):
        """Proves that what is mounted there is this image, and no disk of the machine's."""
        self._mounts.enter_context(mounted(self._image, self.path, "-o", "loop"))
        device = self.path.stat().st_dev
        backing = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop/backing_file")
        assert backing.read_text().strip() == str(self._image)

    def commit_names(self):
        """Another program's `fsync` puts every name on disk, but no file's data: the worst moment for a cut."""
        with open(self.path / "bystander", "w") as other:
            os.fsync(other.fileno())

    def cut(self):
        """The kernel may write back at any moment. Two equal readings show the disk as it was at one instant."""
        earlier = None
        while (now := self._image.read_bytes()) != earlier:
            earlier = now
        return now

    @contextmanager
    def examine(self, image):
        self._copy.write_bytes(image)
        with mounted(self._copy, self.path.with_name("cut"), "-o", "loop") as path:
            yield path
        self._copy.unlink()

    def go_back_to(self, image):
        self._mounts.close()
        self._image.unlink()
        self._image.write_bytes(image)
        self._mount()


@contextmanager
def ext4_disk(folder, size):
    """The images lie in memory, so that copying them gives a `sync` nothing to do."""
    with mounted("images", folder, "-t", "tmpfs", "-o", "size=128m"), ExitStack() as mounts:
        yield Disk(folder, mounts, size)
