"""Finds the gaps between the commands of a shell script, and puts a hook in each.

The script's own shell is the only parser. A place is a gap if, under `-n`, which runs nothing, the shell refuses
nonsense there (so it is not in a quote, a comment or a here-document) and accepts the hook.

A hook is a subshell that exits with the status that it found. It is never the last of an `&&` or `||` list, so
`$?`, `set -e` and the `ERR` trap behave as without it. It adds no line.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from reconvene.adapters.host.runs import interpreter

SHELLS = {"sh", "dash", "bash", "ash"}

_CANDIDATE = re.compile(r"(?P<escaped>\\.)|&&|\|\||;+|[ \t]#|\n|\Z", re.DOTALL)
_NOTHING_MORE = re.compile(r"(?:[\s;]|#[^\n]*+)*+\Z")
_SPOILED_BY_A_HOOK = re.compile(r"PIPESTATUS|\$_\b|\$\{_\b")


class Gap(NamedTuple):
    """`line` and `text` are those of the line on which the command before the gap begins."""

    offset: int
    operator: str
    """`&&`, `||`, or `;` for any other end of a command."""
    line: int
    text: str
    is_last: bool


def gaps(script: str) -> list[Gap] | None:
    """`None` if it is not a shell script, or its shell cannot check it without running it."""
    shell = _shell(script)
    if shell is None or not _parses(shell, script):
        return None
    found = list(_gaps(shell, script))
    ends = [*(gap.offset for gap in found), len(script)][1:]
    kept = [
        gap
        for gap, end in zip(found, ends, strict=True)
        if not _SPOILED_BY_A_HOOK.search(script, gap.offset, end)
    ]
    return kept if _parses(shell, with_hooks(script, kept, Path("hook"))) else None


def with_hooks(script: str, found: Sequence[Gap], hook: Path) -> str:
    """Each gap reads the file `hook`, with the status in `$1` and its own index in `$2`."""
    for index, gap in reversed(list(enumerate(found))):
        script = script[: gap.offset] + _hook(gap.operator, index, hook) + script[gap.offset :]
    return script


def _hook(operator: str, index: int, hook: Path) -> str:
    call = f' {operator} (set -- "$?" {index}; . {shlex.quote(str(hook))}) 2>/dev/null '
    return call + "&& : " * (operator == ";")


def _shell(script: str) -> list[str] | None:
    """The command that starts the script's shell, without its options."""
    words = " ".join(interpreter(script)).split()
    for at, word in enumerate(words):
        if PurePath(word).name in SHELLS:
            return words[: at + 1]
        if PurePath(word).name not in ("env", "-S", "busybox"):
            break
    return None


def _parses(shell: Sequence[str], text: str) -> bool:
    try:
        done = subprocess.run([*shell, "-n"], input=text.encode(), capture_output=True, env=_quiet())
    except OSError:
        return False
    return not (done.returncode or done.stderr)


def _quiet() -> dict[str, str]:
    """A locale that is not installed would make bash warn."""
    return {"PATH": os.environ.get("PATH", os.defpath)}


def _gaps(shell: Sequence[str], script: str) -> Iterator[Gap]:
    def accepts(offset: int, text: str) -> bool:
        return _parses(shell, script[:offset] + text + script[offset:])

    for match in _CANDIDATE.finditer(script):
        at, operator = match.start(), match[0] if match[0] in ("&&", "||") else ";"
        begins = script.rfind("\n", 0, at) + 1
        if match["escaped"] or not script[begins:at].strip() or accepts(at, " ; ; "):
            continue
        if accepts(at, _hook(operator, 0, Path("hook"))):
            while begins and accepts(begins, "done "):  # the line goes on from the one above
                begins = script.rfind("\n", 0, begins - 1) + 1
            line, text = script.count("\n", 0, begins) + 1, script[begins:].partition("\n")[0].strip()
            yield Gap(at, operator, line, text, bool(_NOTHING_MORE.match(script, at)))
