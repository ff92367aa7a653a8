"""Tries each rule on a fresh process, and gathers the findings."""

from collections.abc import Sequence

from reconvene.conformance.rules import (
    RULES,
    BreachError,
    Conformance,
    ExitedError,
    Finding,
    UndecidedError,
    Verdict,
)
from reconvene.conformance.stage import staged
from reconvene.conformance.trials import TRIALS
from reconvene.domain.errors import InputError


async def conform(command: Sequence[str], rules: Sequence[int], timeout: float) -> Conformance:
    """With no `rules`, all are tried. `timeout` bounds each wait for the program."""
    if unknown := set(rules).difference(RULES):
        raise InputError(f"there is no rule {min(unknown)}: they go from 1 to {len(RULES)}")
    found: dict[int, Finding] = {}
    error = ""

    def note(rule: int, verdict: Verdict, detail: str = "") -> None:
        if rule not in found or found[rule].verdict != "broken":
            found[rule] = Finding(rule, RULES[rule], verdict, detail)

    for rule in sorted(set(rules or RULES)):
        if error:
            note(rule, "undecided", "not tried")
            continue
        async with staged(command, timeout) as stage:
            is_under_way = False
            try:
                await stage.start()
                is_under_way = True
                await TRIALS[rule](stage)
                note(rule, "kept")
            except BreachError as breach:
                note(rule, "undecided", f"it broke rule {breach.rule} first")
                note(breach.rule or rule, "broken", str(breach))
            except (UndecidedError, ExitedError) as stop:
                detail = f"{stop}{stage.program.last_words()}"
                if is_under_way:
                    note(rule, "broken" if isinstance(stop, ExitedError) else "undecided", detail)
                else:
                    lacking = "answered no challenge (rule 4)" if stage.has_spoken else "never reported"
                    error = f"it {lacking}: {detail}"
                    note(rule, "undecided", "not tried")
    findings = tuple(found[rule] for rule in sorted(found))
    return Conformance(all(each.verdict == "kept" for each in findings), findings, error)
