"""Commands for the scripts of a test's stack, to count their runs and to hold them back.

`mark NAME` records that this node came by. `gate NAME` marks too, then waits until the test opens the gate.
`reboot` stands in for the real one, and is `mark reboot`.
"""

import shlex
from pathlib import Path

_MARK = 'echo "$RECONVENE_NODE" >> "$folder/marks/$1"\n'
_REBOOT = 'echo "${RECONVENE_NODE:-agent}" >> "$folder/marks/reboot"\n'
_GATE = """\
until [ -e "$folder/gates/$1" ] || [ -e "$folder/gates/$1@$RECONVENE_NODE" ]; do
    [ -d "$folder" ] || exit 1
    sleep 0.1
done
"""


class Tools:
    def __init__(self, folder):
        self._folder = Path(folder)
        self.bin = self._folder / "bin"
        for name in ("bin", "marks", "gates"):
            (self._folder / name).mkdir(parents=True)
        for name, text in (("mark", _MARK), ("gate", _MARK + _GATE), ("reboot", _REBOOT)):
            (self.bin / name).write_text(f"#!/bin/sh\nfolder={shlex.quote(str(self._folder))}\n{text}")
            (self.bin / name).chmod(0o755)

    def marks(self, name):
        """The node of each run of `mark NAME` or `gate NAME`, in the order in which they came."""
        file = self._folder / "marks" / name
        return file.read_text().split() if file.exists() else []

    def open_gate(self, name, node=None):
        """For one node, or for all."""
        self._gate(name, node).touch()

    def close_gate(self, name, node=None):
        self._gate(name, node).unlink()

    def _gate(self, name, node):
        return self._folder / "gates" / (f"{name}@{node}" if node else name)
