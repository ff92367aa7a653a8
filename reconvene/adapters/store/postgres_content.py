"""The statements of the content store, on PostgreSQL. Every call blocks."""

from collections.abc import Sequence
from typing import Any

import psycopg

from reconvene.adapters.store.content import SCHEMA, Change
from reconvene.adapters.store.postgres_locks import CREATION, SPACE
from reconvene.adapters.store.postgres_session import Connection
from reconvene.adapters.store.postgres_writer import replicated


def _spelled(statement: str) -> str:
    now = "extract(epoch FROM now())::bigint"
    return statement.format(schema="reconvene.", bytes="bytea", now=now).replace("?", "%s")


def query(connection: Connection, statement: str, values: Sequence[object]) -> list[Any]:
    try:
        return connection.execute(_spelled(statement), values, binary=True).fetchall()
    except psycopg.errors.UndefinedTable:
        return []


def commit(connection: Connection, changes: Sequence[Change]) -> None:
    with replicated(connection), connection.transaction():
        change(connection, changes)


def change(connection: Connection, changes: Sequence[Change]) -> None:
    """Within a transaction."""
    if connection.execute("SELECT WHERE to_regclass('reconvene.content') IS NULL").rowcount:
        connection.execute(f"SELECT pg_advisory_xact_lock({SPACE}, {CREATION})")
        for statement in SCHEMA:
            connection.execute(_spelled(statement))
    with connection.cursor() as cursor:
        for statement, rows in changes:
            cursor.executemany(_spelled(statement), rows)
