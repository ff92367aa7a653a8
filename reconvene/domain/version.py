"""The release, as agents report it and packages carry it."""

VERSION = "0.2.0"
