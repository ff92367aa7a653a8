"""Whatever people do to their stack files, no invariant breaks and the fleet comes to rest converged."""

import pytest
from hypothesis import HealthCheck, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from tests.edits.seeds import try_seeds
from tests.edits.sequence import COMMANDS, CUTS, FIRST_WITH_TIMING, Sequence
from tests.support.soak import SOAK

FIRST_WITH_CUTS = 10_000
SHARES, SEQUENCES = (20, 500) if SOAK else (1, 20)


@pytest.mark.parametrize("cuts", [False, True], ids=["calm", "with cuts"])
@pytest.mark.parametrize("share", range(SHARES))
def test_seeded_sequences_break_no_invariant(share, cuts):
    first = FIRST_WITH_CUTS * cuts + share * SEQUENCES
    found = [each for each in try_seeds(range(first, first + SEQUENCES), cuts) if each.invariant is not None]
    assert not found, f"seeds {[each.seed for each in found]}{' with --cuts' * cuts}; the first is {found[0]}"


@pytest.mark.parametrize("cuts", [False, True], ids=["calm", "with cuts"])
@pytest.mark.parametrize("share", range(5 if SOAK else 1))
def test_sequences_with_around_reloads_windows_and_limits_break_no_invariant(share, cuts):
    first = FIRST_WITH_TIMING + FIRST_WITH_CUTS * cuts + share * SEQUENCES
    found = [each for each in try_seeds(range(first, first + SEQUENCES), cuts) if each.invariant is not None]
    assert not found, f"seeds {[each.seed for each in found]}{' with --cuts' * cuts}; the first is {found[0]}"


class Editing(RuleBasedStateMachine):
    sequence, is_sound = None, False

    @initialize(data=st.data(), seed=st.integers(0, 999))
    def begin(self, data, seed):
        self.sequence = Sequence(lambda options: options[data.draw(st.integers(0, len(options) - 1))], seed)
        self._move(self.sequence.begin)

    def _move(self, *moves):
        self.is_sound = False
        for move in moves:
            move()
        self.is_sound = True

    @rule()
    def edit(self):
        self._move(self.sequence.edit, self.sequence.wait)

    @rule(name=st.sampled_from(COMMANDS))
    def command(self, name):
        self._move(lambda: self.sequence.command(name), self.sequence.wait)

    @rule(name=st.sampled_from(CUTS))
    def fault(self, name):
        self._move(lambda: self.sequence.fault(name), self.sequence.wait)

    def teardown(self):
        if self.sequence:
            try:
                if self.is_sound:
                    self.sequence.finish()
            finally:
                note(self.sequence.tell())
                self.sequence.close()


TestEditing = Editing.TestCase
TestEditing.settings = settings(
    max_examples=500 if SOAK else 20,
    stateful_step_count=8,
    derandomize=not SOAK,
    database=None,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(1635, id="a revision adds a stop to a visit that has begun"),
        pytest.param(
            1808, id="a reboot needs a new node to serve, and that node's service waits for the reboot"
        ),
        pytest.param(16243, id="two services are down on different nodes, and each repair needs a reboot"),
        pytest.param(16669, id="a service leaves a node while an earlier step has failed on its new ones"),
        pytest.param(17464, id="a toucher stops a crashed service whose heir restarts another"),
        pytest.param(18256, id="several copies retire in one pass while none is missing"),
        pytest.param(18420, id="a node that is down is unlocked in the middle of another node's visit"),
        pytest.param(19118, id="a rollback takes a service from a node that has left its group"),
        pytest.param(100824, id="a reboot is stopped after it was asked for"),
        pytest.param(101105, id="a node is found broken while another is entering"),
        pytest.param(101147, id="a visit begins with a crashed service, and would stop a sound one"),
        pytest.param(101307, id="the first zone's reboot waits for an undo that waits for the other zone"),
        pytest.param(101862, id="a service crashes while its old step only keeps it for its heir"),
        pytest.param(111004, id="a leave is owed for a service that was stopped while in doubt"),
        pytest.param(111676, id="a node that is rebooting would enter before another has left"),
        pytest.param(
            111910, id="a revision drops a service while its stop is open, and a paused rollback follows"
        ),
        pytest.param(112225, id="a named canary has yet to leave, and so to soak"),
        pytest.param(102218, id="a step keeps to its zone while an undo goes by name"),
        pytest.param(110071, id="a leave is run again on a node while another is in flight"),
        pytest.param(110241, id="a once step is open on a silent node that a new limit leaves out"),
        pytest.param(19199, id="a zone is finished after its node without the service has gone first"),
    ],
)
def test_rare_sequences_break_no_invariant(seed):
    (found,) = try_seeds([seed], cuts=seed % FIRST_WITH_TIMING >= FIRST_WITH_CUTS)
    assert found.invariant is None, str(found)
