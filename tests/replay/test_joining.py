"""Two machines race for an invitation's last use, on the production loops, and the power fails at each point."""

from functools import partial

import pytest

from reconvene.adapters.joining.authority import FleetAuthority
from reconvene.adapters.joining.replies import MachineKeys
from reconvene.domain.invitations import JoinAnswer, JoinRequest
from tests.support.race import AUTHORITY, INVITATION, MACHINES, Race


@pytest.mark.parametrize("victims", [("controller",), MACHINES, ("controller", *MACHINES)])
def test_no_cut_loses_the_node_or_a_use(victims):
    points = Race().points
    assert {"after node.key", "after a commit", "before node.token"} <= set(points)
    for cut in range(1, len(points) + 1):
        Race(cut, victims).check()


def test_nor_does_a_bad_network_or_a_failing_store():
    for seed in range(10):
        Race(seed=seed, faults=0.3).check()


def test_a_reply_is_good_only_for_its_request_and_from_its_controller():
    keys, answer = MachineKeys(), JoinAnswer(token="the token")
    own, other = keys.new(), keys.new()
    request = JoinRequest("a", keys.public(own), "nonce")
    opened = partial(keys.open, own, INVITATION.controller, request)
    reply = AUTHORITY.reply(request, answer)
    assert opened(reply) == answer
    assert b"the token" not in reply
    assert opened(FleetAuthority(bytes(32)).reply(request, answer)) is None
    assert opened(AUTHORITY.reply(JoinRequest("a", request.key, "earlier"), answer)) is None
    assert opened(reply[:-1]) is opened(b"") is None
    with pytest.raises(Exception, match="another key"):
        keys.open(other, INVITATION.controller, request, reply)
    assert not any(
        AUTHORITY.can_answer(JoinRequest("a", key, "")) for key in (b"", bytes(64), request.key * 2)
    )
