"""What a program that holds a `Fleet` relies on."""

import asyncio
import inspect
import json
import typing
from collections.abc import AsyncGenerator

import msgspec
import pytest

import reconvene
from reconvene.domain import views
from tests.support.sender import stack


def mutables(value):
    """Every dict, list and set within `value`, by identity."""
    found, left = {}, [value]
    while left:
        each = left.pop()
        if isinstance(each, dict | list | set):
            found[id(each)] = each
        if isinstance(each, msgspec.Struct):
            left += msgspec.structs.astuple(each)
        elif isinstance(each, dict | tuple | list):
            left += each.values() if isinstance(each, dict) else each
    return found


def test_results_and_arguments_share_nothing_with_the_live_state(fleet):
    api, nested = fleet.api, lambda: {"list": [{"deep": [1]}]}
    steps = {
        "call": reconvene.Step(group="none", do=(reconvene.Call("f", nested()),)),
        "gate": reconvene.Step(group="web", do=(reconvene.WaitForSignal(),), env={"A": "b"}),
    }
    nodes = {"a": reconvene.Node(groups=("web",), vars=nested())}
    given = [reconvene.Stack("s", steps, nodes, {"none": reconvene.Group()}, nested()), nested(), {"k": "v"}]
    results = [api.apply(given[0]), api.add_node("b", vars=given[1])]
    fleet.start("a")
    task = fleet.until(lambda: fleet.task("s", "gate"), lambda task: "signal" in (task.reason or ""))
    api.signal(task.attempt, outputs=given[2])
    assert fleet.wait("s").tasks[0].outputs == {"k": "v"}
    results += [api.status(), api.nodes(), api.why("s"), api.wait("s"), api.watch("s"), api.events()]
    results += [api.plan(given[0]), api.cancel("s"), api.lock_node("b")]
    live = mutables(api._fleet._ledger.state)
    assert [each for key, each in mutables([given, results]).items() if key in live] == []
    status = api.status()
    assert json.loads(json.dumps(status.to_dict())) == status.to_dict()
    assert status.to_dict()["nodes"]["a"]["vars"] == nested()


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_whatever_follows_the_log_ends_when_the_fleet_is_closed(tmp_path, store, request):
    url = request.getfixturevalue("postgres_url") if store == "postgres" else None

    async def drain(generator):
        async for _ in generator:
            pass

    async with reconvene.open(tmp_path / "home", store=url, create=True) as fleet:
        await fleet.apply(stack("1"))
        followers = [fleet.watch("s"), fleet.events(follow=True)]
        tasks = [asyncio.create_task(fleet.wait("s"))]
        for each in followers:
            await anext(each)
        followers.append(fleet.logs("s", "gate", "a", follow=True))
        tasks += [asyncio.create_task(drain(each)) for each in followers]
        await fleet.status()
    async with asyncio.timeout(60):
        ends = await asyncio.gather(*tasks, return_exceptions=True)
    assert [type(each) for each in ends] == [reconvene.ClosedError] * 4


@pytest.mark.parametrize("follow", [False, True])
async def test_a_position_past_the_end_of_the_log_is_an_error(tmp_path, follow):
    async with reconvene.open(tmp_path / "home", create=True) as fleet:
        assert [each async for each in fleet.events(after=1)] == []
        with pytest.raises(reconvene.InputError, match="the log ends at position 1, before 2"):
            await anext(fleet.events(after=2, follow=follow))


def test_every_result_has_to_dict():
    shapes = [each for each in vars(views).values() if getattr(each, "__module__", "") == views.__name__]
    shapes += [reconvene.ReplayReport, reconvene.RealReport, reconvene.Invitation]
    assert [each for each in shapes if not hasattr(each, "to_dict")] == []


def test_every_method_that_yields_is_typed_as_a_generator():
    methods = inspect.getmembers(reconvene.Fleet, inspect.isasyncgenfunction)
    assert {typing.get_origin(each.__annotations__["return"]) for _, each in methods} == {AsyncGenerator}
