"""Where the command starts."""

import io
import sys
from collections.abc import Sequence


def main(args: Sequence[str] | None = None) -> None:
    """Run one command, and exit with its code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        from reconvene.cli.app import build

        build(*(sys.argv[1:] if args is None else args)[:1])(args, prog_name="reconvene")
    except KeyboardInterrupt:
        sys.exit(130)
