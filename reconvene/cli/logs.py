"""What a command says about itself, on standard error."""

import json
import logging
import time
from contextlib import suppress
from typing import Annotated, Literal

from typer import Option

from reconvene.cli.terminal import harmless, warn

Form = Literal["text", "json"]
Level = Literal["debug", "info", "warning", "error"]
LogFormat = Annotated[Form, Option("--log-format", help="The form of log lines.")]
LogLevel = Annotated[Level, Option("--log-level", case_sensitive=False, help="The least that is logged.")]


class _Formatter(logging.Formatter):
    def __init__(self, form: str) -> None:
        super().__init__()
        self._form = form

    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03}Z"
        level, message = record.levelname.lower(), super().format(record)
        if self._form == "json":
            return json.dumps({"time": when, "level": level, "logger": record.name, "message": message})
        return f"{when} {level:<7} {harmless(message)}".replace("\n", "\n    ")


def start_logging(form: str, level: str) -> logging.Logger:
    """Libraries stay at warnings, since their debug lines can hold payloads and passwords."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form))
    log = logging.getLogger("reconvene")
    log.setLevel(level.upper())
    logging.basicConfig(handlers=[handler], level=max(log.level, logging.WARNING), force=True)
    logging.captureWarnings(True)
    return log


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            warn(self.format(record))


def show_warnings() -> None:
    """For a command that a person watches: only warnings, as plain sentences."""
    logging.basicConfig(handlers=[_Warnings()], format="%(message)s", level=logging.WARNING, force=True)
