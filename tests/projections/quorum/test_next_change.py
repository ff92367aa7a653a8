"""The decisions about a cluster, one row each.

A cluster is written as its members. After a name, `*` is the leader, `!` unhealthy and `~` a learner.
Among the seats, `-` is leaving, `+` a newcomer, `?` one whose agent is offline, and `_` is not deployed yet.
"""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconvene.domain.quorum import Admission, Change, Endpoint, Member, Observation, may_disrupt
from reconvene.domain.reasons import reason
from reconvene.projections.quorum.changes import Seat, next_change


def cluster(text):
    return Observation(
        tuple(
            Member(word[0], f"peer://{word[0]}", word[0], "~" in word, "!" not in word, "*" in word)
            for word in text.split()
        )
    )


def seats(text):
    def seat(word):
        endpoint = Endpoint(word[0], f"peer://{word[0]}", f"client://{word[0]}")
        admission = None if {"+", "?"} & set(word) else Admission(endpoint, "disk", "voter")
        obstacle = reason("newcomer", who=word[0]) if "?" in word else None
        return Seat(endpoint, admission, "-" not in word, "_" not in word, obstacle)

    return [seat(word) for word in text.split()]


def told(decision):
    if isinstance(decision, Change):
        return f"{decision.operation} {decision.node}"
    return decision and decision.text


@pytest.mark.parametrize(
    ("observed", "wanted", "decision"),
    [
        # As wanted
        ("a* b c", "a b c", None),
        ("a* b c!", "a b c", None),
        ("a* b c x", "a b c", None),
        # Joining
        ("a*", "a b+ c+", "add b"),
        ("a* b~!", "a b_ c+", "b is being made ready"),
        ("a* b~!", "a b c+", "learner b is deployed, but does not answer"),
        ("a* b~", "a b c+", "promote b"),
        ("a* b c", "a b c d? e+", "add e"),
        ("a* b c", "a b c d?", "d cannot join until its agent is online"),
        ("a* b c", "a b c?", "c cannot join until its agent is online"),
        ("a* b c!", "a b c d+", "adding d is not safe: 2 of 3 voters are healthy, and 3 must stay so"),
        ("a* b c! d~", "a b c d", "promote d"),
        # Replacing: the dead go first, and the living last
        ("a* b c!", "a b c- d+", "remove c"),
        ("a* b c!", "a b c- d?", "remove c"),
        ("a* b c", "a b c- d+", "add d"),
        ("a* b c", "a b c- d?", "d cannot join until its agent is online"),
        ("a* b c d", "a b c- d", "remove c"),
        ("a* b c d e", "a b c d e- f?", "remove e"),
        # Leaving
        ("a* b c d~", "a b c d-", "remove d"),
        ("a* b c", "a- b c", "transfer b"),
        ("a* b! c d e", "a- b c d e", "transfer c"),
        ("a* b c", "a- b- c", "remove b"),
        ("a* b c!", "a b- c", "removing b is not safe: 2 of 3 voters are healthy, and 2 must stay so"),
        ("a* b c!", "a b- c-", "remove c"),
        ("a* b c d e!", "a b c d- e", "remove d"),
        (
            "a* b c d! e!",
            "a b c- d e",
            "removing c is not safe: 3 of 5 voters are healthy, and 3 must stay so",
        ),
        ("a* b", "a b-", "remove b"),
        ("a*", "a-", "a is the cluster's last voter"),
        # Nothing is changed without a majority
        ("a b! c!", "a b- c- d+", "quorum is lost: 1 of 3 voters are healthy, and 2 are needed"),
        ("a b! c~", "a b c", "quorum is lost: 1 of 2 voters are healthy, and 2 are needed"),
    ],
)
def test_the_next_change(observed, wanted, decision):
    assert told(next_change(cluster(observed), seats(wanted))) == decision


def test_a_node_that_is_a_member_under_another_address_is_not_added_again():
    observed = Observation((*cluster("a* b").members, Member("c", "peer://c.example", "c", healthy=True)))
    assert next_change(observed, seats("a b c+")).kind == "mismatch"


@pytest.mark.parametrize(
    ("observed", "spared"),
    [
        ("a", "a"),
        ("a b", "ab"),
        ("a b!", "b"),
        ("a b c", "abc"),
        ("a b c!", "c"),
        ("a b c! d~", "cd"),
        ("a b c d!", "d"),
        ("a b c d e!", "abcde"),
        ("a b c d! e!", "de"),
    ],
)
def test_who_may_be_restarted(observed, spared):
    seen = cluster(observed)
    assert "".join(each.name for each in seen.members if may_disrupt(seen, each.peer_url)) == spared


@given(
    st.lists(st.tuples(st.sampled_from(["", "!", "~", "~!", "*", None]), st.sampled_from("=-_")), max_size=7)
)
def test_no_change_costs_the_majority(nodes):
    members = {name: mark for name, (mark, _) in zip("abcdefg", nodes, strict=False) if mark is not None}
    wanted = (
        name + (fate if name in members else "+") for name, (_, fate) in zip("abcdefg", nodes, strict=False)
    )
    change = next_change(cluster(" ".join(map("".join, members.items()))), seats(" ".join(wanted)))
    if isinstance(change, Change):
        match change.operation:
            case "add":
                members[change.node] = "~!"
            case "promote":
                members[change.node] = members[change.node].replace("~", "")
            case "remove":
                del members[change.node]
        assert cluster(" ".join(map("".join, members.items()))).has_quorum
