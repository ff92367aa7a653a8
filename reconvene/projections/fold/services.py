"""Folds which services each node has, whose they are, and whether they are up."""

from functools import lru_cache

import msgspec
from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.spec import Service
from reconvene.domain.work import Result, Work
from reconvene.projections.state import ServiceRecord, State, TaskKey

_work = msgspec.json.Decoder(Work)


def closed(state: State, key: TaskKey, issued: e.AttemptIssued, result: Result) -> None:
    """An attempt first stops the task's services that it does not list, and then starts those that it does."""
    if result.outcome == "withdrawn" or not (issued.holds or issued.node in state.services):
        return
    succeeded = result.outcome == "succeeded"
    if issued.purpose in ("undo", "release") and not (succeeded or result.action):
        return
    listed = _listed(state.values[issued.work])
    before = state.services.get(issued.node, {})
    after = {name: each for name, each in before.items() if each.owner != key or name in listed}
    for name, index in listed.items():
        if succeeded or index < result.action:
            after[name] = ServiceRecord(key, issued.attempt, up=True)
        elif index == result.action:
            why = result.error or f"its start was {result.outcome}"
            after[name] = ServiceRecord(key, issued.attempt, up=False, why=why, output=result.output)
    _put(state, issued.node, after)


def changed(state: State, event: e.ServiceChanged) -> None:
    known = state.services[event.node]
    now = replace(known[event.service], up=event.up, exits=event.exits, why=event.why, output=event.output)
    _put(state, event.node, {**known, event.service: now})


def drifted(state: State, key: TaskKey, event: e.DriftDetected) -> None:
    """An agent that reports no health tells of exits only as drift, in these words."""
    for name, each in state.services.get(event.node, {}).items():
        if each.owner == key and not each.exits and event.detail.startswith(f"service {name} exited"):
            down = replace(each, up=False, exits=1, why=event.detail)
            _put(state, event.node, {**state.services[event.node], name: down})


def vouched(state: State, key: TaskKey, node: str) -> None:
    """The operator calls the task done. An agent that knows better says so again."""
    known = state.services.get(node, {})
    mended = {name: replace(each, up=True) for name, each in known.items() if each.owner == key}
    _put(state, node, known | mended)


def forget(state: State, key: TaskKey, node: str) -> None:
    _put(
        state, node, {name: each for name, each in state.services.get(node, {}).items() if each.owner != key}
    )


def _put(state: State, node: str, services: dict[str, ServiceRecord]) -> None:
    if services and node in state.nodes:
        state.services[node] = services
    else:
        state.services.pop(node, None)


@lru_cache(maxsize=64)
def _listed(work: str) -> dict[str, int]:
    """The place of each service among the actions."""
    actions = _work.decode(work).actions
    return {action.name: index for index, action in enumerate(actions) if isinstance(action, Service)}
