"""Every reason for which a task can be anything but done, and the command that would clear it.

A reason's stance says what it means for its stack:

    passing   it clears by itself, so the stack is converging
    outside   it needs something from outside, so the stack is blocked
    behind    it follows another task, whose own reason decides
    excused   it holds up nobody
    failed    it is a failure
"""

from typing import Literal

from reconvene.domain.spec import Value

Stance = Literal["passing", "outside", "behind", "excused", "failed"]
TaskRef = tuple[str, str, str | None]
"""A stack, a step, and a slot of it if only that one matters."""

_RESOLVE = "reconvene resolve {stack} {step} {node} --done|--again"
_RETRY = "reconvene retry {stack}"
_APPLY = "reconvene apply FILE"
_LIFT = f"{_APPLY}, without --limit"
_FORCE = "start its agent, or: reconvene node lock {node}, or: reconvene node remove {node} --force"

KINDS: dict[str, tuple[Stance, str, str]] = {
    # The stack and the order of its steps
    "next": ("passing", "nothing is in its way; the controller starts it next", ""),
    "paused": ("outside", "the stack is paused", "reconvene resume {stack}"),
    "cancelled": ("outside", "the stack is cancelled", "reconvene resume {stack}"),
    "after": ("behind", "waits for step {other}", ""),
    "after_failure": ("excused", "an earlier step failed on this node", _RETRY),
    "undo_order": ("behind", "waits for step {other} to be undone", ""),
    "unrenderable": ("outside", "cannot be rendered: {error}", _APPLY),
    "output": ("outside", "needs output {name} of step {other}, which does not exist", _APPLY),
    "secret": ("outside", "needs secret {name}, which is not set", "reconvene secret set {name}"),
    "unsettled": ("passing", "waits for group {group} to stop changing", ""),
    "unconfirmed": (
        "outside",
        "the log was restored, and {who} has not confirmed what it has done since",
        "start its agent, or: reconvene node accept {who}",
    ),
    # The node
    "locked": ("excused", "the node is locked", "reconvene node unlock {node}"),
    "limited": ("excused", "it is outside the limit that the stack was applied with", _LIFT),
    "tied_outside": ("outside", "it has to leave {who}, which is outside the limit", _LIFT),
    "wanted_outside": (
        "outside",
        "service {name} must first be up on {who}, which is outside the limit",
        _LIFT,
    ),
    "wanted_away": (
        "outside",
        "keeps the last copy of service {name} until it starts on {who}, where {why}",
        "start the agent of {who}, or: reconvene node lock {who}",
    ),
    "wanted_first": (
        "behind",
        "keeps the last copy of service {name} until it starts on {who}",
        "let it start there, or: reconvene node lock {who}",
    ),
    "unheard": (
        "passing",
        "the node's agent has not been heard from yet",
        "start the controller and its agent",
    ),
    "offline": ("outside", "the node is offline", _FORCE),
    "deferred": ("excused", "the node is offline, and catches up when it returns", "start its agent"),
    "departed": ("excused", "the node is leaving, but is offline", "reconvene node remove {node} --force"),
    "conflict": ("outside", "two agents answer to the node's name", "stop one of the two agents"),
    "ahead": (
        "outside",
        "the node is ahead of this log, which was restored or replaced",
        "apply your newest stack files, then: reconvene node accept {node}",
    ),
    "trouble": ("outside", "the node's agent cannot work: {trouble}", "mend that on the node"),
    "upgrade": (
        "outside",
        "upgrade the agent of {who}, which lacks {features}",
        "upgrade the agent of {who}",
    ),
    "facts": ("passing", "waits for the facts of {who}, which come with its first report", "start its agent"),
    "node_full": ("passing", "the node already has {limit} open attempts", ""),
    "no_node": ("outside", "no node of the group is unlocked and online", "start an agent, or unlock a node"),
    "tied": (
        "outside",
        "its service is on {who}, which is locked or offline",
        "unlock it or start its agent, or: reconvene node remove {who} --force",
    ),
    # The rollout
    "batch": ("behind", "waits for a place in the batch of {size}", ""),
    "zone": ("behind", "waits until {by}={value} is finished", ""),
    "canary": ("behind", "waits for the canary", ""),
    "soaking": ("passing", "the canary must stay healthy for {seconds:g}s", ""),
    "approval": ("outside", "waits for approval", "reconvene approve {stack} {step}"),
    "window": ("outside", "waits for its window, which opens at {opens}", f"wait, or: {_APPLY} --now"),
    "no_timezone": ("outside", "its window has no time zone: {error}", f"{_APPLY} [--now]"),
    "halted": ("behind", "the step is halted: {count} failed or silent, {tolerate} tolerated", ""),
    "disrupted": ("behind", "group {group} allows {limit} in flight at once", ""),
    "mid_visit": (
        "outside",
        "service {name} is stopped on {who} until this is done, but `max_disrupted` of group {group} "
        "lets nothing else be taken down",
        "reconvene node lock {who}, and once this is done: reconvene node unlock {who}",
    ),
    "mid_batch": (
        "outside",
        "service {name} is stopped on {who} until this is done, but the rollout of step {other} "
        "lets nothing else be taken down",
        "reconvene node lock {who}, and once this is done: reconvene node unlock {who}",
    ),
    "mid_replacement": (
        "outside",
        "{who} cannot remake what it has undone until this is done, but `max_disrupted` of group {group} "
        "lets nothing else be taken down",
        "reconvene node lock {who}, and once this is done: reconvene node unlock {who}",
    ),
    "unavailable": (
        "behind",
        "service {name} is not up on {who}, and may be down on {limit} node(s) at once",
        "mend it there, or: reconvene node lock {who}",
    ),
    "too_few": (
        "behind",
        "group {group} must keep {least} node(s) serving, and a stop would leave {left}",
        "bring back a node of the group, or lower its `min_available`",
    ),
    "outage": (
        "outside",
        "its service would be down on too many nodes: {because}",
        f"{_APPLY} --allow-outage",
    ),
    # An attempt
    "silent": ("outside", "the node went silent in mid-attempt", _FORCE),
    "noted": ("outside", "{note}", ""),
    "signal": ("outside", "waiting for a signal", "reconvene signal {attempt}"),
    "stopping": ("passing", "asked to stop; the node has not confirmed it yet", ""),
    "finishing": ("passing", "left to finish, if it has started", "reconvene cancel {stack} --force"),
    "resting": ("passing", "failed, and is tried again shortly: {error}", ""),
    "failed": ("failed", "{error}", _RETRY),
    "undo_failed": (
        "failed",
        "its undo failed: {error}",
        f"{_RETRY}, or: {_RESOLVE.removesuffix('|--again')}",
    ),
    "interrupted": ("outside", "it was cut short and is not repeatable, so what it did is unknown", _RESOLVE),
    "damaged": ("outside", "the node's journal was damaged, and the step is not repeatable", _RESOLVE),
    "drift": ("outside", "not repaired, as it keeps drifting or is not repeatable ({detail})", _RESOLVE),
    "rollback": ("outside", "a rollback would run it again, and it is not repeatable", _RESOLVE),
    "adopted": (
        "outside",
        "the node may have run a newer version than the restored log wants, and it is not repeatable",
        f"{_APPLY}, or: {_RESOLVE}",
    ),
    "down": ("excused", "service {name} is down: {why}", "reconvene logs {stack} {step} {node} --service"),
    # Around an attempt
    "entering": ("behind", "waits for `enter` on {who}", ""),
    "leave_owed": ("behind", "waits for the `leave` of step {other} on {who}", ""),
    "executor": (
        "outside",
        "`around` runs on {who}, but {why}",
        "start its agent, or: reconvene node lock {who}",
    ),
    "settling": ("passing", "waits to hear whether the services of {who} are up", ""),
    "around_failed": ("failed", "{error}", f"{_RETRY}, or: {_RESOLVE.removesuffix('|--again')}"),
    # Ownership
    "contested": ("outside", "{resource} is also owned by {other}", _APPLY),
    "in_use": ("behind", "{resource} is in use by {other}", ""),
    "heir": ("behind", "keeps {resource} until step {other} takes it over", ""),
    "releasing": ("behind", "waits for {other} to let go of {resource}", ""),
    "lent": ("behind", "has let go for {other}, and takes over again afterwards", ""),
    "owner_stuck": ("outside", "{other} cannot let go of {resource}: {why}", f"{_APPLY}, or: {_RETRY}"),
    # Quorum groups
    "admission": ("behind", "waits to be admitted to the cluster of group {group}", ""),
    "leaving": ("behind", "waits to leave the cluster of group {group}", ""),
    "cluster": ("behind", "waits for the membership of group {group} to settle", ""),
    "cluster_busy": ("behind", "group {group} takes one change or restart at a time", ""),
    "observing": ("passing", "looking at the cluster of group {group}", ""),
    "newcomer": ("outside", "{who} cannot join until its agent is online", "start its agent"),
    "learner": ("behind", "{who} is being made ready", ""),
    "catching_up": ("outside", "learner {who} is deployed, but does not answer", "mend its service"),
    "quorum_risk": (
        "outside",
        "{action} is not safe: {healthy} of {voters} voters are healthy, and {needed} must stay so{error}",
        "bring back the unhealthy member, or remove its node",
    ),
    "quorum_lost": (
        "outside",
        "quorum is lost: {healthy} of {voters} voters are healthy, and {needed} are needed",
        "bring back enough members",
    ),
    "cluster_unseen": (
        "outside",
        "the driver can see {seen} of {voters} voters: {error}",
        "bring back the members if they are down; else mend them, or the group's `client_url` or `tls`",
    ),
    "last_member": (
        "outside",
        "{who} is the cluster's last voter",
        "add a node, or: reconvene delete {stack}",
    ),
    "leftover": (
        "outside",
        "the cluster of group {group} cannot be founded, since {who} has run its member step before",
        "set `adopt: true` to keep what is there, or: reconvene delete {stack} --wait, and apply again",
    ),
    "stranded": (
        "outside",
        "the cluster needs {who} for a majority, but it never came up at {url}, which the file no longer gives it",
        "put that address back until the cluster is up. Or, if the cluster holds nothing: "
        "reconvene delete {stack} --wait, and apply again",
    ),
    "mismatch": ("outside", "the cluster lists no member at {url}, but has others that are unknown", _APPLY),
}


class Reason(Value, frozen=True):
    """`remedy` still holds `{stack}`, `{step}`, `{node}` and `{attempt}`, so one reason serves many tasks."""

    kind: str
    stance: Stance
    text: str
    remedy: str = ""
    on: TaskRef | None = None


class _KeepMissing(dict[str, object]):
    def __missing__(self, name: str) -> str:
        return f"{{{name}}}"


def reason(kind: str, on: TaskRef | None = None, stance: Stance | None = None, **facts: object) -> Reason:
    usual, text, remedy = KINDS[kind]
    return Reason(kind, stance or usual, text.format_map(facts), remedy.format_map(_KeepMissing(facts)), on)
