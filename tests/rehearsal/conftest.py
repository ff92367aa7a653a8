import sys

import pytest


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """It is also on the PATH, with `sql`, which runs its argument on `shop.db` and fails on no rows of a query."""
    (sql := tmp_path / "sql").write_text(
        f"#!{sys.executable} -IS\n"
        "import sqlite3, sys\n"
        "db, text = sqlite3.connect('shop.db'), sys.argv[1]\n"
        "sys.exit(not db.execute(text).fetchall() if text.startswith('SELECT') else not db.executescript(text))\n"
    )
    sql.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
