"""What an agent can do, and what a piece of work needs it to.

An agent ignores keys that it does not know, so work that relies on one goes only to an agent that names it.
"""

from collections.abc import Collection, Iterable, Iterator

from reconvene.domain.spec import File, Service
from reconvene.domain.work import Job

FIRST_FEATURES = ("run", "file", "service", "wait", "reboot", "call", "release", "steer")
"""The actions of 0.1.0, which an agent that names no features is taken to have."""

HEALTH = "service.health"
OUTPUT = "service.output"
STOPS = "order.stops"
AROUND = "around"
LAPSES = "order.lapses"
EXEC = "order.exec"
FACTS = "node.facts"
SECRET_OUTPUTS = "secret_outputs"
PARTS = "message.parts"
DIFFERENCES = "keep.difference"
CONTENT = "content"
RESOURCES = "call.resources"
FEATURES = (
    *FIRST_FEATURES,
    "service.stop",
    "ready.stable",
    "service.reload",
    "file.validate",
    "tree",
    CONTENT,
    HEALTH,
    OUTPUT,
    STOPS,
    LAPSES,
    AROUND,
    EXEC,
    FACTS,
    SECRET_OUTPUTS,
    PARTS,
    DIFFERENCES,
    RESOURCES,
)
"""Those of this release's agent."""


def needs(actions: Iterable[Job]) -> Iterator[str]:
    for action in actions:
        yield str(action.__struct_config__.tag)
        if isinstance(action, File) and action.validate:
            yield "file.validate"
        if isinstance(action, File) and action.blob and not action.base64_sha256:
            yield CONTENT
        if isinstance(action, Service):
            if action.reload:
                yield "service.reload"
            if action.stop:
                yield "service.stop"
            if action.ready and action.ready.stable:
                yield "ready.stable"


def lacking(
    actions: Iterable[Job],
    features: Collection[str],
    stops: tuple[str, ...] | None = None,
    lapses: bool = False,
    seals: bool = False,
    resource: bool = False,
) -> list[str]:
    needed = dict.fromkeys(
        [*needs(actions), *([] if stops is None else [STOPS]), *[LAPSES] * lapses, *[SECRET_OUTPUTS] * seals]
    )
    needed |= dict.fromkeys([RESOURCES] * resource)
    return [name for name in needed if name not in features]
