"""The subcommands. Docstrings here are the text of `--help`."""
