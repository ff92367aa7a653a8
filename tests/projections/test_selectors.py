import pytest

from reconvene.domain.errors import InputError
from reconvene.projections.selectors import matching, select
from reconvene.projections.state import NodeRecord, State

NODES = [
    NodeRecord("web1", ("web",), {"zone": "a", "port": 80, "live": True, "v": "1.10"}),
    NodeRecord("web2", ("web",), {"zone": "b", "port": "80", "live": False, "v": 1.1}),
    NodeRecord("web3", ("web", "db"), {"zone": "b c", "port": 1, "live": None}),
    NodeRecord("db", ("data",)),
    NodeRecord("fe80::1"),
]
STATE = State(nodes={node.name: node for node in NODES})


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("web2", "web2"),
        ("web", "web1 web2 web3"),
        ("all", "db fe80::1 web1 web2 web3"),
        ("db", "db"),
        ("group:db", "web3"),
        ("group:d*", "db web3"),
        ("fe80::1", "fe80::1"),
        ("web[!2], db", "db web1 web3"),
        ("!web2,web", "web1 web3"),
        (" web , ! web? , db ", "db"),
        ("!web", "db fe80::1"),
        ("zone=b", "web2"),
        ("zone = b c", "web3"),
        ("port=80", "web1 web2"),
        ("port=1", "web3"),
        ("live=true", "web1"),
        ("live=False,live=null", "web2 web3"),
        ("v=1.1", "web2"),
        ("web,!zone=a", "web2 web3"),
    ],
)
def test_what_is_selected(text, names):
    assert select(STATE, text) == names.split()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty term"),
        ("web,,db", "empty term"),
        ("!", "empty term"),
        ("web1 web2", "put commas"),
        ("!!web", "put commas"),
        ("zone!=a", "put commas"),
        ("=a", "put commas"),
        ("web,wbe1", "did you mean 'web1'"),
        ("web,!wbe1", "did you mean 'web1'"),
        ("group:dta", "did you mean 'data'"),
        ("zon=a", "did you mean 'zone'"),
        ("zone=q", "known: a, b, b c"),
        ("live=1", "unknown value of live"),
        ("x*", "matches no node"),
        ("web,!all", "matches no node"),
        pytest.param("web," * 1000 + "web", "at most", id="many"),
        pytest.param("w" * 70_000, "at most", id="long"),
        (["web"], "is text"),
    ],
)
def test_what_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        select(STATE, text)


def test_a_selector_outlasts_the_nodes_that_it_named():
    assert matching(STATE, "gone,web1") == ["web1"]
    assert matching(STATE, "gone") == []
