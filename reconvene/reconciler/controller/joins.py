"""Takes the requests of machines that hold an invitation, and answers each once the log has the decision."""

import logging
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from reconvene.domain import events as e
from reconvene.domain import wire
from reconvene.domain.errors import InputError, RejectedError
from reconvene.domain.invitations import USER_PREFIX, JoinAnswer, JoinRequest, secret_of
from reconvene.domain.limits import JOIN_REQUEST_BYTES, WAITING_JOINS
from reconvene.projections.planner.survey import Cache
from reconvene.projections.state import State
from reconvene.reconciler.commands.invitations import admit
from reconvene.reconciler.ledger import Decider
from reconvene.reconciler.ports import Sources
from reconvene.reconciler.ports.joining import Authority

Commit = Callable[[Decider], Awaitable[object]]

_REQUEST = msgspec.json.Decoder(JoinRequest)

log = logging.getLogger("reconvene")


class Joins:
    """It keeps nothing that matters: a joiner asks until it is answered."""

    def __init__(self, fleet_key: bytes, authority: Authority, sources: Sources) -> None:
        self._key, self._authority, self._sources = fleet_key, authority, sources
        self.waiting: dict[str, dict[JoinRequest, None]] = {}
        """By invitation."""

    def receive(self, topic: str, payload: bytes) -> bool | wire.Malformed | None:
        """True for a request that is signed with its invitation's secret, or else what is wrong with such a one."""
        user = topic.rpartition("/")[2]
        if not user.startswith(USER_PREFIX) or len(payload) > JOIN_REQUEST_BYTES:
            return False
        id = user.removeprefix(USER_PREFIX)
        request = wire.read(secret_of(self._key, id), topic, payload, _REQUEST)
        if not isinstance(request, JoinRequest):
            return request
        if len(queue := self.waiting.setdefault(id, {})) < WAITING_JOINS:
            queue[request] = None
        return True

    async def answer(self, commit: Commit, cache: Cache) -> list[tuple[str, bytes]]:
        """Answer one request of each invitation, so that no holder can keep the others, or the fleet, waiting."""
        replies = []
        for id, queue in list(self.waiting.items()):
            del queue[request := next(iter(queue))]
            if not queue:
                del self.waiting[id]
            if self._authority.can_answer(request):
                answer = await self._decide(id, request, commit, cache)
                topic = wire.topic(wire.fleet_id(self._key), "down", USER_PREFIX + id)
                replies.append((topic, self._authority.reply(request, answer)))
        return replies

    async def _decide(self, id: str, request: JoinRequest, commit: Commit, cache: Cache) -> JoinAnswer:
        refusal, generation = "", 0

        def decide(state: State) -> Sequence[e.Event]:
            nonlocal refusal, generation
            refusal, generation = "", state.generations.get(request.node, 0)
            try:
                return admit(state, id, request.node, request.key.hex(), self._sources.now(), cache)
            except (InputError, RejectedError) as error:
                refusal = str(error)
                return []

        await commit(decide)
        if refusal:
            log.warning("%r may not join: %s", request.node, refusal)
            return JoinAnswer(refusal)
        token = wire.Token.issue(self._key, request.node, generation)
        return JoinAnswer(token=token.text, certificate=self._authority.certify(request))
