import pytest

from reconvene import InputError, RejectedError
from reconvene.domain import events as e
from reconvene.reconciler.commands import invitations
from tests.support.tabletop import Tabletop


class Door(Tabletop):
    def __init__(self, **terms):
        super().__init__()
        self.append([e.BrokerChosen("mqtts://broker:8883")])
        self.invite("i", **terms)

    def invite(self, id, groups=("web",), uses=None, expires=None, approve=False):
        self.append(invitations.invite(self.state, id, groups, uses, expires, approve, 100))

    def join(self, name, key="key", id="i", now=100):
        self.append(events := invitations.admit(self.state, id, name, key, now))
        return events

    def refuses(self, why, *arguments, **named):
        with pytest.raises((RejectedError, InputError), match=why):
            self.join(*arguments, **named)

    def restored_over(self, present):
        self.append([*invitations.kept_by_restore(self.state, present.state), e.LogRestored()])
        return self


def test_an_invitation_ends_in_three_ways_but_a_machine_that_was_let_in_may_ask_again():
    door = Door(uses=1, expires=10)
    door.refuses("expired", "a", now=110)
    door.join("a")
    door.refuses("used up", "b")
    door.append(invitations.revoke(door.state, "i"))
    door.refuses("revoked", "b")
    assert door.join("a", now=999) == []
    door.append([e.TokenRotated("a")])
    door.refuses("token replaced", "a")


def test_which_names_can_be_taken():
    door = Door()
    door.append([e.NodeAdded("seen", ("web",)), e.NodeOnline("seen", "session", "life")])
    door.append([e.NodeAdded("wide", ("db", "web")), e.NodeAdded("listed", ("web",), {"port": 1})])
    door.join("listed")
    assert door.state.nodes["listed"].vars == {"port": 1}
    refused = {
        "seen": "taken",
        "listed": "taken",
        "wide": "group db",
        "db": "of a group",
        "all": "of a group",
    }
    for name, why in (refused | {"reconvene~controller": "cannot name", "n" * 65: "64 bytes"}).items():
        door.refuses(why, name, "another key")


def test_only_the_operator_frees_a_name():
    door = Door()
    door.join("a")
    door.append([e.NodeRemoved("a")])
    door.invite("later")
    door.refuses("taken", "a", "new", "later")
    door.append([e.NodeAdded("a", ("web",))])
    door.refuses("taken", "a", "new")
    door.refuses("removed", "a")
    assert door.join("a", "new", "later")[-1].generation == 1


def test_approval_locks_a_listed_node_too():
    door = Door(approve=True)
    door.append([e.NodeAdded("listed", ("web",))])
    for name in ("listed", "new"):
        door.join(name)
        assert door.state.nodes[name].state == "locked"


def test_a_restore_keeps_uses_names_and_removals():
    present, backup = Door(uses=2), Door(uses=2)
    present.join("a")
    present.join("gone")
    present.append([e.NodeRemoved("gone"), e.NodeAdded("b"), e.NodeOnline("b", "session", "life")])
    backup.restored_over(present).refuses("used up", "c")
    assert (list(backup.state.nodes), backup.state.generations) == (["a"], {"gone": 1})
    assert backup.join("a") == []
    backup.invite("later")
    for name in ("a", "b", "gone"):
        backup.refuses("taken", name, "new", "later")


@pytest.mark.parametrize("terms", [{"groups": ()}, {"groups": ("a b",)}, {"uses": 0}, {"expires": 0}])
def test_bad_terms_are_refused(terms):
    with pytest.raises(InputError):
        Door(**terms)
