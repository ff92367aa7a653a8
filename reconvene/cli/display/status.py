"""The state of stacks and nodes. Its length does not grow with the fleet."""

from collections.abc import Iterable, Iterator, Mapping

from reconvene.cli.display.words import (
    bold,
    counted,
    dim,
    listed,
    readable,
    remedy,
    span,
    state,
    style_of,
    table,
)
from reconvene.cli.terminal import Line, Styled
from reconvene.domain.summaries import FleetSummary, StackSummary, TaskGroup, TaskGroups
from reconvene.domain.views import NodeStatus, StackStatus, TaskState, TaskStatus, Why
from reconvene.projections.views.groups import grouped, stack_summary

GLANCE_OUTPUT_LINES = 3
FAILURE_OUTPUT_LINES = 30
OUTPUT_LINE_CHARS = 400

NO_CONTROLLER = "no controller is running, so nothing moves; start `reconvene controller`"

STATES: tuple[TaskState, ...] = ("done", "failed", "held", "running", "waiting")


def fleet_lines(fleet: FleetSummary) -> Iterator[Line]:
    for stack in fleet.stacks.values():
        yield headline(stack)
        width = max(map(len, stack.steps), default=0)
        for name, step in stack.steps.items():
            yield [f"  {name:<{width}}  ", *tally(step.counts)]
        for name, count in stack.services.items():
            style = "green" if count.up == count.wanted else "yellow"
            down = f"; down on {listed(stack.down[name])}" if name in stack.down else ""
            old = f", and on {counted(count.leaving, 'node')} that it is leaving" if count.leaving else ""
            yield [f"  service {name}: ", Styled(f"up on {count.up:,} of {count.wanted:,}", style), old, down]
        yield from _attention(stack, GLANCE_OUTPUT_LINES)
        yield ""
    if not fleet.stacks:
        yield "no stacks; `reconvene apply FILE` adds one"
    yield from _fleet_nodes(fleet)
    yield from controller_lines(fleet)
    if fleet.loss:
        yield [Styled(fleet.loss, "red")]
    running = {True: "controller running; ", False: "", None: "as of "}[fleet.controller]
    yield [dim(f"{'' if fleet.controller_silent else running}log position {fleet.position}")]


def controller_lines(seen: FleetSummary | Why) -> Iterator[Line]:
    if seen.controller is False:
        yield [Styled(NO_CONTROLLER, "yellow")]
    if seen.controller_silent:
        yield [Styled(silent_controller(seen.controller_silent), "yellow")]


def silent_controller(seconds: float) -> str:
    return f"the controller does not answer, so nothing moves; it has been silent for {span(seconds)}: restart it"


def headline(stack: StackStatus | StackSummary) -> list[str | Styled]:
    back = f", a rollback to revision {stack.restores}" if stack.restores else ""
    return [bold(stack.name), " ", state(stack.state), dim(f" (revision {stack.revision}{back})")]


def tally(counts: Mapping[TaskState, int]) -> list[str | Styled]:
    """`2/5 done, 1 running, 2 waiting`."""
    total = sum(counts.values())
    if not total:
        return [dim("no nodes")]
    done = counts.get("done", 0)
    parts: list[str | Styled] = [Styled(f"{done:,}/{total:,} done", "green" if done == total else "")]
    for name in STATES[1:]:
        if counts.get(name):
            parts += [", ", Styled(f"{counts[name]:,} {name}", style_of(name))]
    return parts


def attention_lines(stack: StackStatus, tail: int) -> Iterator[Line]:
    """What has failed or needs something from outside, what waits for content, and who is left behind."""
    return _attention(stack_summary(stack), tail)


