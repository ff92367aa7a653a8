"""Joining parts, and lists that travel as differences."""

from reconvene.domain.limits import JOINING_BYTES, MIB
from reconvene.domain.messages import Difference, Part, ServiceHealth
from reconvene.reconciler.listings import service_listing
from reconvene.reconciler.parts import Joiner


def test_parts_join_in_any_order_and_only_with_those_of_their_topic():
    joiner = Joiner()
    for topic, index, data in [
        ("t", 2, b"c"),
        ("t", 0, b"a"),
        ("t", 0, b"a"),
        ("u", 1, b"x"),
        ("t", 7, b"y"),
    ]:
        assert joiner.join(topic, Part("m", index, 3, data), 0) is None
    assert joiner.join("t", Part("m", 1, 3, b"b"), 0) == b"abc"


def test_the_oldest_unfinished_message_gives_way():
    joiner, data, last = Joiner(), bytes(MIB), JOINING_BYTES // MIB
    for name in range(last + 1):
        joiner.join("t", Part(str(name), 0, 2, data), 0)
    assert joiner.join("t", Part("0", 1, 2, b"!"), 0) is None
    assert joiner.join("t", Part(str(last), 1, 2, b"!"), 0) == data + b"!"


def test_a_difference_adds_changes_and_removes():
    sender, receiver = service_listing(), service_listing()
    first = tuple(ServiceHealth(name, "1") for name in "abcde")
    assert receiver.unpack(*sender.pack(first)) == first
    sender.held = receiver.held
    news = (ServiceHealth("e", "1", up=False), ServiceHealth("f", "2"))
    items, difference = sender.pack(first[1:4] + news)
    assert (items, difference.gone) == (news, ("a",))
    assert receiver.unpack(items, difference) == first[1:4] + news
    assert receiver.unpack((), Difference("new", "unknown")) is None
