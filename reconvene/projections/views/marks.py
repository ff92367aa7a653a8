"""Which events the timeline points at, and in what words."""

from reconvene.domain import events as e
from reconvene.projections.state import State

_COMMANDS = {
    "stack_paused": "Paused",
    "stack_resumed": "Resumed",
    "stack_cancelled": "Cancelled",
    "stack_retried": "Retried",
    "outage_allowed": "Outage allowed",
    "windows_ignored": "Windows ignored",
    "step_approved": "Step {0.step} approved",
    "rerun_requested": "Rerun of {0.step} on {0.node}{more} requested",
    "task_resolved": "Step {0.step} on {0.node} resolved",
    "task_forgotten": "Step {0.step} on {0.node} resolved",
    "around_resolved": "The `around` of {0.step} on {0.node} resolved",
    "signal_received": "Step {0.step} on {0.node} signalled",
    "node_added": "Node {0.node}{more} added",
    "node_updated": "Node {0.node}{more} changed",
    "node_locked": "Node {0.node}{more} locked",
    "node_unlocked": "Node {0.node}{more} unlocked",
    "node_leaving": "Node {0.node}{more} told to leave",
    "node_removed": "Node {0.node}{more} removed",
    "node_accepted": "Node {0.node}{more} accepted",
    "token_rotated": "Token of {0.node}{more} rotated",
    "secret_set": "Secret {0.name} set",
    "exec_requested": "Ad-hoc command run",
    "exec_cancelled": "Ad-hoc command cancelled",
    "broker_chosen": "Broker chosen",
    "invitation_issued": "Invitation issued",
    "invitation_revoked": "Invitation{more} revoked",
    "user_added": "User {0.user} added",
    "user_removed": "User {0.user}{more} removed",
}
"""What a kind of event is called when an operator's command appends it."""


def mark_kind(event: e.Event, state: State) -> str:
    is_restart = isinstance(event, e.ControllerStarted) and len(state.terms) > 1
    return "controller_restarted" if is_restart else event.kind


def headline(event: e.Event, state: State, others: int = 0) -> str | None:
    """`None` for an event with no mark. `others` counts more of its kind that the same command appended."""
    match event:
        case e.RevisionApplied(deleted=True):
            return f"Deleted by {event.actor}"
        case e.RevisionApplied(restores=int()):
            return f"Revision {event.revision}: rollback to revision {event.restores} by {event.actor}"
        case e.RevisionApplied():
            limited = "" if event.limit is None else f", limited to {len(event.limit):,} node(s)"
            return f"Revision {event.revision} applied by {event.actor}{limited}"
        case e.RevisionConverged():
            return f"Revision {event.revision} converged"
        case e.ControllerStarted():
            return mark_kind(event, state).replace("_", " ").capitalize()
        case e.LogRestored():
            return "Log restored from a backup"
        case e.SignalReceived(actor=e.CONTROLLER):
            return f"Step {event.step} signalled from {event.node}"
    if event.actor == e.CONTROLLER or event.kind not in _COMMANDS:
        return None
    more = f" and {others:,} more" if others else ""
    return f"{_COMMANDS[event.kind].format(event, more=more)} by {event.actor}"
