"""What one user cannot do to the server, or learn from it."""

import asyncio
import re
import threading

import httpx
import pytest

import reconvene
from reconvene.api.replay import replay_stack
from reconvene.reconciler.commands import apply
from tests.support.serving import bearer, served, server
from tests.support.tabletop import read
from tests.support.waiting import until_async

IDLE = "{stack: s, nodes: {a: {}}, steps: {one: {group: all, run: 'true'}}}"
KEPT_BACK = (r'"digest":"(\w{64})"', r'"sealed":"([^"]+)"', r'"word":"\\u0000([^:]+):')


def nested(levels):
    value = 1
    for _ in range(levels):
        value = {"k": value}
    return value


async def test_a_path_can_be_put_after_the_url_as_the_manual_does(tmp_path):
    async with served(tmp_path / "home") as (_, url, tokens), httpx.AsyncClient(trust_env=False) as http:
        assert (await http.get(f"{url}/v1/me", headers=bearer(tokens["read"]))).status_code == 200


@pytest.mark.parametrize("levels", [92, 900])
async def test_variables_nested_too_deeply_are_refused_here_and_there(tmp_path, levels):
    async with (
        served(tmp_path / "home") as (fleet, url, tokens),
        reconvene.connect(url, tokens["apply"]) as remote,
    ):
        for each in (fleet, remote):
            with pytest.raises(reconvene.InputError, match="deeper than the limit"):
                await each.add_node("deep", vars=nested(levels))
            with pytest.raises(reconvene.InputError, match="deeper than the limit"):
                await each.apply(reconvene.Stack(name="deep", steps={}, vars=nested(levels)))
            await each.add_node("fits", vars=nested(89))
            assert list((await each.status()).nodes) == ["fits"]


async def test_a_slow_plan_holds_up_only_its_own_users_plans(tmp_path, monkeypatch):
    preview, begun, release = apply.preview, [], threading.Event()

    def slow(state, stack, **options):
        begun.append(stack.name)
        assert stack.name == "other" or release.wait(60)
        return preview(state, stack, **options)

    monkeypatch.setattr(apply, "preview", slow)
    async with (
        served(tmp_path / "home") as (_, url, tokens),
        reconvene.connect(url, tokens["read"]) as reader,
        reconvene.connect(url, tokens["steer"]) as other,
    ):
        plans = asyncio.gather(reader.plan(read(IDLE)), reader.plan(read(IDLE)))
        try:
            await until_async(lambda: begun)
            await other.plan(reconvene.Stack(name="other", steps={}))
            assert begun == ["s", "other"]
        finally:
            release.set()
        assert [plan.stack for plan in await plans] == ["s", "s"]


def test_only_apply_is_given_hashes_and_sealed_texts(fleet):
    step = "{group: all, secret_outputs: [word], run: 'echo word=abracadabra >> $RECONVENE_OUTPUTS'}"
    fleet.api.set_secret("password", "open sesame")
    tokens = {role: fleet.api.add_user(role, role=role) for role in ("read", "steer", "apply")}
    fleet.apply(text := f"{{stack: s, nodes: {{a: {{}}}}, steps: {{one: {step}}}}}")
    fleet.start()
    fleet.wait("s")

    with server(fleet.home) as process:

        def ask(role, path):
            return httpx.get(f"{process.url}/v1/{path}", headers=bearer(tokens[role]), trust_env=False).text

        whole = ask("apply", "events")
        kept = [re.search(pattern, whole)[1] for pattern in KEPT_BACK]
        for role in ("read", "steer"):
            for told in (ask(role, "events"), ask(role, "subscription?follow=false")):
                assert '"secret_set"' in told
                assert [each for each in kept if each in told] == []

        async def as_a_reader():
            async with reconvene.connect(process.url, tokens["read"]) as remote:
                return await replay_stack(read(text), start=[each async for each in remote.events()], cuts=1)

        assert not asyncio.run(as_a_reader()).violations
