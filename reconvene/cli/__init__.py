"""The `reconvene` command. Each subcommand is a thin call of the async API, imported only once it runs."""

import io
import sys
from collections.abc import Sequence


def main(args: Sequence[str] | None = None) -> None:
    """Run one command, and exit with its code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    args = sys.argv[1:] if args is None else args
    try:
        if "agent" in args:
            from reconvene.cli.lean import agent_arguments, run_agent

            if arguments := agent_arguments(args):
                run_agent(arguments)
        from reconvene.cli.app import build

        build()(args, prog_name="reconvene")
    except KeyboardInterrupt:
        sys.exit(130)
