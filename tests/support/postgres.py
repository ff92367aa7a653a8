"""A real PostgreSQL server on loopback."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from tests.support import programs, waiting


class Postgres:
    """Keeps its port and data across restarts. As a context manager, it is started, and at the end deleted.

    `settings` are server parameters. The user `postgres` is trusted; any other needs its password.
    With `primary`, a running server, this one is its streaming standby, and is known there as `standby`.
    """

    def __init__(self, folder, primary=None, **settings):
        initdb = Path(programs.require("initdb")).resolve()
        self._program = initdb.with_name("postgres")
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port = programs.free_port()
        self.url = self._url("postgres")
        self.log = self.folder / "postgres.log"
        self.process = None
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "shared_buffers": "16MB",
            "dynamic_shared_memory_type": "mmap",
            "fsync": "off",
            **settings,
        }
        # The server refuses to run as root, and no other user can reach into root's test folders.
        as_root = os.geteuid() == 0
        self._data = Path(tempfile.mkdtemp(prefix="postgres-", dir=None if as_root else self.folder))
        self._account = {"cwd": self._data}
        if as_root:
            nobody = pwd.getpwnam("nobody")
            os.chown(self._data, nobody.pw_uid, nobody.pw_gid)
            self._account |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        if primary:
            copy = [
                initdb.with_name("pg_basebackup"),
                "--checkpoint=fast",
                "--no-sync",
                "--write-recovery-conf",
            ]
            source = f"--dbname={primary.url}?application_name=standby"
            subprocess.run([*copy, source, "--pgdata", self._data], check=True, **self._account)
            return
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run([initdb, *options, self._data], check=True, stdout=subprocess.DEVNULL, **self._account)
        (self._data / "pg_hba.conf").write_text(
            "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
            "host replication postgres 127.0.0.1/32 trust\n"
        )

    def start(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [self._program, "-D", self._data, *settings],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._account,
            )
        waiting.until(self._is_ready)
        return self

    def stop(self):
        """Stop as in a crash: connections are cut, and the next start recovers from the WAL."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def kill(self):
        """SIGKILL every process of the server at once, so that none has a last word."""
        server = psutil.Process(self.process.pid)
        server.suspend()
        everyone = [*server.children(), server]
        for blow in (signal.SIGSTOP, signal.SIGKILL):
            for process in everyone:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(blow)
        self.process.wait()

    def configure(self, name, value):
        """Change a setting of the running server."""
        self.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        self.execute("SELECT pg_reload_conf()")
        waiting.until(lambda: self.execute(f"SHOW {name}") == [(value,)])

    def replicate_synchronously(self):
        self.configure("synchronous_standby_names", "standby")
        waiting.until(lambda: self.execute("SELECT sync_state FROM pg_stat_replication") == [("sync",)])

    def catch_up(self, primary):
        [(end,)] = primary.execute("SELECT pg_current_wal_flush_lsn()")
        waiting.until(lambda: self.execute("SELECT pg_last_wal_replay_lsn() >= %s", (end,)) == [(True,)])

    def fall_behind(self, primary):
        """Take all that `primary` has now, and nothing more."""
        self.catch_up(primary)
        self.configure("primary_conninfo", "")
        waiting.until(lambda: not primary.execute("SELECT FROM pg_stat_replication"))

    def promote(self):
        assert self.execute("SELECT pg_promote()") == [(True,)]

    def restart(self):
        self.stop()
        self.start()

    def new_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def execute(self, statement, parameters=None, *, url=None):
        """Run one statement as the superuser, and return its rows."""
        with psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters)
            return cursor.fetchall() if cursor.description else []

    def close(self):
        self.stop()
        shutil.rmtree(self._data)

    def _url(self, database):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"postgres did not start:\n{self.log.read_text()}")
        try:
            return self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()


def either(*servers):
    """A URL that names each server as a host."""
    return f"postgresql://postgres@{','.join(f'127.0.0.1:{each.port}' for each in servers)}/postgres"
