"""Creating a PostgreSQL log and appending to it, through eventsourcing's recorder. Every call blocks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psycopg
from eventsourcing.persistence import StoredEvent
from eventsourcing.postgres import PostgresAggregateRecorder, PostgresDatastore

from reconvene.adapters.store.postgres_locks import CREATION, SPACE
from reconvene.adapters.store.postgres_session import CHANNEL, Connection
from reconvene.adapters.store.rows import FORMAT, NO_HEAD, STREAM, DamageError, Row, check_stamp
from reconvene.domain.errors import ConflictError

# The trigger keeps an append to one statement, so a frozen writer never holds a transaction open.
# Notes are unlogged, so that a large one does not stand before an append in the WAL.
_SCHEMA = f"""
    CREATE TABLE reconvene.head (format integer NOT NULL, position bigint NOT NULL);
    ALTER TABLE reconvene.head REPLICA IDENTITY FULL;
    INSERT INTO reconvene.head VALUES ({FORMAT}, 0);
    CREATE FUNCTION reconvene.move_head() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        UPDATE reconvene.head SET position = (SELECT max(originator_version) FROM added)
        WHERE position = (SELECT min(originator_version) - 1 FROM added);
        IF NOT FOUND THEN RAISE integrity_constraint_violation; END IF;
        NOTIFY {CHANNEL};
        RETURN NULL;
    END $$;
    CREATE TRIGGER move_head AFTER INSERT ON reconvene.stored_events REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION reconvene.move_head();
    CREATE UNLOGGED TABLE reconvene.notes (name bytea PRIMARY KEY, checksum bytea, data bytea);
    ALTER TABLE reconvene.notes ALTER data SET STORAGE EXTERNAL;
"""
ROWS = f"""
    SELECT originator_version, topic, state FROM reconvene.stored_events
    WHERE originator_id = '{STREAM}' AND originator_version > %s AND originator_version <= %s
"""
_WARNING = "01000"
_LAST_ROW = f"""
    SELECT head.tableoid, originator_version, topic, state FROM reconvene.head
    LEFT JOIN reconvene.stored_events ON originator_id = '{STREAM}' AND originator_version = %s
"""
# Only a commit that writes to the WAL waits for a standby, which then has all earlier commits too.
_SECURE = (
    "UPDATE reconvene.head SET position = position WHERE current_setting('synchronous_standby_names') <> ''"
)


class _Datastore(PostgresDatastore):
    """Lends the recorder one connection. Its own pool drops a URL's options and hides why it fails."""

    def __init__(self, connection: Connection) -> None:
        super().__init__("", "", "", "", "", schema="reconvene", originator_id_type="text")
        self.connection = connection

    @contextmanager
    def get_connection(self) -> Iterator[Connection]:
        yield self.connection


def exists(connection: Connection) -> bool:
    found = connection.execute("SELECT FROM pg_tables WHERE schemaname = 'reconvene' AND tablename = 'head'")
    return found.rowcount > 0


def create(connection: Connection) -> None:
    with connection.transaction():
        connection.execute(f"SELECT pg_advisory_xact_lock({SPACE}, {CREATION})")
        if exists(connection):
            return
        # IF NOT EXISTS would need the right to create schemas even where one has been made for us.
        if not connection.execute("SELECT FROM pg_namespace WHERE nspname = 'reconvene'").rowcount:
            connection.execute("CREATE SCHEMA reconvene")
        PostgresAggregateRecorder(_Datastore(connection)).create_table()
        connection.execute(_SCHEMA)


def secure(connection: Connection) -> None:
    """Return once the synchronous standbys, if any, have all that is committed here."""
    with replicated(connection):
        connection.execute(_SECURE)


@contextmanager
def replicated(connection: Connection) -> Iterator[None]:
    """A commit whose wait for a standby is cancelled succeeds, with only a warning. This waits again."""
    warned = False

    def hear(notice: psycopg.errors.Diagnostic) -> None:
        nonlocal warned
        warned |= notice.sqlstate == _WARNING

    connection.add_notice_handler(hear)
    try:
        yield
        if warned:
            warned = False
            connection.execute(_SECURE)
        if warned:
            raise psycopg.OperationalError("the wait for its synchronous standby was cancelled")
    finally:
        connection.remove_notice_handler(hear)


class Writer:
    def __init__(self, name: str) -> None:
        self._name = name
        self._recorder: PostgresAggregateRecorder
        self._made_for: tuple[Connection, int] | None = None

    def insert(self, connection: Connection, rows: Sequence[Row], stamp: float | None = None) -> None:
        """No other history can come between the check and the commit.

        A failover ends the connection, and a restore drops the type in which the recorder sends its rows.
        """
        after, last = rows[0][0] - 1, rows[-1][0]
        while True:
            found = connection.execute(_LAST_ROW, (after,), binary=True).fetchone()
            if found is None:
                raise DamageError(NO_HEAD)
            if self._made_for == (connection, found[0]):
                break
            self._recorder = PostgresAggregateRecorder(_Datastore(connection))
            self._made_for = connection, found[0]
        check_stamp(self._name, [found[1:]] if found[1] else [], after, stamp)
        try:
            with replicated(connection):
                self._recorder.insert_events([StoredEvent(STREAM, *row) for row in rows])
        except psycopg.IntegrityError:
            # When the answer to a commit is lost with its connection, the repeat collides with its own rows.
            if sorted(connection.execute(ROWS, (after, last), binary=True)) != list(rows):
                raise ConflictError(f"the log does not end at position {after}") from None
            secure(connection)
