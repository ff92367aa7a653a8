"""What would happen, and why things stand as they do."""

from collections.abc import Iterator

from reconvene.cli.display.status import controller_lines
from reconvene.cli.display.words import bold, counted, dim, on, remedy, some, state
from reconvene.cli.terminal import Line, Styled
from reconvene.domain.views import Explanation, Plan, PlannedTasks, Why

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_ACTIONS = {
    "retake": "lets go for another step, then runs again",
    "maybe": "not known until an earlier step has run",
    "later": "once the node is unlocked, back online or within the limit",
    "held": "waits for `reconvene resolve`",
}


def plan_lines(plan: Plan) -> Iterator[Line]:
    revision = (
        f"would become revision {plan.revision}" if plan.changed else f"stays at revision {plan.revision}"
    )
    yield [bold(plan.stack), f" {revision}"]
    for sign, verb, nodes in (
        ("+", "add", plan.added),
        ("@", "update", plan.updated),
        ("-", "remove", plan.removed),
    ):
        if nodes:
            yield ["  ", Styled(verb, _DIFF_STYLES[sign]), f" {counted(len(nodes), 'node')}: {some(nodes)}"]
    for tasks in plan.tasks:
        yield from _planned(tasks, plan.stack)
    for outage in plan.outages:
        down = f"service {outage.service} is down on {some(outage.nodes)} at once, since {outage.because}"
        yield ["  ", Styled("outage: ", "red"), down]
        yield remedy("give a renamed step `was`, or apply with --allow-outage")
    for note in plan.notes:
        yield ["  ", Styled("note: ", "yellow"), note]
    if not plan.tasks:
        yield "  nothing would run"


def _planned(tasks: PlannedTasks, stack: str) -> Iterator[Line]:
    pace = [
        "once" if tasks.once else f"{tasks.batch:,} at a time" if tasks.batch < len(tasks.nodes) else "",
        f"{tasks.canary:,} first as canary" if tasks.canary else "",
        f"needs approval {tasks.approve.replace('_', ' ')}" if tasks.approve else "",
        f"between `enter` and `leave` on {tasks.around}" if tasks.around else "",
        _ACTIONS.get(tasks.action, ""),
    ]
    how = "; ".join(filter(None, pace))
    step = tasks.step if tasks.stack == stack else f"{tasks.stack}/{tasks.step}"
    yield ["  ", state(tasks.action), " ", *on(step, tasks.nodes), dim(f" ({how})" if how else "")]
    if tasks.because:
        yield ["    ", dim("because: "), "; ".join(tasks.because)]
    for diff in tasks.diffs:
        yield ["    ", dim("file "), *on(diff.path, diff.nodes), ":"]
        yield from diff_text(diff.diff, "      ")


def diff_text(diff: str, indent: str) -> Iterator[Line]:
    for line in diff.rstrip("\n").split("\n"):
        yield [indent, Styled(line, _DIFF_STYLES.get(line[:1], ""))]


def why_lines(why: Why) -> Iterator[Line]:
    yield [bold(why.stack), " is ", state(why.state)]
    for explanation in why.tasks:
        yield from _explained(explanation, why.stack)
    for each in why.rejected:
        what = each.kind.removesuffix("_rejected")
        about = f"a {what} for {each.step}, attempt {each.attempt}"
        yield [
            "  ",
            Styled("rejected", "red"),
            f" {about}: {each.reason}",
            dim(f" (position {each.position})"),
        ]
    yield from controller_lines(why)


def _explained(told: Explanation, stack: str) -> Iterator[Line]:
    own = f": {told.chain[0].reason}" if told.chain else ""
    yield ["  ", state(told.state), " ", *on(told.step, told.nodes), own]
    for cause in told.chain[1:]:
        step = cause.step if cause.stack == stack else f"{cause.stack}/{cause.step}"
        yield [dim("    -> "), state(cause.state), " ", *on(step, [cause.node]), f": {cause.reason}"]
    if told.revision is not None:
        by = f", applied by {told.actor}" if told.actor else ""
        because = f", because: {'; '.join(told.because)}" if told.because else ""
        yield ["    ", dim(f"ran for revision {told.revision}{by}{because}")]
    if told.remedy:
        yield remedy(told.remedy)
