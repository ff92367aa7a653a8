"""Decides on invitations, and on who may join with one."""

from collections.abc import Iterator
from math import inf

from reconvene.domain import events as e
from reconvene.domain.errors import InputError, RejectedError, unknown
from reconvene.domain.invitations import check_joiner
from reconvene.domain.names import check_name
from reconvene.domain.spec import Node
from reconvene.projections.planner.survey import Cache
from reconvene.projections.state import ALL, State
from reconvene.reconciler.commands import nodes

_MOST_USES = 2**63 - 1


def choose_broker(state: State, url: str) -> list[e.Event]:
    return [] if state.broker == url else [e.BrokerChosen(url)]


def invite(
    state: State,
    id: str,
    groups: tuple[str, ...],
    uses: int | None,
    expires: float | None,
    approve: bool,
    now: float,
) -> list[e.Event]:
    if not groups:
        raise InputError("an invitation needs a group for its machines")
    for group in groups:
        check_name("group", group)
    if uses is not None and not (type(uses) is int and 0 < uses <= _MOST_USES):
        raise InputError("an invitation's uses must be a whole number, 1 or more")
    if expires is not None and not 0 < expires < inf:
        raise InputError("an invitation must last for some time")
    if not state.broker:
        raise RejectedError("this fleet has no broker to join at; `reconvene broker init` sets one up")
    expires_at = None if expires is None else now + expires
    return [e.InvitationIssued(id, tuple(sorted(set(groups) - {ALL})), uses, expires_at, bool(approve))]


def revoke(state: State, id: str) -> list[e.Event]:
    if id in state.revoked_invitations:
        return []
    if id not in state.invitations:
        raise unknown("invitation", id, state.invitations)
    return [e.InvitationRevoked(id)]


def admit(
    state: State, id: str, name: str, key: str, now: float, cache: Cache | None = None
) -> list[e.Event]:
    """The events that let the holder of `key` in as `name`. Raises `RejectedError` or `InputError` if none do.

    A machine that has been let in may have missed the reply, so it needs no event, and no use, to ask again.
    """
    check_joiner(name)
    generation = state.generations.get(name, 0)
    if earlier := state.joins.get(f"{name}/{key}"):
        if earlier.generation != generation or name not in state.nodes:
            raise RejectedError(f"node {name} has been removed, or its token replaced, since it joined")
        return []
    invitation = _usable(state, id, now)
    _check_free(state, invitation, name)
    used = e.InvitationUsed(id, name, key, generation)
    if name not in state.nodes:
        return [
            *nodes.add(state, name, Node(groups=invitation.groups, locked=invitation.approve), cache),
            used,
        ]
    return (
        [e.NodeLocked(name), used] if invitation.approve and state.nodes[name].state == "active" else [used]
    )


def _usable(state: State, id: str, now: float) -> e.InvitationIssued:
    if id in state.revoked_invitations:
        raise RejectedError(f"invitation {id} has been revoked")
    if not (invitation := state.invitations.get(id)):
        raise RejectedError(f"invitation {id} is not in the fleet's log, which may have been restored")
    if invitation.expires_at is not None and now >= invitation.expires_at:
        raise RejectedError(f"invitation {id} has expired")
    if invitation.uses and invitation.uses <= sum(each.invitation == id for each in state.joins.values()):
        raise RejectedError(f"invitation {id} is used up: it has no uses left")
    return invitation


def _check_free(state: State, invitation: e.InvitationIssued, name: str) -> None:
    known = state.nodes.get(name)
    # Only the operator frees a name: by removing its node, listing it again and making a new invitation.
    if name in state.seen_names and not (known and 0 < state.seen_names[name] < invitation.position):
        raise RejectedError(f"the name {name} is taken: a machine has already been seen under it")
    if known and known.state == "leaving":
        raise RejectedError(f"node {name} is leaving")
    if known and (beyond := sorted(set(known.groups) - set(invitation.groups))):
        raise RejectedError(
            f"node {name} is listed in group {beyond[0]}, which the invitation does not cover"
        )
    # In a selector, a node's name would win over the group's.
    if not known and (
        name in (ALL, *invitation.groups)
        or any(name in each.groups for each in state.nodes.values())
        or any(name in stack.current.groups for stack in state.stacks.values())
    ):
        raise RejectedError(f"{name} is the name of a group")


def kept_by_restore(backup: State, present: State) -> Iterator[e.Event]:
    """What a restore carries over from the log that it replaces, so that no invitation allows more than it did."""
    if present.fleet != backup.fleet or not present.broker:
        return
    yield from choose_broker(backup, present.broker)
    yield from (
        e.InvitationRevoked(id) for id in present.revoked_invitations if id not in backup.revoked_invitations
    )
    joins = [each for id, each in present.joins.items() if id not in backup.joins]
    joined = dict.fromkeys(each.node for each in joins)
    yield from (e.InvitationUsed(each.invitation, each.node, each.key, each.generation) for each in joins)
    for name in joined:
        node, before = present.nodes.get(name), backup.nodes.get(name)
        if before is None:
            yield (
                e.NodeAdded(name, node.groups, node.vars, node.state != "active")
                if node
                else e.NodeAdded(name)
            )
            revocations = present.generations.get(name, 0) - backup.generations.get(name, 0)
            yield from [e.TokenRotated(name)] * (revocations if node else revocations - 1)
            if node is None:
                yield e.NodeRemoved(name)
        elif before.state == "active" and node and node.state != "active":
            yield e.NodeLocked(name)
    for name in present.seen_names:
        if name not in joined and backup.seen_names.get(name) not in (0, present.seen_names[name]):
            yield e.NameSeen(name)
