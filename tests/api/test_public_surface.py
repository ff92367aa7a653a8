import subprocess
import sys

import pytest

import reconvene
from tests.support.tabletop import read, web

APP = web(1, 'app: {group: web, run: x, env: {V: "${{ vars.v }}"}}')


@pytest.fixture
async def fleet(tmp_path):
    async with reconvene.open(tmp_path / "home", create=True, actor="ada") as opened:
        yield opened


def test_every_public_name_loads_and_every_error_has_the_one_base():
    loaded = {name: getattr(reconvene, name) for name in reconvene.__all__}
    assert all(issubclass(each, reconvene.Error) for name, each in loaded.items() if name.endswith("Error"))


def test_an_agent_loads_nothing_that_it_does_not_use():
    program = "import sys, reconvene; reconvene.Agent; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"jinja2", "yaml", "eventsourcing", "cryptography", "amqtt", "typer", "rich"} & set(
        loaded.split()
    )


async def test_only_create_makes_a_home(tmp_path):
    with pytest.raises(reconvene.InputError, match="there is no home"):
        async with reconvene.open(tmp_path / "home"):
            pass
    assert list(tmp_path.iterdir()) == []


async def test_events_carry_their_actor_and_cause_and_can_be_followed(fleet):
    following = fleet.events(after=1, follow=True, stack="s")
    await fleet.apply(read(APP))
    event = await anext(following)
    assert (event.kind, event.position, event.cause, event.actor) == ("revision_applied", 3, 1, "ada")
    await fleet.pause("s")
    assert (await anext(following)).kind == "stack_paused"
    await following.aclose()


async def test_waiting_follows_one_revision(fleet):
    first = await fleet.apply(read(APP))
    with pytest.raises(TimeoutError, match="still converging"):
        await fleet.wait("s", revision=first.revision, timeout=0)
    await fleet.apply(read(APP, v=2))
    with pytest.raises(reconvene.SupersededError, match="superseded by revision 2"):
        await fleet.wait("s", revision=first.revision)
    await fleet.cancel("s")
    assert (await fleet.wait("s")).state == "cancelled"


async def test_status_looks_back_to_any_position(fleet):
    first = await fleet.apply(read(APP))
    await fleet.apply(read(APP, v=2))
    assert (await fleet.status(at=first.position)).stacks["s"].revision == 1
    with pytest.raises(reconvene.InputError, match="the log ends at position 4"):
        await fleet.status(at=5)


async def test_a_token_serves_its_own_node_only(fleet, tmp_path):
    await fleet.add_node("a")
    with pytest.raises(reconvene.InputError, match="this token is for node a, not b"):
        reconvene.Agent("b", broker="mqtt://127.0.0.1:1", dir=tmp_path, token=await fleet.token("a"))
