"""The benchmarks' own workloads, at toy size. Each checks its results itself; nothing here is timed."""

import pytest

from bench.results import Figure, WrongResultError, ratio
from bench.rig import rig
from bench.rows import history, scale, shell


async def test_a_swarm_runs_each_call_once_and_the_check_notices_a_wrong_count():
    async with rig(3) as fleet:
        await fleet.start_controller()
        await fleet.start_swarm()
        await fleet.roll_out_calls(2)
        ran = await fleet.called(1)
        assert (ran.count, ran.repeats) == (6, 0)
        with pytest.raises(WrongResultError, match="9 tasks made 6 calls"):
            await fleet.expect_each_once(1, 3)
        await scale.broker_restart(fleet)
        assert (await fleet.called(2)).count == 6


async def test_agent_processes_append_each_line_once_and_the_check_notices_another():
    async with rig(1) as fleet:
        await fleet.start_controller()
        await fleet.start_agents()
        await shell.our_rate(fleet, 2, sync=False)
        (fleet.folder / "nodes" / fleet.nodes[0] / "work" / "lines").write_text("0\n")
        with pytest.raises(WrongResultError, match="each step's line once"):
            await shell.our_rate(fleet, 2, sync=False)


async def test_a_made_up_history_is_a_sound_log_of_a_converged_fleet():
    async with rig(20) as fleet:
        length = await history.write_history(fleet, 5, 1_500)
        verified = await fleet.fleet.verify()
        assert (verified.events, verified.problems) == (length, ())
        assert length >= 1_500
        assert (await fleet.fleet.status()).stacks["bench"].state == "converged"


def test_a_ratio_of_medians_is_held_to_its_target():
    ours, theirs = Figure("ours", [1, 30, 900], "x"), Figure("theirs", [10, 20, 15], "x")
    assert str(ratio("r", ours, theirs, at_least=2)).endswith("target at least 2: met")
    assert str(ratio("r", ours, theirs, at_least=3)).endswith("target at least 3: MISSED")
    assert ratio("r", ours, theirs, at_most=1).is_missed
