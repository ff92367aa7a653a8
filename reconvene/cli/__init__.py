"""The `reconvene` command. Each subcommand is a thin call of the async API, imported only once it runs."""

from reconvene.cli.entry import main

__all__ = ["main"]
