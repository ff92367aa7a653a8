"""Gets what a task's services have printed: from their node if it answers, else from the log."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress

import anyio
import msgspec

from reconvene.adapters.sources import SystemSources
from reconvene.domain import features
from reconvene.domain.errors import RejectedError, StoreError
from reconvene.domain.messages import Tailed
from reconvene.domain.values import canonical, overlap
from reconvene.projections.state import State, TaskKey
from reconvene.reconciler.notes import QUESTIONS, Question, questions_in, service_note
from reconvene.reconciler.ports import Store

ANSWER_SECONDS = 8.0
POLL_SECONDS = 0.1
QUESTIONS_KEPT = 16
MARK_CHARS = 100

Warn = Callable[[str], Awaitable[None]]
Mark = tuple[int, str]
"""The length of a service's output when it was last read, and how it ended."""


async def service_output(
    store: Store, state: State, key: TaskKey, follow: bool, marks: dict[str, Mark], warn: Warn
) -> AsyncIterator[str]:
    """Starts at `marks`, and keeps them up to date."""
    task = state.task(key)
    issued = task.open.issued if task.open else task.last
    if not (issued and issued.node in state.nodes and any(n.startswith("service:") for n in issued.holds)):
        raise RejectedError(f"step {key.step} has started no service there")
    node, presence, known_as = issued.node, state.presence[issued.node], key._replace(step=issued.step)
    why = ""
    if not await store.has_leader():
        why = "no controller is running"
    elif await store.leader_silence():
        why = "the controller does not answer"
    elif presence.link != "online":
        why = f"{node} is not online"
    elif features.OUTPUT not in presence.features:
        why = f"upgrade the agent of {node}, which cannot send a service's output"
    elif (now := await _ask(store, known_as, node)) is None:
        why = f"{node} or the controller did not answer within {ANSWER_SECONDS:g}s"
    if why or now is None:
        known = state.services.get(node, {})
        now = {name: each.output for name, each in known.items() if each.owner == key and each.output}
        if not now:
            raise RejectedError(f"the service's output is on its node, and {why}")
        await warn(f"{why}; this is what it printed before it last went down")
    shown: dict[str, str] = {}
    silent = False
    while True:
        for name, text in now.items():
            start = overlap(shown[name], text) if name in shown else _past(text, *marks.get(name, (0, "")))
            shown[name], marks[name] = text, (len(text), text[-MARK_CHARS:])
            if new := text[start:]:
                yield f"==> {name} <==\n{new.removesuffix(chr(10))}\n" if len(now) > 1 else new
        if why or not follow:
            return
        answer = await _ask(store, known_as, node)
        if answer is None and not silent:
            await warn(f"{node} or the controller does not answer; still asking")
        now, silent = answer or {}, answer is None


def _past(text: str, length: int, ending: str) -> int:
    """Where a mark is in `text`, whose beginning may have been dropped since."""
    at = text.rfind(ending, 0, length)
    return at + len(ending) if at >= 0 else overlap(ending, text)


async def _ask(store: Store, key: TaskKey, node: str) -> dict[str, str] | None:
    """Any answer that comes after the question will do, since another command may have asked the same."""
    question = Question(SystemSources().new_id(), key.stack, key.step, node)
    name = service_note(key.stack, key.step, node)
    with anyio.move_on_after(ANSWER_SECONDS):
        before = await store.get_note(name)
        while True:
            with suppress(StoreError):
                if (note := await store.get_note(name)) and note != before:
                    return msgspec.json.decode(note, type=Tailed).services
                if question not in (asked := questions_in(await store.get_note(QUESTIONS))):
                    await store.put_notes({QUESTIONS: canonical([*asked, question][-QUESTIONS_KEPT:])})
            await anyio.sleep(POLL_SECONDS)
    return None
