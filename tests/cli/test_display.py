import pytest
from msgspec.structs import replace

from reconvene.cli.display.status import fleet_lines
from reconvene.cli.progress import BAR_CELLS, Board, Transcript
from reconvene.cli.terminal import plain
from reconvene.domain import events as e
from reconvene.domain.views import StackStatus, StepStatus, TaskStatus
from reconvene.projections.fold import fold_all
from reconvene.projections.planner.survey import survey
from reconvene.projections.views.groups import stack_summary
from reconvene.projections.views.summary import fleet_summary
from reconvene.reconciler.ledger import stamped

NAMES = [f"n-{number:05}" for number in range(10_000)]


def failed(reason):
    tasks = tuple(
        TaskStatus(
            "app",
            name,
            "failed",
            reason=reason(name),
            remedy="reconvene retry shop",
            attention=True,
            output="x\n" * 99,
        )
        for name in NAMES
    )
    return StackStatus(
        "shop", 1, "failed", steps={"app": StepStatus((), {"failed": len(tasks)})}, tasks=tasks
    )


@pytest.mark.parametrize(
    "reason", [lambda node: "exit code 1", lambda node: f"{node} is full"], ids=["alike", "unlike"]
)
def test_the_status_of_ten_thousand_troubled_nodes_fits_a_screen(reason):
    state = fold_all(
        stamped([each for n in NAMES for each in (e.NodeAdded(n), e.NodeTroubled(n, reason(n)))], 0)
    )
    summary = replace(fleet_summary(state, survey(state), []), stacks={"shop": stack_summary(failed(reason))})
    lines = list(map(plain, fleet_lines(summary)))
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 120
    assert "  app  0/10,000 done, 10,000 failed" in lines
    assert "    to go on: reconvene retry shop" in lines


def test_a_large_step_is_told_by_its_counts_and_only_when_they_change(capsys):
    transcript, stack = Transcript(), failed(str)
    transcript.update(stack)
    transcript.update(stack)
    assert capsys.readouterr().out == "app: 0/10,000 done, 10,000 failed\n"


def test_one_failure_among_thousands_shows_in_the_bar():
    board = Board(fancy=False)
    board.update(
        StackStatus("shop", 1, "degraded", steps={"app": StepStatus((), {"done": 9_999, "failed": 1})})
    )
    bar = [part for part in next(board.lines()) if "=" in plain([part])]
    assert bar == [("=" * (BAR_CELLS - 1), "green"), ("=", "red")]
