"""The event log, in SQLite or PostgreSQL."""

from reconvene.adapters.store.opening import copy_log, open_store

__all__ = ["copy_log", "open_store"]
