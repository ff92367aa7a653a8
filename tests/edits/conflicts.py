"""Says, from the stack files alone, whether an outage is a true conflict."""

from reconvene import Reboot
from tests.edits.model import before, services


def conflict(service, stack, nodes, earlier):
    """The kind of conflict that keeps `service` of `stack` from being restarted node by node, or `None`.

    `nodes` is the fleet, and `earlier` has each file that the fleet may still bear traces of, with its fleet.
    """
    for restart, step in stack.steps.items():
        if service not in [each.name for each in services(step)]:
            continue
        path = before(stack.steps, restart)
        for cause in _causes(service, stack, restart, nodes, earlier):
            for first in sorted(path):
                for second in sorted(path | {restart}):
                    if first in before(stack.steps, second) and (why := _wide(stack, first, second, nodes)):
                        return f"{cause}, then {why}"
    return None


def _on(step, nodes):
    return {name for name, node in nodes.items() if step.group in ("all", *node.groups)}


def _causes(service, stack, restart, nodes, earlier):
    """What forces the service to stop before the step that restarts it can run."""
    holders = [
        (old, name, fleet)
        for old, fleet in earlier
        for name, step in old.steps.items()
        if service in [each.name for each in services(step)] and (old.name, name) != (stack.name, restart)
    ]
    for old, name, fleet in holders:
        for other in (name, *before(old.steps, name)):
            now = stack.steps.get(other) if old.name == stack.name else None
            gone = not now or _on(old.steps[other], fleet) - _on(now, nodes)
            if gone and any(each.steps[other].undo for each, _ in earlier if other in each.steps):
                yield "an undo"
    files = [stack, *(old for old, _ in earlier)]
    if holders and any(
        f"service:{service}" in step.touches for each in files for step in each.steps.values()
    ):
        yield "a toucher"


def _wide(stack, first, second, nodes):
    """Why `second` cannot follow `first` node by node."""
    early, late = stack.steps[first], stack.steps[second]
    if early.once:
        return None
    if late.once:
        return "a once step"
    if any(f"steps.{first}.by_node" in text for text in late.env.values()):
        return "a reader of by_node"
    return "a step on other nodes" if _on(late, nodes) - _on(early, nodes) else None


def is_wedged(service, stack, nodes):
    """Whether a repair of `service` must wait for the whole fleet to pass a step that takes it down."""
    counted = any(group.min_available for group in stack.groups.values())
    for restart, step in stack.steps.items():
        if service in [each.name for each in services(step)]:
            path = before(stack.steps, restart)
            for first in path:
                early = stack.steps[first]
                reboots = any(isinstance(action, Reboot) for action in early.do)
                if (
                    reboots
                    or f"service:{service}" in early.touches
                    or (counted and (services(early) or early.touches))
                ):
                    later = (second for second in (*path, restart) if first in before(stack.steps, second))
                    if early.once or any(_wide(stack, first, second, nodes) for second in later):
                        return True
    return False


def holds_up_its_own_visit(service, stack, nodes):
    """Whether the restart of `service` waits for other nodes, which `max_disrupted` holds back until then."""
    return any(group.max_disrupted for group in stack.groups.values()) and any(
        _wide(stack, first, second, nodes)
        for restart, step in stack.steps.items()
        if service in [each.name for each in services(step)]
        for second in (*before(stack.steps, restart), restart)
        for first in before(stack.steps, second)
    )


def crossed(down, stack):
    """The nodes whose repair needs a reboot, which would stop a service that is down on another node."""
    found = set()
    for each in down:
        starts = [
            name for name, step in stack.steps.items() if each.service in [s.name for s in services(step)]
        ]
        path = [name for restart in starts for name in before(stack.steps, restart)]
        reboots = any(isinstance(action, Reboot) for name in path for action in stack.steps[name].do)
        if reboots and any(other.node != each.node and other.service != each.service for other in down):
            found.add(each.node)
    return found