def _attention(stack: StackSummary, tail: int) -> Iterator[Line]:
    yield from _groups(stack.name, stack.attention, tail)
    yield from _groups(stack.name, stack.receiving, tail)
    if stack.locked.count:
        yield ["  ", state("locked"), f", so left as they are: {listed(stack.locked)}"]
    if stack.deferred.count:
        yield ["  ", Styled("deferred", "yellow"), f" until they are online: {listed(stack.deferred)}"]
    if stack.limit is not None:
        later = f"; left for later: {listed(stack.later)}" if stack.later.count else ""
        yield ["  ", Styled("limited", "yellow"), f" to {listed(stack.limit) or 'no node'}{later}"]
        yield remedy("reconvene apply FILE, without --limit", "  ")
    if stack.state in ("paused", "cancelled"):
        yield remedy(f"reconvene resume {stack.name}", "  ")


def trouble_lines(stack: str, tasks: Iterable[TaskStatus], tail: int) -> Iterator[Line]:
    """Tasks with one reason are told once, with the first one's output and remedy. All share `tail` lines."""
    return _groups(stack, grouped(tasks), tail)


def _groups(stack: str, groups: TaskGroups, tail: int) -> Iterator[Line]:
    outputs = sum(bool(group.task.output) for group in groups.first)
    for group in groups.first:
        yield from _trouble(group, max(tail // max(outputs, 1), 1))
    if groups.other_tasks:
        yield f"  and {counted(groups.other_tasks, 'more task')}; `reconvene why {stack}` tells of all"


def _trouble(group: TaskGroup, tail: int) -> Iterator[Line]:
    first, nodes = group.task, group.nodes
    reason = first.reason or first.state
    if first.exit_code is not None and f"code {first.exit_code}" not in reason:
        reason += f" (exit code {first.exit_code})"
    mark = Styled(first.state, "red" if first.state == "failed" else "yellow")
    yield [
        "  ",
        mark,
        " ",
        bold(listed(group.steps)),
        f" on {listed(nodes)}" if nodes.count else "",
        f": {reason}",
    ]
    if first.output and nodes.count > 1:
        yield [dim(f"    the output on {first.node} ends:")]
    yield from output_lines(first.output or "", tail)
    if first.remedy:
        yield remedy(first.remedy)


def output_lines(output: str, tail: int) -> Iterator[Line]:
    for line in readable(output).rstrip().splitlines()[-tail:]:
        yield [dim("    | "), line if len(line) <= OUTPUT_LINE_CHARS else "..." + line[-OUTPUT_LINE_CHARS:]]


def _fleet_nodes(fleet: FleetSummary) -> Iterator[Line]:
    nodes = fleet.nodes
    unled = fleet.controller is False or fleet.controller_silent
    stale = " when a controller last ran" if nodes.online and unled else ""
    yield [bold(counted(nodes.count, "node")), f", {nodes.online:,} online{stale}" if nodes.count else ""]
    for group in nodes.groups:
        what = Styled(group.problem or _link(group.kind), style_of(group.kind))
        yield ["  ", what, f": {listed(group.nodes)}"]
    if nodes.other_groups:
        yield "  and more; `reconvene node list` tells of all"


def _link(link: str) -> str:
    return "never seen" if link == "unknown" else link


def node_lines(nodes: Mapping[str, NodeStatus], now: float) -> Iterator[Line]:
    if not nodes:
        yield "no nodes; a stack file or `reconvene node add` adds them"
        return
    titles = ["NODE", "STATE", "LINK", "LAST SEEN", "VERSION", "GROUPS"]
    titles.append("PROBLEM" if any(node.problem for node in nodes.values()) else "")
    rows: list[list[str | Styled]] = [[dim(title) for title in titles]]
    for name, node in nodes.items():
        rows.append(
            [
                bold(name),
                state(node.state),
                Styled(_link(node.link), style_of(node.link)),
                f"{span(now - node.last_seen)} ago" if node.last_seen else "-",
                node.version or "-",
                ",".join(node.groups) or "-",
                Styled(node.problem or "", "red"),
            ]
        )
    yield from table(rows)
