"""Reads stack files."""

from reconvene.adapters.stackfile.layout import schema
from reconvene.adapters.stackfile.reader import read_stack

__all__ = ["read_stack", "schema"]
