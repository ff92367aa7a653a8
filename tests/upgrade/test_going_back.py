"""0.1.0 reads what today's code writes, for as long as the log holds nothing that is new to it."""

import random

import msgspec

from tests.support.tabletop import Tabletop, web

STACK = web(
    3,
    """
    one: {group: web, run: x, env: {V: "${{ vars.v }}"}, undo: y}
    two: {group: web, after: one, file: {path: f, content: "${{ vars.v }}LONG"}}
    """.replace("LONG", "x" * 2000),
    "on_failure: rollback",
)
FOLD = """
import sys
from reconvene.domain.events import decode_event
from reconvene.projections.fold import fold
from reconvene.projections.state import State
from reconvene.projections.status import stack_status
from reconvene.projections.survey import survey

for file in sys.argv[1:]:
    state = State()
    for line in open(file, "rb"):
        fold(state, decode_event(line))
    print(stack_status(state, survey(state).stacks["s"]).state)
"""


def bad_releases(chance):
    fleet = Tabletop()
    fleet.apply(STACK)
    fleet.settle()
    for _ in range(20):
        if chance.random() < 0.2 or not fleet.running:
            fleet.apply(STACK, v=chance.randint(1, 3))
        else:
            chance.choice([fleet.finish, fleet.finish, fleet.fail])(*chance.choice(fleet.running).split("@"))
    fleet.apply(STACK, v=4)
    fleet.settle()
    return fleet.log


def test_failures_and_rollbacks_leave_the_log_readable(released, tmp_path):
    files = [tmp_path / str(seed) for seed in range(4)]
    for seed, file in enumerate(files):
        log = bad_releases(random.Random(seed))
        file.write_bytes(msgspec.json.Encoder().encode_lines(log))
    assert released.python("-c", FOLD, *files).split() == ["converged"] * len(files)
