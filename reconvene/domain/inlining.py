"""0.1.0 had a source's base64 in place of its blob. Fingerprints and its agents keep to that form."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import replace

from reconvene.domain.events import RevisionApplied
from reconvene.domain.spec import File, Stack
from reconvene.domain.values import PREFIX, digest, terse

T = TypeVar("T")


def base64_reference(action: object) -> str | None:
    return PREFIX + action.base64_sha256 if isinstance(action, File) and action.base64_sha256 else None


def inlined(action: T, text: str | None = None) -> T:
    """A file with `text`, or else the reference to it, as its `base64`. Other actions stay as they are."""
    if isinstance(action, File) and (ref := base64_reference(action)):
        return replace(action, blob=None, base64_sha256=None, base64=text or ref)
    return action


def with_texts(stack: Stack, texts: Mapping[str, str]) -> Stack:
    """The stack with `base64` in each file whose reference is among `texts`."""

    def known(action: T) -> T:
        text = texts.get(base64_reference(action) or "")
        return inlined(action, text) if text else action

    steps = {name: replace(step, do=tuple(map(known, step.do))) for name, step in stack.steps.items()}
    return replace(stack, steps=steps)


def content_of(revision: RevisionApplied) -> str:
    """A digest of what a packed revision asks for, whichever form its sources have."""
    steps = {name: replace(step, do=tuple(map(inlined, step.do))) for name, step in revision.steps.items()}
    settings = terse((revision.groups, revision.rollout, revision.on_failure))
    return digest((terse(steps), revision.vars, settings, revision.nodes, revision.limit, revision.deleted))
