"""What a replay found."""

from collections.abc import Iterator

from reconvene.cli.display.status import FAILURE_OUTPUT_LINES, output_lines
from reconvene.cli.display.words import bold, counted, dim, some
from reconvene.cli.terminal import Line, Styled
from reconvene.projections.views.groups import NAMES_SHOWN
from reconvene.rehearsal import RealReport, Unsafe
from reconvene.replay.report import ReplayReport


def report_lines(report: ReplayReport | RealReport) -> Iterator[Line]:
    run = "run" if report.mode == "chaos" else "cut"
    yield report.covered
    yield [
        "  ",
        Styled(f"{report.resumed:,} of {counted(report.cuts, run)}", "green"),
        " resumed by themselves",
    ]
    for step, runs in report.held.items():
        yield [
            "  ",
            bold(step),
            " was ",
            Styled("held", "yellow"),
            f" for an operator in {counted(runs, run)}",
        ]
    if report.held:
        yield [dim("  a held task waits for `reconvene resolve`, as one that is not repeatable must")]
    for stack, how in report.unconverged.items() if isinstance(report, ReplayReport) else ():
        yield [Styled("  even with no cut", "yellow"), f", stack {stack} ends {how}"]
    if isinstance(report, RealReport) and report.ignored:
        yield [
            dim(f"  these differ from run to run, so their content was not compared: {some(report.ignored)}")
        ]
    for name, served in report.services.items():
        count = Styled(f"{served.fewest_up:,} of {served.nodes:,}", "green" if served.fewest_up else "yellow")
        yield ["  service ", bold(name), " was up on ", count, " nodes at the worst moment"]
    if isinstance(report, RealReport):
        for unsafe in report.violations:
            yield ""
            yield from _unsafe(unsafe)
    else:
        for violation, others in report.by_rule():
            first, *rest = str(violation).split("\n")
            yield ""
            yield [Styled("violation: ", "bold red"), first]
            yield from rest
            if others:
                yield [dim(f"  and likewise in {counted(others, f'more {run}')}; --json lists all")]
    if report.ok:
        yield [Styled("no violations", "bold green")]


def _unsafe(unsafe: Unsafe) -> Iterator[Line]:
    yield [Styled("violation: ", "bold red"), unsafe.text]
    if unsafe.cut:
        yield ["  ", dim("the fleet was killed "), unsafe.cut]
    if unsafe.line is not None:
        yield ["  ", dim(f"line {unsafe.line}: "), bold(unsafe.line_text)]
    if len(unsafe.differences) > 1:
        yield from (f"  {each}" for each in unsafe.differences[:NAMES_SHOWN])
    if rest := len(unsafe.differences[NAMES_SHOWN:]):
        yield f"  and {counted(rest, 'more difference')}; --json lists all"
    for line in unsafe.diff:
        yield ["    ", Styled(line, {"-": "red", "+": "green"}.get(line[0], "dim"))]
    yield from output_lines(unsafe.output, FAILURE_OUTPUT_LINES)
    if unsafe.step:
        yield [
            "  ",
            dim("to mend it: "),
            "check before acting, and finish with one `mv` or one commit; or set `repeatable: false`",
        ]
    yield ["  ", dim("reproduce: "), unsafe.command]
