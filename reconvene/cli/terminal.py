"""All printing and asking. Text is never markup, is never wrapped, and cannot steer the terminal."""

from __future__ import annotations

import re
import signal
import sys
from collections.abc import Callable, Iterable
from json import dumps
from typing import TYPE_CHECKING, NamedTuple

import typer

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text


class Styled(NamedTuple):
    text: str
    style: str


Line = str | list[str | Styled]

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """`text` with each control character, other than a newline or a tab, spelled out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def plain(line: Line) -> str:
    return harmless("".join(part if isinstance(part, str) else part.text for part in line))


def rich_text(line: Line) -> Text:
    from rich.text import Text

    parts = [Styled(line, "")] if isinstance(line, str) else line
    return Text.assemble(
        *(harmless(part) if isinstance(part, str) else (harmless(part.text), part.style) for part in parts)
    )


def is_terminal(*, err: bool = False) -> bool:
    stream = sys.stderr if err else sys.stdout
    return stream is not None and stream.isatty()


def console(*, err: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=err, markup=False, emoji=False, highlight=False)


def write(text: str, *, err: bool = False) -> None:
    print(harmless(text), end="", file=sys.stderr if err else sys.stdout, flush=True)


def say(*lines: Line, err: bool = False) -> None:
    if not is_terminal(err=err):
        write("".join(plain(line) + "\n" for line in lines), err=err)
        return
    screen = console(err=err)
    with screen:
        for line in lines:
            screen.print(rich_text(line), soft_wrap=True)


def warn(*warnings: object) -> None:
    for each in warnings:
        say([Styled("warning: ", "bold yellow"), str(each)], err=True)


def say_error(error: BaseException) -> None:
    say([Styled("error: ", "bold red"), str(error)], err=True)


def say_json(value: object, *, indent: int = 2) -> None:
    """One line, unless a person is reading."""
    import msgspec

    text = msgspec.json.encode(value).decode()
    if indent and is_terminal():
        text = msgspec.json.format(text, indent=indent)
    # JSON in ASCII means the same in every locale, and holds nothing that a terminal obeys.
    print(re.sub(r"[^\n -~]+", lambda found: dumps(found[0])[1:-1], text), flush=True)


def say_either(value: object, lines: Iterable[Line], *, json: bool) -> None:
    if json:
        say_json(value)
    else:
        say(*lines)


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def confirm(question: str) -> bool:
    def read() -> str:
        write(f"{question} [y/N] ", err=True)  # not before `ask` listens for Ctrl-C
        return input()

    return ask(read).strip().lower() in ("y", "yes")


def ask(read: Callable[[], str]) -> str:
    """Block on the keyboard. The event loop's own handler of Ctrl-C would not end the read."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return read()
    except EOFError:
        write("\n", err=True)
        return ""
    except KeyboardInterrupt:
        write("\n", err=True)
        raise typer.Exit(128 + signal.SIGINT) from None
    finally:
        signal.signal(signal.SIGINT, before)
