"""Chooses the node for a `once` task."""

from itertools import chain

from msgspec.structs import replace

from reconvene.domain.events import ONCE
from reconvene.domain.reasons import Reason, reason
from reconvene.projections.obstacles import unfit, unreachable
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.render.want import Want


def is_left_out(steps: Steps, step: PlannedStep, slot: str) -> bool:
    """A `once` task is outside the limit if its service is, or else if all the nodes that could run it are."""
    if slot != ONCE or not step.outside:
        return slot in step.outside
    if (host := step.task(ONCE).host) and host in steps.state.nodes:
        return host in step.outside
    members = steps.roster.members(*step.spec.groups)
    return bool(members) and step.outside.issuperset(members)


def place(steps: Steps, step: PlannedStep) -> str | Reason:
    """The node that ran it before, or else the first that can.

    One that has a service stays with it, since the service would otherwise run on two nodes.
    """
    state, want = steps.state, step.wants.slots.get(ONCE)
    members = steps.roster.members(*step.spec.groups)
    holds = want.holds if isinstance(want, Want) else [f"service:{name}" for name in step.compiled.services]
    for holder in (step, *(steps.by_stack[step.stack].values() if holds else ())):
        held = holder.task(ONCE)
        if not (held.last and (host := held.host) and host in state.nodes):
            continue
        if holder is step or (ONCE not in holder.wants.slots and not set(held.last.holds).isdisjoint(holds)):
            if host in step.outside:
                return reason("tied_outside", who=host)
            if host in steps.roster.locked or state.presence[host].link == "offline":
                return reason("tied", who=host)
            if holder is step or steps.roster.is_member(host, step.spec.groups):
                return host
            return reason("undo_order", holder.link(), other=holder.name)

    def is_spared(node: str) -> bool:
        setbacks = steps.setbacks.get(node, {})
        return (
            node in steps.roster.locked
            or node in step.outside
            or any(why.kind == "after_failure" and step.follows(other) for other, why in setbacks.items())
        )

    last, outdated = step.task(ONCE).last, None
    lapses = step.window is not None and not step.record.ignores_windows
    before = last.node if last else step.task(ONCE).vacated
    first = [before] if before and steps.roster.is_member(before, step.spec.groups) else []
    # A rollback may run it before its earlier steps are through everywhere.
    earlier = steps.ancestors(step) if step.record.is_rolling_back else []
    prepared = (
        n
        for n in chain(first, members)
        if all(n not in each.classes or each.classes[n].is_done for each in earlier)
    )
    for nodes in (prepared if earlier else (), first, members):
        for node in nodes:
            if is_spared(node) or unreachable(state, node):
                continue
            if not (isinstance(want, Want) and (why := unfit(state, node, want.work, lapses=lapses))):
                return node
            outdated = outdated or why
    unheard = any(state.presence[node].link == "unknown" and not is_spared(node) for node in members)
    if outdated or unheard:
        return outdated or reason("unheard")
    for node in members:
        if not is_spared(node) and (why := unreachable(state, node)) and why.kind != "offline":
            return replace(why, text=f"on {node}, {why.text}", remedy=why.remedy.replace("{node}", node))
    return reason("no_node")
