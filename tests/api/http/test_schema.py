"""The real server keeps to its OpenAPI document, whatever it is sent."""

import json
from contextlib import suppress
from unittest import SkipTest

import httpx
import hypothesis
import jsonschema_rs
import requests
import schemathesis
from hypothesis import strategies
from schemathesis import checks
from schemathesis.generation import GenerationMode

from tests.support.serving import bearer, served, server
from tests.support.soak import SOAK
from tests.support.tabletop import read

STACK = "{stack: s, nodes: {a: {}}, vars: {v: 1}, steps: {one: {group: all, run: 'true', env: {V: '${{ vars.v }}'}}}}"
KNOWN = {"stack": "s", "step": "one", "node": "a", "name": "a", "selector": "a"}
CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def test_no_request_gets_a_server_error_or_a_reply_outside_the_document(fleet):
    for v in (1, 2):
        fleet.apply(STACK, {"v": v})
    headers = bearer(fleet.api.add_user("ada", role="apply"))
    with server(fleet.home) as process, requests.Session() as session:
        session.trust_env = False
        document = session.get(f"{process.url}/v1/openapi.json", headers=headers).json()
        schema = schemathesis.openapi.from_dict(document)
        schema.validate()
        answered = set()

        def send(case, described):
            sent = case.as_transport_kwargs(base_url=process.url, headers=headers)
            with session.request(**sent, stream=True, allow_redirects=False, timeout=60) as reply:
                if reply.headers["content-type"] == "application/x-ndjson":
                    line = described["responses"]["200"]["content"]["application/x-ndjson"]["schema"]
                    valid = jsonschema_rs.validator_for(line | {"components": document["components"]})
                    for text in reply.iter_lines(None):
                        valid.validate(said := json.loads(text))
                        if not said or described["operationId"] in ("watch", "missing"):
                            break  # it may never end
                else:
                    case.validate_response(reply, checks=CHECKS)
                if reply.status_code == 200:
                    answered.add(described["operationId"])

        for operation in (each.ok() for each in schema.get_all_operations()):
            for mode in GenerationMode if SOAK else [GenerationMode.POSITIVE]:
                try_many(operation, mode, send)
    assert answered >= {"status", "events", "history", "pause", "add_node", "gc"}
    assert "Traceback" not in process.output()


def try_many(operation, mode, send):
    @hypothesis.settings(
        max_examples=25 if SOAK else 4,
        derandomize=not SOAK,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(operation.as_strategy(mode), strategies.booleans())
    def one(case, invented):
        if not invented:  # names that exist take the request further
            for part in (case.path_parameters, case.query, case.body):
                if isinstance(part, dict):
                    part |= {key: name for key, name in KNOWN.items() if isinstance(part.get(key), str)}
        send(case, operation.definition.raw)

    with suppress(hypothesis.errors.Unsatisfiable, SkipTest):  # some take nothing that could be wrong
        one()


async def test_a_request_that_cannot_be_right_gets_an_error_that_says_why(tmp_path):
    deep = '{"name": "b", "vars": {"v": ' + "[" * 900 + "]" * 900 + "}}"
    async with (
        served(tmp_path / "home") as (fleet, url, tokens),
        httpx.AsyncClient(base_url=url, headers=bearer(tokens["apply"]), trust_env=False) as http,
    ):
        await fleet.apply(read("{stack: s, nodes: {a: {}}, steps: {one: {group: all, run: x}}}"))
        for verb, path, body, status, cause in (
            ("GET", "/v1/nothing", None, 404, "no route '/v1/nothing'"),
            ("GET", "/v1/gc", None, 405, "does not take GET"),
            ("GET", "/v1/status?stak=s", None, 400, "unknown field `stak`"),
            ("GET", "/v1/stacks/s/wait?timeout=nan", None, 400, "not nan"),
            ("GET", '/v1/stacks/s/steps/one/logs?node=a&resume={"since":-5}', None, 400, "`resume`"),
            ("POST", "/v1/stacks/s/cancel?force=true", None, 400, "go in its body"),
            ("POST", "/v1/nodes", b'{"name": "\xff"}', 400, "UTF-8"),
            ("POST", "/v1/nodes", deep, 400, "100 levels"),
        ):
            reply = await http.request(verb, path, content=body)
            assert reply.status_code == status and cause in reply.json()["error"]["message"], path
        assert list(await fleet.nodes()) == ["a"]
