"""A message that is rightly signed but malformed has its field named, and the token is not blamed."""

import json
import re

import pytest

from reconvene.domain import wire

STACK = "{stack: s, nodes: {a: {}}, steps: {work: {group: all, run: 'true'}}}"
REPORT = {"type": "report", "session": "s", "sequence": 1, "incarnation": "i"}
RESULT = {"outcome": "succeeded", "outputs": {"port": 80}}


def test_each_side_names_the_field(mosquitto_fleet, bystander):
    fleet = mosquitto_fleet
    fleet.apply(STACK)
    fleet.start("a")
    fleet.wait("s")
    token, client = wire.Token.parse(fleet.api.token("a")), bystander(fleet)
    progress = {"attempt": "x", "stack": "s", "step": "work", "result": RESULT}
    for way, message, reader, field in (
        ("up", REPORT | {"attempts": [progress]}, fleet.controller, "$.attempts[0].result.outputs"),
        ("down", {"type": "challenge", "nonce": 1}, fleet.agents["a"], "$.nonce"),
    ):
        topic = wire.topic(token.fleet, way, "a")
        client.publish([(topic, wire.sign_body(token.key, topic, json.dumps(message).encode()))])
        fleet.until(
            reader.output, lambda said, field=field: f"Expected `str`, got `int` - at `{field}" in said
        )
        assert not re.search("current token|this token", reader.output())


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (b'{"type":"fetch"}', "missing required field `ref`"),
        (b'{"type":"later"}', "'later' - at `$.type`"),
        (b'{"type":"' + b"\\n" * 9000 + b'"}', "- at `$.type`"),
        (b'{"type":"fetch",', "truncated"),
    ],
    ids=["missing", "unknown", "long", "cut"],
)
def test_the_cause_is_one_short_line(body, why):
    found = wire.read(b"key", "topic", wire.sign_body(b"key", "topic", body), wire.UP)
    assert why in found.why and len(found.why) < 500 and "\n" not in found.why
    assert wire.read(b"other", "topic", wire.sign_body(b"key", "topic", body), wire.UP) is None
