"""One trial for each rule. A breach is only ever read from a message or an effect, never from the clock."""

import shlex
from base64 import b64encode
from collections.abc import Awaitable, Callable
from hashlib import sha256

import msgspec

from reconvene.conformance.rules import BreachError, UndecidedError
from reconvene.conformance.stage import Json, Stage, result_in
from reconvene.domain import wire

CHUNK_BYTES = 600


async def _succeeds(stage: Stage, attempt: str) -> None:
    """Without that, what a script has left behind says nothing."""
    result = await stage.result(attempt)
    if result.outcome != "succeeded" or not stage.runs(attempt):
        raise UndecidedError(f"the check's script did not run: {result.outcome} {result.error}".strip())


async def _ignored(stage: Stage, assignment: Json, what: str) -> None:
    """The assignment has been sent, and has one order."""
    await stage.challenge()
    attempt = assignment["orders"][0]["attempt"]
    listed = any(each.attempt == attempt for report in stage.reports for each in report.attempts)
    if listed or stage.runs(attempt) or any(each.mark == assignment["mark"] for each in stage.reports):
        raise BreachError(f"it followed {what}")


async def plain_work(stage: Stage) -> None:
    """The stage judges the form and the sequence of every message."""
    await stage.assign(
        stage.order("good", 'echo number=1 >> "$RECONVENE_OUTPUTS"', outputs=["number"]),
        stage.order("bad", "echo no; exit 3"),
    )
    await _succeeds(stage, "good")
    await stage.result("bad")


async def forgeries(stage: Stage) -> None:
    ways = {
        "signed with another key": (bytes(32), stage.down),
        "signed for another topic": (stage.token.key, stage.up),
    }
    for index, (how, (key, topic)) in enumerate(ways.items()):
        forged = stage.assignment(stage.order(f"forged-{index}"))
        await stage.publish(wire.sign_body(key, topic, msgspec.json.encode(forged)))
        await _ignored(stage, forged, f"an assignment that was {how}")


async def novelties(stage: Stage) -> None:
    for body in (b"{", b"[]", b"{}", b"\xff", b'{"type":"assignment"}', b'{"type":"later"}'):
        await stage.publish(wire.sign_body(stage.token.key, stage.down, body))
    await stage.publish(b"")
    await stage.assign(stage.order("novel", later=1) | {"later": [1]}, later={"a": 1})
    await _succeeds(stage, "novel")


async def challenges(stage: Stage) -> None:
    await stage.challenge((await stage.challenge()).nonce)
    await stage.assign()
    await stage.challenge()


async def stale_sessions(stage: Stage) -> None:
    old = stage.latest.session
    await _restart(stage)
    before = stage.latest
    stale = stage.assignment(stage.order("stale"), session=old)
    await stage.send(stale)
    await _ignored(stage, stale, "an assignment for the session that it had before a restart")
    await stage.send({"type": "refusal", "session": old, "why": "outdated_journal"})
    if (await stage.challenge()).incarnation != before.incarnation:
        raise BreachError("it dropped its records at a refusal for an earlier session")


async def reordering(stage: Stage) -> None:
    late = stage.assignment(stage.order("late"))
    await stage.assign()
    await stage.send(late)
    await _ignored(stage, late, "an assignment that a later one had overtaken")


async def repeats(stage: Stage) -> None:
    order = stage.order("repeated")
    sent = await stage.assign(order)
    await stage.send(sent, sent)
    await _succeeds(stage, "repeated")
    await stage.send(sent)
    await stage.assign(order, stage.order("next"))
    await _succeeds(stage, "next")
    if (runs := stage.runs("repeated")) > 1:
        raise BreachError(f"it ran one attempt {runs} times")


async def lost_results(stage: Stage) -> None:
    order = stage.order("unheard")
    await stage.assign(order)
    await stage.result("unheard")
    first = next(each.sequence for each in stage.reports if result_in(each, "unheard"))
    await stage.assign(order, heard=first - 1)
    await stage.assign(heard=first - 1)
    if not result_in(await stage.challenge(), "unheard"):
        raise BreachError("it forgot a result that no assignment had heard")
    await stage.assign(order := stage.order("listed"))
    await stage.result("listed")
    await stage.assign(order)
    if not result_in(await stage.challenge(), "listed"):
        raise BreachError("it forgot a result whose attempt was still listed")


