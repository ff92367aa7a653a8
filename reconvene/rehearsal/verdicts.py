"""What a real replay found, and how one run is judged against the uncut one."""

from collections.abc import Sequence

from reconvene.domain.views import View
from reconvene.rehearsal.folders import Contents, Texts, diff, differences
from reconvene.rehearsal.runs import Outcome
from reconvene.replay.report import Served


class Unsafe(View, frozen=True):
    """A step that did not bear being run again. `step` is empty if no repeated script is to blame."""

    step: str
    text: str
    cut: str
    nodes: tuple[str, ...] = ()
    differences: tuple[str, ...] = ()
    output: str = ""
    """The end of what a task, or `then`, printed as it failed."""
    line: int | None = None
    """The line of the script, counted from 1, that had run last at the cut."""
    line_text: str = ""
    diff: tuple[str, ...] = ()
    """Lines of text and rows of databases: `-` for the uncut run's, `+` for this one's."""
    command: str = ""


class RealReport(View, frozen=True, kw_only=True):
    """The fields that it shares with `ReplayReport` mean the same."""

    mode: str = "real"
    seed: int
    cuts: int
    resumed: int
    held: dict[str, int]
    covered: str
    exhaustive: bool
    """Every script that ran was cut at its end, and every shell script between all of its commands."""
    violations: tuple[Unsafe, ...]
    ignored: tuple[str, ...] = ()
    """Files, as `NODE/path`, whose content differs even when no script is repeated."""
    services: dict[str, Served] = {}

    @property
    def ok(self) -> bool:
        return not self.violations


def judge(
    cut: str, step: str, outcome: Outcome, uncut: Outcome, controls: Sequence[Contents], texts: Texts
) -> Unsafe | None:
    """`step` is the one that the cut was aimed at."""
    if outcome.held:
        return Unsafe("", f"after a cut, {outcome.breach}", cut) if outcome.breach else None
    repeated, alike = sorted(outcome.starts - uncut.starts), outcome.ends_as(uncut)
    changes = (
        list(differences(uncut.contents, outcome.contents, controls, texts)) if alike and repeated else []
    )
    if not alike:
        what = outcome.ending
    elif changes:
        path, how = changes[0]
        what = f"{path.relative_to(path.parts[0])} on {path.parts[0]} {how}"
    elif outcome.complaint:
        what = outcome.complaint.text
    else:
        return Unsafe("", f"after a cut, {outcome.breach}", cut) if outcome.breach else None
    failed = [] if alike else [task for task in outcome.status.tasks if task.state == "failed"]
    nodes = sorted({path.parts[0] for path, _ in changes} | {task.node for task in failed if task.node})
    suspects = list(dict.fromkeys(name for name, node in repeated if node in nodes))
    suspects = suspects or list(dict.fromkeys(name for name, _ in repeated))
    step = step if step in suspects else next(iter(suspects), "")
    others = [name for name in suspects if name != step]
    who = f"step {step}" + (f" (or {', '.join(others)}, repeated with it)" if others else "")
    return Unsafe(
        step,
        f"{who} is not safe to repeat: after it ran again, {what}" if step else f"after a cut, {what}",
        cut,
        tuple(nodes),
        tuple(f"{path} {how}" for path, how in changes),
        outcome.output if not alike else outcome.complaint.output if outcome.complaint else "",
        diff=tuple(diff(uncut.contents, outcome.contents, [path for path, _ in changes], texts)),
    )
