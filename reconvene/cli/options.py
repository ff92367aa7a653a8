"""Arguments and options that several commands share, and how their text is read."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from reconvene.domain.errors import InputError
from reconvene.domain.names import check_text

Home = Annotated[
    str | None,
    Option("--home", metavar="DIR", help="The fleet's folder (default: $RECONVENE_HOME, or .reconvene)."),
]
Store = Annotated[
    str | None,
    Option("--store", metavar="URL", help="A PostgreSQL database for the log (default: $RECONVENE_STORE)."),
]

StackFile = Annotated[Path, Argument(metavar="FILE", readable=False, help="A stack file.")]
StackName = Annotated[str, Argument(metavar="STACK", help="The name of a stack.")]
StepName = Annotated[str, Argument(metavar="STEP", help="One of its steps.")]
NodeName = Annotated[str, Argument(metavar="NODE", help="The name of a node.")]
_SELECTOR = "Names, globs, groups and VAR=VALUE, with commas between; ! excludes."
Selector = Annotated[str, Argument(metavar="SELECTOR", help=_SELECTOR)]
OptionalSelector = Annotated[str | None, Argument(metavar="[SELECTOR]", help=_SELECTOR)]

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Follow = Annotated[bool, Option("--follow", "-f", help="Go on printing what comes.")]
Wait = Annotated[bool, Option("--wait", help="Show progress until a final state.")]
Timeout = Annotated[
    str | None, Option("--timeout", metavar="T", help="Wait this long at most (90s, 10m), then exit 3.")
]
Vars = Annotated[list[str] | None, Option("--var", metavar="K=V", help="Set a variable. May be repeated.")]
VarsFiles = Annotated[
    list[Path] | None,
    Option(
        "--vars-file",
        metavar="FILE",
        readable=False,
        help="Set the variables in a YAML or JSON file. May be repeated.",
    ),
]
Inventories = Annotated[
    list[Path] | None,
    Option(
        "--inventory",
        metavar="FILE",
        readable=False,
        help="Use this inventory, not the stack's own. May be repeated.",
    ),
]
Outputs = Annotated[
    list[str] | None, Option("--output", metavar="K=V", help="Give an output. May be repeated.")
]
Now = Annotated[bool, Option("--now", help="Do not wait for the stack's windows.")]
AllowOutage = Annotated[
    bool, Option("--allow-outage", help="Make an edit that takes a service down beyond its rollout limits.")
]
Limit = Annotated[
    str | None,
    Option("--limit", metavar="SELECTOR", help="Change only these nodes; the others keep what they have."),
]
Message = Annotated[str, Option("--message", "-m", metavar="TEXT", help="Say why, for `history`.")]
RequestId = Annotated[
    str | None,
    Option(
        "--request-id",
        metavar="ID",
        help="A repeat with this id changes nothing, and gives the first result.",
    ),
]
Prune = Annotated[bool, Option("--prune", help="Remove the nodes that the stack lists no longer.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask before undoing something.")]
AllowHost = Annotated[
    bool, Option("--allow-host", help="Allow reboots, systemd units and files outside the work folder.")
]


class Waiting:
    """The options of a command that sets a stack going, and may stay to see how it ends."""

    def __init__(self, wait: Wait = False, timeout: Timeout = None, json: Json = False) -> None:
        self.wait, self.timeout, self.json = wait or timeout is not None, seconds(timeout), json


def pairs(flag: str, given: Iterable[str] | None) -> dict[str, str]:
    """The last value of each name."""
    found = {}
    for text in given or ():
        check_text(text)
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise InputError(f"{flag}: expected NAME=VALUE, not {text!r}")
        found[name] = value
    return found


def variables(given: Iterable[str] | None) -> dict[str, Any]:
    from reconvene.adapters.documents.scalars import scalar

    return {name: scalar(value) for name, value in pairs("--var", given).items()}


def seconds(text: str | None, flag: str = "--timeout") -> float | None:
    from reconvene.adapters.documents.scalars import duration

    try:
        return None if text is None else duration(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None
