import asyncio
import subprocess
import sys
from contextlib import suppress

import pytest
from msgspec.structs import replace

from reconvene.adapters.etcd import EtcdDriver
from reconvene.domain.errors import ActionError
from reconvene.domain.quorum import Change, Cluster, Endpoint
from reconvene.domain.spec import Tls
from reconvene.projections.quorum.changes import next_change
from tests.support.certificates import Authority
from tests.support.etcd import Etcd
from tests.support.waiting import until_async

driver = EtcdDriver()


@pytest.fixture
def etcd(tmp_path):
    with Etcd(tmp_path) as members:
        yield members


@pytest.fixture
def secure_etcd(tmp_path, authority):
    with Etcd(tmp_path, authority) as members:
        yield members


async def seen(cluster, condition):
    async def look():
        observed = await driver.observe(cluster)
        return condition(observed) and observed

    return await until_async(look)


async def make(cluster, operation, member):
    """Retry, as the agent does: etcd refuses changes for a while after any peer has connected."""

    async def accepted():
        with suppress(ActionError):
            await driver.apply(cluster, Change(operation, member.name, member.peer_url))
            return True

    await until_async(accepted)


def healthy(observed):
    return {member.name for member in observed.members if member.healthy}


async def test_a_dead_member_is_replaced_over_tls_and_the_cluster_stays_writable(secure_etcd):
    one, two, dead = secure_etcd.found(3)
    new = secure_etcd.member()
    cluster = secure_etcd.cluster()
    dead.kill()
    await seen(cluster, lambda o: o.voters == 3 and healthy(o) == {"m1", "m2"})

    await make(cluster, "remove", dead)
    await make(cluster, "add", new)
    await make(cluster, "add", new)
    added = (await seen(cluster, lambda o: o.at(new.peer_url))).at(new.peer_url)
    assert (added.name, added.learner, added.healthy) == ("", True, False)
    with pytest.raises(ActionError, match="cannot promote m4"):
        await driver.apply(cluster, Change("promote", "m4", new.peer_url))
    await until_async(lambda: one.put(b"while", b"joining"))

    new.start([one, two, new], "existing")
    assert (await seen(cluster, lambda o: healthy(o) == {"m1", "m2", "m4"})).voters == 2
    await make(cluster, "promote", new)
    await make(cluster, "promote", new)
    await make(cluster, "transfer", new)
    observed = await seen(cluster, lambda o: o.healthy == 3 and o.at(new.peer_url).leader)
    assert [m.peer_url for m in observed.members] == sorted(m.peer_url for m in (one, two, new))
    assert sum(member.leader for member in observed.members) == 1
    await until_async(lambda: new.put(b"after", b"joining"))


async def test_frozen_members_are_unhealthy_and_so_is_a_voter_left_without_a_leader(etcd):
    one, two, three = etcd.found(3)
    await seen(etcd.cluster([one]), lambda o: o.healthy == 3)  # found through their own client URLs
    three.freeze()
    assert (await seen(etcd.cluster(), lambda o: healthy(o) == {"m1", "m2"})).has_quorum
    two.kill()
    three.kill()
    observed = await seen(etcd.cluster(), lambda o: o.voters == 3 and not healthy(o))
    assert not any(member.leader for member in observed.members)
    with pytest.raises(ActionError, match="cannot remove m2"):
        await driver.apply(etcd.cluster(), Change("remove", "m2", two.peer_url))


async def test_a_stray_cluster_at_one_endpoint_is_not_taken_for_the_group(etcd):
    one, _ = etcd.found(2)
    (stray,) = etcd.found(1)
    await seen(etcd.cluster(), lambda o: o.voters == 2 and healthy(o) == {"m1", "m2"})
    await seen(etcd.cluster([one, stray]), lambda o: "different etcd clusters" in o.error)


async def test_a_removal_by_id_spares_another_member_at_the_same_address(etcd):
    etcd.found(1)
    new = etcd.member()
    await make(etcd.cluster(), "add", new)
    await driver.apply(etcd.cluster(), Change("remove", new.name, new.peer_url, member_id="12345"))
    await seen(etcd.cluster(), lambda o: o.at(new.peer_url))