async def halts(stage: Stage) -> None:
    levels = ("hold", "stop")
    await stage.assign(*(stage.order(level) | {"halt": level} for level in levels))
    for level in levels:
        outcome = (await stage.result(level)).outcome
        if stage.runs(level):
            raise BreachError(f"it started an order whose halt was `{level}`")
        if outcome != "withdrawn":
            raise BreachError(f"it reported a halted order as `{outcome}`, and not as `withdrawn`")


async def _restart(stage: Stage) -> None:
    old = stage.latest.session
    await stage.start()
    if stage.latest.session == old:
        raise BreachError("it had the same session after a restart", 11)


async def kills(stage: Stage) -> None:
    stage.gate.touch()
    done = stage.order("done")
    begun = stage.order(
        "begun", f"while [ -e {shlex.quote(str(stage.gate))} ]; do sleep 0.1; done", repeatable=False
    )
    await stage.assign(done)
    await _succeeds(stage, "done")
    sent = await stage.assign(done, begun)
    await stage.until("a script to start", lambda: stage.runs("begun"))
    old = stage.latest.incarnation
    await _restart(stage)
    stage.gate.unlink()
    if stage.latest.incarnation != old:
        return
    if stage.latest.position < sent["position"]:
        raise BreachError("it kept its incarnation through a kill, but lost the position of a begun attempt")
    await stage.assign(done, begun)
    for attempt, what in (("done", "had finished"), ("begun", "had begun and was not repeatable")):
        await stage.result(attempt)
        if stage.runs(attempt) > 1:
            raise BreachError(f"it kept its incarnation through a kill, but reran an attempt that {what}")


async def unanswered(stage: Stage) -> None:
    if not (await stage.challenge()).wants_answer:
        raise BreachError("it wanted no answer before its first assignment")
    await stage.assign(stage.order("held"))
    await stage.result("held")
    await stage.challenge()
    if any(result_in(each, "held") and not each.wants_answer for each in stage.reports):
        raise BreachError("it wanted no answer while it held a result")


async def lost_chunks(stage: Stage) -> None:
    """The first fetch is lost. Each later one gets the first chunk again before its own, which comes twice."""
    order = stage.order("large", f"# {'.' * 2 * CHUNK_BYTES}\nexit 0")
    action = order["work"]["actions"][0]
    data = action["script"].encode()
    ref = action["script"] = f"@sha256:{sha256(data).hexdigest()}"

    def chunk(offset: int) -> Json:
        part = b64encode(data[offset : offset + CHUNK_BYTES]).decode()
        return {"type": "chunk", "ref": ref, "offset": offset, "size": len(data), "data": part}

    await stage.assign(order)
    seen = 1

    def has_news() -> bool:
        return len(stage.fetches) > seen or bool(result_in(stage.latest, "large"))

    while await stage.until("another fetch, or a result", has_news) and len(stage.fetches) > seen:
        fetch, seen = stage.fetches[seen], seen + 1
        if fetch.ref != ref:
            raise BreachError(f"it fetched {fetch.ref[:80]!r}, and not {ref!r}")
        if fetch.offset % CHUNK_BYTES or fetch.offset > len(data):
            raise BreachError(f"it fetched from byte {fetch.offset}, where no chunk had ended")
        await stage.send(chunk(0), chunk(fetch.offset), chunk(fetch.offset))
    await _succeeds(stage, "large")


async def broker_restart(stage: Stage) -> None:
    await stage.assign()
    await stage.link.aclose()
    await stage.start_broker()
    heard = len(stage.reports)
    await stage.until("a report through the restarted broker", lambda: len(stage.reports) > heard)
    await stage.challenge()


TRIALS: dict[int, Callable[[Stage], Awaitable[None]]] = {
    1: plain_work,
    2: forgeries,
    3: novelties,
    4: challenges,
    5: plain_work,
    6: stale_sessions,
    7: reordering,
    8: repeats,
    9: lost_results,
    10: halts,
    11: kills,
    12: unanswered,
    13: lost_chunks,
    14: broker_restart,
}
