"""Resources that Python handlers manage, and their replacement, in the simulator."""

import runpy
from pathlib import Path

import anyio
import pytest
from msgspec.structs import replace

import reconvene
from reconvene import Call, Node, Rollout, Run, Service, Stack, Step
from reconvene.domain.events import NodeOnline
from reconvene.domain.features import FIRST_FEATURES
from reconvene.replay.scenario import Simulation
from reconvene.replay.world.host import Act
from reconvene.testing import assert_recovers
from tests.support.soak import SOAK
from tests.support.tabletop import Tabletop

EXAMPLE = Path(__file__).parents[2] / "examples" / "resource"


class Cloud:
    """The power can fail before each call takes effect, and before its answer arrives."""

    def __init__(self):
        self.buckets, self.most = {}, 0

    async def quota(self, bucket):
        return self.buckets.get(bucket)

    async def put(self, bucket, quota):
        await anyio.sleep(0.01)
        self.buckets[bucket] = quota
        self.most = max(self.most, len(self.buckets))
        await anyio.sleep(0.01)

    async def delete(self, bucket):
        await anyio.sleep(0.01)
        self.buckets.pop(bucket, None)
        await anyio.sleep(0.01)


def sweep_example(cuts, **changes):
    program, clouds = runpy.run_path(str(EXAMPLE / "agent.py")), []

    def handlers():
        clouds.append(Cloud())
        return program["handlers"](clouds[-1])

    def only_the_new_one(_):
        assert (clouds[-1].buckets, clouds[-1].most) == ({"photos.south": 10}, 1)

    old, new = (reconvene.load(EXAMPLE / "stack.yaml", {"region": each}) for each in ("north", "south"))
    new = replace(new, steps={"bucket": replace(new.steps["bucket"], **changes)})
    return assert_recovers(new, start=old, cuts=cuts, handlers=handlers, then=only_the_new_one)


def test_no_cut_of_a_replacement_leaves_two_resources_or_none():
    print(sweep_example(None if SOAK else 12))


def test_without_replace_on_the_sweep_finds_two():
    with pytest.raises(AssertionError, match="only_the_new_one fails"):
        sweep_example(1, replace_on=None)


def pool(region, *more, nodes="abc", **keys):
    arguments = {"region": "${{ vars.region }}"}
    step = Step(
        group="all",
        do=(Call("make", arguments), *more),
        undo=Call("drop", arguments),
        replace_on="vars.region",
        **keys,
    )
    return Stack("s", {"thing": step}, {name: Node() for name in nodes}, vars={"region": region})


@pytest.mark.parametrize(
    ("more", "rollout"),
    [((), Rollout(batch=1)), ((), Rollout(batch=1, canary=1)), ((Service("app", ("app",)),), Rollout())],
    ids=["batch", "canary", "service"],
)
def test_one_node_at_a_time_is_without_its_resource(more, rollout):
    have, gone = {}, set()

    async def make(region, call):
        assert have.setdefault(call.node, region) == region
        assert call.previous is None
        gone.discard(call.node)

    async def drop(region, call):
        assert region == call.previous.arguments["region"] == "north"
        have.pop(call.node, None)
        gone.add(call.node)

    def handlers():
        have.clear()
        gone.clear()
        return {"make": make, "drop": drop}

    def within_the_batch(world):
        assert len(gone - world.unpowered) <= 1

    def all_replaced(_):
        assert have == dict.fromkeys("abc", "south")

    assert_recovers(
        pool("south", *more, rollout=rollout),
        start=pool("north", *more, rollout=rollout, nodes="abc" if more else "bc"),
        cuts=200 if SOAK else 3,
        handlers=handlers,
        always=within_the_batch,
        then=all_replaced,
    )


def test_a_step_of_scripts_is_replaced_though_its_actions_are_the_same():
    step = Step(group="all", do=(Run("make"),), undo="drop", replace_on="vars.n")
    old, new = (Stack("s", {"thing": step}, {"a": Node()}, vars={"n": n}) for n in (1, 2))

    def ran(world):
        assert world.runs("thing") == 1

    assert_recovers(new, start=old, cuts=2, then=ran)


def purposes(sim):
    return [event.purpose for event in sim.events if event.kind == "attempt_issued"]


def test_a_failed_undo_halts_the_rollout_and_makes_nothing_until_it_is_resolved():
    with Simulation() as sim:
        sim.apply(pool("north", nodes="ab", rollout=Rollout(batch=1)))
        sim.wait("s")
        sim.fail("thing", undo=True, node="a")
        sim.apply(pool("south", nodes="ab", rollout=Rollout(batch=1)))
        sim.wait("s", "failed")
        assert purposes(sim)[2:] == ["undo"]
        sim.resolve("s", "thing", "a", done=True)
        sim.wait("s", "converged")
        assert purposes(sim)[2:] == ["undo", "run", "undo", "run"]


def test_a_stack_can_be_deleted_between_the_undo_and_the_run():
    with Simulation() as sim:
        sim.apply(pool("north", nodes="a"))
        sim.wait("s")
        sim.behave("thing", Act(seconds=5), undo=True)
        sim.apply(pool("south", nodes="a"))
        sim.until(lambda: "undo" in purposes(sim))
        sim.delete("s")
        sim.wait("s", "deleted")
        assert purposes(sim) == ["run", "undo"]


def test_the_value_of_an_added_replace_on_is_noted_even_with_no_controller():
    with Simulation() as sim:
        stack = pool("north", nodes="a")
        sim.apply(replace(stack, steps={"thing": replace(stack.steps["thing"], replace_on=None)}))
        sim.wait("s")
        sim.power_off("controller")
        sim.apply(stack)
        sim.apply(pool("south", nodes="a"))
        sim.power_on("controller")
        sim.wait("s")
        assert purposes(sim) == ["run", "undo", "run"]


def test_an_old_agent_is_not_sent_a_step_whose_undo_is_a_call():
    table = Tabletop()
    table.apply(pool("north", nodes="a"), arrive=False)
    table.happen(NodeOnline("a", "s", "i", features=FIRST_FEATURES))
    table.settle()
    assert "upgrade the agent of a" in table.task("thing", "a").reason