async def test_tls_faults_are_named_in_words_that_do_not_change(secure_etcd, tmp_path):
    secure_etcd.found(1)
    tls = secure_etcd.tls
    foreign = Authority(tmp_path / "foreign")
    for wrong, words in [
        (Tls(ca=tls.ca), "check tls.cert and tls.key"),
        (replace(tls, ca=str(foreign.ca)), "not trusted"),
        (replace(tls, key=str(foreign.client().key)), "key that fits"),
        (replace(tls, cert="absent.crt"), "absent.crt, which is missing"),
    ]:
        cluster = replace(secure_etcd.cluster(), tls=wrong)
        first = await seen(cluster, lambda o, words=words: words in o.error)
        await seen(cluster, lambda o, first=first: o == first)


async def test_with_no_member_up_the_observation_says_why(etcd):
    down = etcd.member()
    endpoints = (*etcd.cluster().endpoints, Endpoint("typo", "peer", "nonsense"))
    expected = f"{down.client_url} refuses connections; nonsense is not an http or https URL"
    observed = await seen(Cluster("etcd", "etcd", endpoints), lambda o: o.error == expected)
    assert observed.members == ()


def test_the_agents_adapters_load_no_http_client_until_one_is_needed():
    code = "import sys, reconvene.adapters.etcd, reconvene.adapters.journal; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "reconvene.adapters.host" in loaded
    assert not {"http.client", "urllib.request"} & set(loaded)


def reached_at(cluster, url):
    return replace(cluster, endpoints=(replace(cluster.endpoints[0], client_url=url),))


async def test_members_without_a_gateway_are_not_taken_for_lost(etcd):
    members = [etcd.member() for _ in range(3)]
    for member, gateway in zip(members, (True, False, False), strict=True):
        member.start(members, config_file={"enable-grpc-gateway": gateway})
    await until_async(lambda: members[0].put(b"quorum", b"stands"))
    for cluster, voters in ((etcd.cluster(), 3), (etcd.cluster(members[1:]), 0)):
        observed = await seen(
            cluster, lambda o, n=voters: o.voters == n and "(like 1 more) is etcd" in o.error
        )
        why = next_change(observed, []).text
        assert "enable-grpc-gateway: true" in why
        assert "quorum is lost" not in why


async def test_a_wrong_scheme_or_port_is_named(etcd, tmp_path, authority):
    (plain,) = etcd.found(1)
    (folder := tmp_path / "secure").mkdir()
    with Etcd(folder, authority) as secure_etcd:
        (secure,) = secure_etcd.found(1)
        for url, words in [
            (plain.client_url.replace("http", "https"), "whether it wants http)"),
            (secure.client_url.replace("https", "http"), "wants https"),
            (plain.peer_url, "a peer port has none"),
            (f"{plain.client_url}/elsewhere", "is not etcd"),
        ]:
            assert words in (await driver.observe(reached_at(secure_etcd.cluster(), url))).error


async def test_a_server_of_another_protocol_is_named(etcd):
    async def greet(reader, writer):
        await reader.readuntil(b"{}")
        writer.write(b"SSH-2.0-server\r\n")
        writer.close()

    etcd.member()
    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        assert "does not speak HTTP" in (await driver.observe(reached_at(etcd.cluster(), url))).error


@pytest.mark.parametrize("kind", ["etcd", "secure_etcd"])
async def test_authentication_is_named(kind, request):
    etcd = request.getfixturevalue(kind)
    (member,) = etcd.found(1)
    assert member.ask("auth/user/add", seconds=60, name="root", password="secret")
    assert member.ask("auth/role/add", seconds=60, name="root")
    assert member.ask("auth/user/grant", seconds=60, user="root", role="root")
    assert member.ask("auth/enable", seconds=60)
    new = etcd.member()
    with pytest.raises(ActionError, match="has authentication enabled"):
        await driver.apply(etcd.cluster(), Change("add", new.name, new.peer_url))
