"""Requests to join from one who holds an invitation, given to the production controller in the simulator."""

import json
from base64 import b64encode

import anyio
from msgspec import inspect

from reconvene.domain import wire
from reconvene.domain.invitations import JoinRequest
from reconvene.projections.fold import fold_all
from tests.fuzz.mutations import spoil_bytes, vary
from tests.support.race import INVITATION, Race

_NAMES = ["a", "web-1", "all", "é" * 32, "é" * 33, "n" * 64, "n" * 65, "+", "#", "join~x", "CN=a,O=b"]


class _Preceded(Race):
    """The spoilt request arrives before those of the two machines."""

    def __init__(self, body):
        self._body = body
        super().__init__()

    async def join(self, process, transport):
        await anyio.sleep(1)
        up = INVITATION.topic("up")
        self.broker.send(up, wire.sign_body(INVITATION.secret, up, self._body))
        await anyio.sleep(1)
        await super().join(process, transport)


class JoinRequests:
    def __init__(self):
        self._key = bytes(range(64))
        self._sound = {"type": "join", "node": "c", "key": b64encode(self._key).decode(), "nonce": "once"}
        self.examples, self._kind = [json.dumps(self._sound).encode()], inspect.type_info(JoinRequest)

    def make(self, random):
        if (way := random.random()) < 0.3:
            return spoil_bytes(random, self.examples[0], self.examples)
        if way < 0.5:
            key = spoil_bytes(random, random.choice([self._key, bytes(64), b"\xff" * 64]), [self._key])
            return json.dumps(self._sound | {"key": b64encode(key).decode()}).encode()
        return json.dumps(vary(random, self._sound, self._kind, _NAMES)).encode()

    def read(self, data):
        race = _Preceded(data)
        events = race.log.events
        assert fold_all(events) and all(event.summary() for event in events)
        [joined] = [event.node for event in events if event.kind == "invitation_used"]
        assert [event.node for event in events if event.kind == "node_added"] == [joined]
        assert not set(joined) & set("/+#~\0\n"), "its name would change a topic, or a rule of the broker"
        return len(race.refusals) == 2
