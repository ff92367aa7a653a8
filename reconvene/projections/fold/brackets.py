"""Folds each `enter` and `leave`, so that the state knows every `leave` that is owed."""

from collections.abc import Callable

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.work import Result
from reconvene.projections.state import Bracket, State, TaskKey, Turn


def issued(state: State, event: e.AttemptIssued, about: e.Bracketing) -> None:
    key = TaskKey(event.stack, about.step, e.ONCE if about.once else about.subject)
    bracket = state.brackets.get(about.subject, {}).get(_name(event)) or Bracket(
        key, about.subject, event.step
    )
    if event.purpose == "leave":
        bracket = _over(bracket, "withdrawn")
    else:
        session, again = state.presence[event.node].session, event.node in bracket.turns
        turns = {**bracket.turns, event.node: Turn(event, about, session, again=again)}
        bracket = replace(bracket, task=key, turns=turns, since=bracket.since or event.position)
    _put(state, bracket)


def closed(state: State, key: TaskKey, event: e.AttemptIssued, result: Result) -> None:
    """Any attempt has closed: an `enter`, a `leave`, or one that may lie between them."""
    if event.around is None:
        for bracket in list(state.brackets.get(event.node, {}).values()):
            if bracket.task == key and event.purpose != "watch":
                _put(state, replace(_over(bracket, result.outcome), waived=False))
        return
    bracket = state.brackets[event.around.subject][_name(event)]
    turns, outcome = dict(bracket.turns), result.outcome
    turn = turns[event.node]
    if outcome == "failed":
        error = f"`{event.purpose}` failed on {event.node}: {result.error}"
        bracket = replace(bracket, failure=bracket.failure or replace(result, error=error))
        if event.purpose == "leave":
            turns[event.node] = replace(turn, phase="failed", tried=True)
    elif outcome == "succeeded" and event.purpose == "enter":
        turns[event.node] = replace(turn, phase="entered") if turn.phase == "entering" else turn
    elif outcome == "succeeded" or (outcome, event.purpose, turn.again) == ("withdrawn", "enter", False):
        del turns[event.node]
    bracket = replace(bracket, turns=turns)
    if event.purpose == "enter" and outcome != "succeeded" and not state.task(bracket.task).open:
        bracket = _over(bracket, "failed" if outcome == "failed" else "withdrawn")
    _put(state, bracket)


def retry(state: State, chosen: Callable[[TaskKey], bool], give_up: bool = False) -> None:
    """Forget these tasks' failures. A `leave` that has failed is owed again, unless the script is given up."""

    def again(bracket: Bracket) -> Bracket:
        turns = {
            node: replace(turn, phase="over") if turn.phase == "failed" else turn
            for node, turn in bracket.turns.items()
            if not (give_up and turn.phase == "failed")
        }
        at_enter = not any(turn.phase == "failed" for turn in bracket.turns.values())
        return replace(bracket, turns=turns, failure=None, waived=give_up and at_enter)

    for bracket in list(state.all_brackets()):
        if (bracket.failure or bracket.waived) and chosen(bracket.task):
            _put(state, again(bracket))


def renamed(state: State, stack: str, old: str, new: str) -> None:
    for bracket in list(state.all_brackets()):
        if bracket.task[:2] == (stack, old):
            _put(state, replace(bracket, task=bracket.task._replace(step=new)))


def removed(state: State, node: str) -> None:
    """A node that is gone can run no `leave`, but those that others owe for it stand."""
    for bracket in list(state.all_brackets()):
        if node == bracket.subject or node in bracket.turns:
            turns = {name: turn for name, turn in bracket.turns.items() if name != node}
            stands = node != bracket.subject or any(turn.phase == "failed" for turn in turns.values())
            _put(
                state,
                replace(bracket, turns=turns, failure=bracket.failure if stands else None, waived=False),
            )


def _name(event: e.AttemptIssued) -> str:
    return f"{event.stack}/{event.step}"


def _over(bracket: Bracket, outcome: str) -> Bracket:
    turns = {
        node: replace(turn, phase="over", outcome=outcome) if turn.is_in else turn
        for node, turn in bracket.turns.items()
    }
    return replace(bracket, turns=turns, since=0)


def _put(state: State, bracket: Bracket) -> None:
    name = f"{bracket.task.stack}/{bracket.name}"
    known = {**state.brackets.pop(bracket.subject, {}), name: bracket}
    if not (bracket.turns or bracket.failure or bracket.waived):
        del known[name]
    if known:
        state.brackets[bracket.subject] = known
    state.touch(bracket.subject, itself=True)
