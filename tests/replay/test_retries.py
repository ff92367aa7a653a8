"""A command is sent again after a cut, by an operator who cannot know whether it was stored."""

from reconvene.domain.spec import Node, Run, Stack, Step
from reconvene.replay import sweep
from tests.support.soak import SOAK


def test_a_rollback_that_is_retried_after_any_cut_goes_back_once():
    def story(sim):
        for version in "12":
            sim.apply(Stack("s", {"app": Step(group="all", do=(Run(version),))}, {"a": Node()}))
            sim.wait("s", "converged")
        sim.rollback("s", request_id="x")
        sim.wait("s", "converged")
        sim.rollback("s", request_id="x")
        assert (sim.status("s").revision, sim.status("s").restores) == (3, 1)

    report = sweep(story, cuts=None if SOAK else 30)
    assert report.ok, str(report)
