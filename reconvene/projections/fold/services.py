"""Folds which services each node has, whose they are, and whether they are up."""

from collections.abc import Callable

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.launches import launch_of
from reconvene.domain.spec import Service
from reconvene.domain.work import Result, decode_work
from reconvene.projections.state import ALL, ServiceRecord, State, TaskKey


def closed(state: State, key: TaskKey, issued: e.AttemptIssued, result: Result) -> None:
    """An attempt first stops what it is told to, or else its step's services that it does not start."""
    if result.outcome == "withdrawn" or not (issued.holds or issued.node in state.services):
        return
    work = decode_work(state.values[issued.work])
    actions = work.actions
    listed = {action.name: index for index, action in enumerate(actions) if isinstance(action, Service)}
    specs = {action.name: action for action in actions if isinstance(action, Service)}
    after = dict(state.services.get(issued.node, {}))
    for name, each in list(after.items()):
        known = (each.owner.stack, each.known_as) == (issued.stack, issued.step) and name not in listed
        if not each.stopped and (known if issued.stops is None else name in issued.stops):
            if result.outcome == "succeeded" or result.action:
                each = replace(each, stopped=True, stopped_at=issued.position, in_visit=True, output="")
                after[name] = replace(each, up=False, was_up=each.up)
                if name in issued.for_good:
                    del after[name]
            elif result.outcome == "failed" or not each.up:
                after[name] = replace(each, up=False, why=result.error or f"its stop was {result.outcome}")
            else:
                after[name] = replace(each, in_doubt=True)
    for name, index in listed.items():
        # After an interruption nobody knows how far it got.
        if index <= result.action or result.outcome in ("succeeded", "interrupted"):
            up = result.outcome == "succeeded" or index < result.action
            reloaded = name in issued.reloads
            record = _started(after.get(name), key, issued, result, up, reloaded)
            launch = launch_of(specs[name], work, issued.inputs, state.values) if up or reloaded else ""
            after[name] = replace(record, unit=specs[name].unit, launch=launch)
    _put(state, issued.node, after)


def adopted(state: State, key: TaskKey, issued: e.AttemptIssued, result: Result) -> None:
    """All that is known of an adopted attempt's actions is what it holds."""
    known, up = state.services.get(issued.node, {}), result.outcome == "succeeded"
    names = [name.removeprefix("service:") for name in issued.holds if name.startswith("service:")]
    _put(
        state,
        issued.node,
        known | {name: _started(known.get(name), key, issued, result, up) for name in names},
    )


def _started(
    before: ServiceRecord | None,
    key: TaskKey,
    issued: e.AttemptIssued,
    result: Result,
    up: bool,
    reloaded: bool = False,
) -> ServiceRecord:
    """A reload that fails may well leave the service up. Its agent will say."""
    record = ServiceRecord(key, issued.attempt, issued.step, before.since if before else issued.position, up)
    if not up and before and before.up and (reloaded or result.outcome != "failed"):
        return replace(record, up=True, in_doubt=True)
    return (
        record
        if up
        else replace(record, why=result.error or f"its start was {result.outcome}", output=result.output)
    )


def changed(state: State, event: e.ServiceChanged) -> None:
    known = state.services[event.node]
    now = replace(known[event.service], up=event.up, exits=event.exits, why=event.why, output=event.output)
    _put(state, event.node, {**known, event.service: replace(now, in_doubt=False)})


def drifted(state: State, key: TaskKey, event: e.DriftDetected) -> bool:
    """An agent that reports no health tells of exits only as drift, in these words. Returns whether it has."""
    for name, each in state.services.get(event.node, {}).items():
        if each.owner == key and not each.exits and event.detail.startswith(f"service {name} exited"):
            down = replace(each, up=False, exits=1, why=event.detail)
            _put(state, event.node, {**state.services[event.node], name: down})
            return True
    return False


def vouched(state: State, key: TaskKey, node: str) -> None:
    """The operator calls the task done. An agent that knows better says so again."""
    _change(state, key, node, lambda each: each if each.stopped else replace(each, up=True, in_doubt=False))


def doubt(state: State, key: TaskKey, why: str) -> None:
    """Nobody can vouch for the task's services any more."""
    _change(state, key, key.slot, lambda each: replace(each, up=False, why=why) if each.up else each)


def renamed(state: State, old: TaskKey, new: TaskKey, node: str) -> None:
    _change(state, old, node, lambda each: replace(each, owner=new))


def forget(state: State, key: TaskKey, node: str) -> None:
    """The task is gone. What it leaves down is remembered, in case another is to start it."""

    def left(each: ServiceRecord) -> ServiceRecord | None:
        return None if each.up else each if each.stopped else replace(each, stopped=True, in_visit=True)

    _change(state, key, node, left)


def reincarnated(state: State, node: str, damaged: bool) -> None:
    """Starting a service there is new work from now on. With the journal alone gone, those that ran still may."""
    known = state.services.get(node, {})
    gone = {} if damaged else {"up": False, "stopped": True, "was_up": False, "in_doubt": False}
    _put(state, node, {name: replace(each, in_visit=False, **gone) for name, each in known.items()})


def forget_stopped(state: State, ended: str | None = None, only: str = "") -> None:
    """Forget the stops that no restart is to follow: as no stack names the service, or its rollout has `ended`.

    What a task has let go of is kept until it takes over again, and so is a stop on a node that the rollout
    has left out, since the service is still down there.
    """
    named = {
        action.name
        for name, stack in state.stacks.items()
        for step in stack.current.steps.values()
        for action in step.do
        if isinstance(action, Service) and name != ended
    }
    unknown = any("${{" in name for name in named)

    def is_owed(name: str, node: str) -> bool:
        return any(
            isinstance(action, Service) and action.name == name
            for step in (state.stacks[ended].current.steps.values() if ended else ())
            if not step.once and step.when is None and {ALL, *state.nodes[node].groups} & {*step.groups}
            for action in step.do
        )

    def is_awaited(name: str, each: ServiceRecord, node: str) -> bool:
        elsewhere = ended not in (None, each.owner.stack)
        return bool(
            elsewhere or unknown or name in named or state.task(each.owner).borrower or is_owed(name, node)
        )

    for node, known in [(only, state.services.get(only, {}))] if only else list(state.services.items()):
        if any(each.stopped for each in known.values()):
            _put(
                state,
                node,
                {n: each for n, each in known.items() if not each.stopped or is_awaited(n, each, node)},
            )


def _change(
    state: State, key: TaskKey, node: str, change: Callable[[ServiceRecord], ServiceRecord | None]
) -> None:
    if known := state.services.get(node):
        after = ((name, change(each) if each.owner == key else each) for name, each in known.items())
        _put(state, node, {name: each for name, each in after if each})


def _put(state: State, node: str, services: dict[str, ServiceRecord]) -> None:
    if services != state.services.get(node, {}) and node in state.nodes:
        state.touch(node, itself=True)
        if services:
            state.services[node] = services
        else:
            del state.services[node]
