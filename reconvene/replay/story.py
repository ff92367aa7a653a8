"""Tells how a run came to break, in the names of the user's own stack."""

from collections.abc import Sequence

from reconvene.domain import events as e
from reconvene.replay.invariants.chronicle import LOOKING, Chronicle

LINES_AROUND = (2, 4)
"""How many lines are told before and after each fault or command."""
LAST_LINES = 6
FAULT = "! "
"""Begins a line about something that the replay did to the fleet."""

_BEGINS = {
    "undo": "is being undone",
    "release": "lets go",
    "retake": "takes over again",
    "stop": "is stopped",
}
_STEERS = {
    e.StackPaused: "paused",
    e.StackResumed: "resumed",
    e.StackCancelled: "cancelled",
    e.StackRetried: "retried",
}


def story_of(diary: Sequence[tuple[float, str | e.Event]], past: Chronicle) -> tuple[str, ...]:
    lines = [(time, text, what) for time, what in diary if (text := _in_words(what, past))]
    told = set(range(len(lines) - LAST_LINES, len(lines)))
    for number, (_, text, what) in enumerate(lines):
        if text.startswith(FAULT) or isinstance(what, (e.RevisionApplied, *_STEERS)):
            told.update(range(number - LINES_AROUND[0], number + LINES_AROUND[1] + 1))
    story: list[str] = []
    for number, (time, text, _) in enumerate(lines):
        if number in told or {number - 1, number + 1} <= told:
            story.append(f"{time - lines[0][0]:6.2f}s {text}")
        elif story[-1:] != [gap := f"{'...':>7}"]:
            story.append(gap)
    return tuple(story)


def _in_words(event: str | e.Event, past: Chronicle) -> str:
    def step(stack: str, name: str) -> str:
        return f"step {stack}/{name}" if len(past.revisions) > 1 else f"step {name}"

    match event:
        case str():
            return event
        case e.RevisionApplied(deleted=True):
            return f"stack {event.stack} is deleted"
        case e.RevisionApplied(restores=None):
            return f"revision {event.revision} of {event.stack} is applied"
        case e.RevisionApplied():
            return f"stack {event.stack} goes back to revision {event.restores}"
        case e.RevisionConverged():
            return f"stack {event.stack} has converged"
        case e.StackPaused() | e.StackResumed() | e.StackCancelled() | e.StackRetried():
            return f"stack {event.stack} is {_STEERS[type(event)]}"
        case e.AttemptIssued(around=e.Bracketing() as about):
            return (
                f"{event.node} runs `{event.purpose}` of {step(event.stack, about.step)} for {about.subject}"
            )
        case e.AttemptIssued() if event.purpose not in LOOKING:
            return f"{step(event.stack, event.step)} {_BEGINS.get(event.purpose, 'starts')} on {event.node}"
        case e.AttemptClosed() if (
            (issued := past.issued.get(event.attempt))
            and issued.purpose not in LOOKING
            and not (issued.around and event.result.outcome == "succeeded")
        ):
            ending = "is done" if event.result.outcome == "succeeded" else f"ends as {event.result.outcome}"
            return f"{step(event.stack, event.step)} {ending} on {event.node}: {event.result.error}".removesuffix(
                ": "
            )
        case e.TaskResolved():
            word = "done" if event.done else "to be run again"
            return f"the operator says that {step(event.stack, event.step)} on {event.node} is {word}"
        case e.DriftDetected():
            return f"{step(event.stack, event.step)} has drifted on {event.node}: {event.detail}"
        case e.NodeOffline() | e.NodeLocked() | e.NodeUnlocked() | e.NodeLeaving() | e.NodeRemoved():
            return f"{event.node} is {event.kind.removeprefix('node_')}"
    return ""
