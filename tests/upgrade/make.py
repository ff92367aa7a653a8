"""How the release made tests/fixtures/5950d86: `python -m tests.upgrade.make`, as root. It overwrites nothing."""

import json
import shutil
import sqlite3
import stat
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.fleet import NEW_BOOT, Fleet
from tests.support.released import Release
from tests.upgrade.shop import NODES, roll_out_half_way

FIXTURES = Path(__file__).parents[1] / "fixtures/5950d86"


def keep_fleet(released, fleet, out):
    out.mkdir()
    roll_out_half_way(released, fleet, prelude=NEW_BOOT.format("an-earlier-boot"))
    fleet.kill_everything()
    released.cli(fleet, "backup", out / "log.db")
    work = {}
    for node in NODES:
        with closing(sqlite3.connect(fleet.agent_dir(node) / "journal.db")) as journal:
            journal.execute("VACUUM")
        shutil.copy(fleet.agent_dir(node) / "journal.db", out / f"journal-{node}.db")
        files = sorted(file for file in fleet.work(node).iterdir() if file.suffix != ".pid")
        work[node] = {file.name: [stat.S_IMODE(file.stat().st_mode), file.read_text()] for file in files}
    (out / "work.json").write_text(json.dumps(work) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as folder:
        released = Release(source)
        released.python(Path(__file__).with_name("make_logs.py"), FIXTURES / "logs")
        with Fleet(folder, create=False) as fleet:
            keep_fleet(released, fleet, FIXTURES / "fleet")
