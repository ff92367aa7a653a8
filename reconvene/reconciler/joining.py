"""A new machine's side of joining.

Its key is on disk before it asks, so after a cut it asks as the same machine. Its token is written last, and
marks the join as done.
"""

import logging
from itertools import count

import anyio

from reconvene.domain import wire
from reconvene.domain.errors import LinkError, RejectedError
from reconvene.domain.invitations import Invitation, JoinAnswer, JoinRequest
from reconvene.reconciler.pacing import back_off
from reconvene.reconciler.ports import Sources, Transport
from reconvene.reconciler.ports.joining import JoinerKeys, Papers

KEY, CERTIFICATE, AUTHORITY, TOKEN = "node.key", "node.crt", "ca.crt", "node.token"
BROKER, NAME = "broker", "name"

_FIRST_WAIT_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 15.0
_QUIET_TRIES = 2

log = logging.getLogger("reconvene")


async def join_fleet(
    invitation: Invitation,
    name: str,
    transport: Transport,
    papers: Papers,
    keys: JoinerKeys,
    sources: Sources,
) -> None:
    """Ask until the controller answers. Raises `RejectedError` if it refuses."""
    if not (key := papers.read(KEY)):
        await papers.write(KEY, key := keys.new())
    await papers.write(NAME, name)
    request = JoinRequest(name, keys.public(key), sources.new_id())
    answer = await _ask(invitation, request, key, transport, keys, sources)
    if answer.refusal:
        await papers.write(NAME, "")
        raise RejectedError(f"the controller refused to let {name} join: {answer.refusal}")
    await papers.write(AUTHORITY, invitation.authority)
    await papers.write(CERTIFICATE, answer.certificate)
    await papers.write(BROKER, f"{invitation.broker}\n")
    await papers.write(TOKEN, f"{answer.token}\n")
    log.info("joined as %s", name)


async def _ask(
    invitation: Invitation,
    request: JoinRequest,
    key: str,
    transport: Transport,
    keys: JoinerKeys,
    sources: Sources,
) -> JoinAnswer:
    up, trouble = invitation.topic("up"), ""
    while True:
        try:
            async with transport.connect(invitation.topic("down")) as connection:
                for tries in count():
                    if tries == _QUIET_TRIES:
                        log.warning("no controller answers at %s; asking again", transport)
                    await connection.publish([(up, wire.sign(invitation.secret, up, request))])
                    wait = back_off(tries, _FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS, sources.random())
                    with anyio.move_on_after(wait):
                        while True:
                            for _, reply in await connection.receive():
                                if answer := keys.open(key, invitation.controller, request, reply):
                                    return answer
        except LinkError as error:
            if trouble != (trouble := str(error)):
                log.warning("%s; trying again", trouble)
        await anyio.sleep(_FIRST_WAIT_SECONDS * (1 + sources.random()))
