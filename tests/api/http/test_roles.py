"""Who may use each route of the real server, and what no route tells."""

import base64
from pathlib import Path

import httpx
import pytest
from starlette.routing import Router

import reconvene
from reconvene.adapters.home import Home
from reconvene.api.http.routes import routes
from tests.support.serving import bearer, served, server
from tests.support.waiting import until_async

ANYONE = {"nobody", "expired", "read", "steer", "apply"}
USERS = {"read", "steer", "apply"}
STEERERS = {"steer", "apply"}
APPLIERS = {"apply"}

STEP = {"group": "all", "do": [{"action": "run", "script": "true"}]}
OTHER = {"stack": {"name": "other", "steps": {"one": STEP}}}
STATIC = Path(reconvene.__file__).parent / "adapters/web/static"
ABOUT = {"stack": "s", "step": "one", "node": "a", "revision": 2}
REQUESTS = [
    # The route, who may use it, and a query or a body that it understands.
    ("GET /", ANYONE, None),
    *((f"GET /{file.name}", ANYONE, None) for file in STATIC.iterdir() if file.name != "index.html"),
    ("GET /api/pulse", USERS, None),
    ("GET /api/fleet", USERS, None),
    ("GET /api/search", USERS, None),
    ("GET /api/board", USERS, ABOUT),
    ("GET /api/timeline", USERS, ABOUT),
    ("GET /api/node", USERS, ABOUT),
    ("GET /api/absences", USERS, ABOUT),
    ("GET /api/revisions", USERS, ABOUT),
    ("GET /api/changes", USERS, ABOUT),
    ("GET /api/rollout", USERS, ABOUT),
    ("GET /api/task", USERS, ABOUT),
    ("GET /api/steering", USERS, ABOUT),
    ("GET /api/position", USERS, {"before": 1}),
    ("GET /v1/openapi.json", USERS, None),
    ("GET /v1/me", USERS, None),
    ("GET /v1/status", USERS, None),
    ("GET /v1/summary", USERS, None),
    ("GET /v1/controller", USERS, None),
    ("GET /v1/controller/silence", USERS, None),
    ("GET /v1/nodes", USERS, None),
    ("GET /v1/events", USERS, None),
    ("GET /v1/subscription", USERS, {"follow": "false"}),
    ("GET /v1/stacks/{stack}/history", USERS, None),
    ("GET /v1/stacks/{stack}/diff", USERS, {"old": 1, "new": 2}),
    ("GET /v1/stacks/{stack}/why", USERS, None),
    ("GET /v1/stacks/{stack}/wait", USERS, {"timeout": 0}),
    ("GET /v1/stacks/{stack}/watch", USERS, {"revision": 1}),
    ("GET /v1/stacks/{stack}/steps/{step}/logs", USERS, {"node": "a"}),
    ("POST /v1/plan", USERS, OTHER),
    ("POST /v1/stacks/{stack}/pause", STEERERS, None),
    ("POST /v1/stacks/{stack}/cancel", STEERERS, None),
    ("POST /v1/stacks/{stack}/resume", STEERERS, None),
    ("POST /v1/stacks/{stack}/retry", STEERERS, None),
    ("POST /v1/stacks/{stack}/steps/{step}/approve", STEERERS, None),
    ("POST /v1/nodes/lock", STEERERS, {"name": "a"}),
    ("POST /v1/signals", STEERERS, {"attempt": "x"}),
    ("POST /v1/signals", STEERERS, {"attempt": "x", "fail": True, "outputs": {}}),
    ("POST /v1/signals", APPLIERS, {"attempt": "x", "outputs": {"port": ""}}),
    ("POST /v1/nodes/unlock", APPLIERS, {"name": "a"}),
    ("POST /v1/nodes/accept", APPLIERS, {"name": "a"}),
    ("POST /v1/nodes", APPLIERS, {"name": "b"}),
    ("POST /v1/nodes/remove", APPLIERS, {"name": "b", "force": True}),
    ("POST /v1/execs", APPLIERS, {"selector": "a", "command": ["true"]}),
    ("POST /v1/execs/{exec}/stop", APPLIERS, None),
    ("POST /v1/stacks/{stack}/steps/{step}/rerun", APPLIERS, None),
    ("POST /v1/stacks/{stack}/steps/{step}/resolve", APPLIERS, {"node": "a", "done": True}),
    ("POST /v1/apply", APPLIERS, OTHER),
    ("POST /v1/stacks/{stack}/rollback", APPLIERS, {"to": 1}),
    ("POST /v1/stacks/{stack}/delete", APPLIERS, None),
    ("POST /v1/invitations/{id}/revoke", APPLIERS, None),
    ("PUT /v1/secrets/{name}", APPLIERS, {"value": "the-second-hidden-value"}),
    ("POST /v1/content/missing", APPLIERS, {"hashes": []}),
    ("POST /v1/content", APPLIERS, None),
    ("POST /v1/gc", APPLIERS, None),
    ("POST /v1/verify", APPLIERS, None),
]
NAMES = {"stack": "s", "step": "one", "exec": "x", "id": "x", "name": "password"}
STACK = """
stack: s
nodes: {a: {}}
vars: {v: 1}
steps:
  one:
    group: all
    env: {PASSWORD: "${{ secrets.password }}"}
    secret_outputs: [made]
    do:
      - file: {path: conf, content: "${{ vars.v }} ${{ secrets.password }}"}
      - run: echo "it is $PASSWORD"; echo "made=$(echo dloter | rev)-output" >> "$RECONVENE_OUTPUTS"
"""


async def ask(http, route, given, token):
    """The status, and the text with the headers."""
    verb, path = route.split()
    sent = {"params" if verb == "GET" else "json": given} if given else {}
    path = path.format_map(NAMES)
    reply = await http.request(verb, path, headers=bearer(token) if token else {}, **sent)
    return reply.status_code, f"{reply.text}\n{reply.headers.multi_items()}"


@pytest.fixture
def routers(monkeypatch):
    """Every router that the server makes."""
    made, make = [], Router.__init__

    def noting(self, *arguments, **options):
        make(self, *arguments, **options)
        made.append(self)

    monkeypatch.setattr(Router, "__init__", noting)
    return made


async def test_each_route_lets_in_exactly_these(tmp_path, routers):
    (tmp_path / "stack.yaml").write_text(STACK)
    async with (
        served(tmp_path / "home") as (fleet, url, tokens),
        httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as http,
    ):
        found = {
            f"{verb} {route.path}"
            for router in routers
            for route in router.routes
            for verb in route.methods - {"HEAD"}
        }
        assert found == {route for route, _, _ in REQUESTS}

        await fleet.set_secret("password", "x")
        for v in (1, 2):
            await fleet.apply(reconvene.load(tmp_path / "stack.yaml", {"v": v}))
        tokens = {"nobody": None, "expired": await fleet.add_user("old", role="apply", expires=0.01)} | tokens

        async def expired():
            return (await fleet.users())["old"].expired

        await until_async(expired)
        for route, allowed, given in REQUESTS:
            for who, token in tokens.items():
                before = (await fleet.status()).position
                status, text = await ask(http, route, given, token)
                written = [event.actor async for event in fleet.events(after=before)]
                if who in allowed:
                    assert status in (200, 400, 409) and "request is not valid" not in text, (
                        route,
                        who,
                        text,
                    )
                    assert set(written) <= {who} - {"read"}, (route, who)
                else:
                    assert (status, written) == (403 if who in USERS else 401, []), (route, who, text)
                    assert '"type":"AccessError"' in text


async def test_without_the_gate_no_route_answers(tmp_path):
    async with reconvene.open(tmp_path / "home", create=True) as fleet:
        bare = httpx.ASGITransport(Router(routes(fleet)))
        async with httpx.AsyncClient(transport=bare, base_url="http://localhost") as http:
            for route, _, given in REQUESTS:
                if " /v1/" in route:
                    assert (await ask(http, route, given, None))[0] == 401, route


def test_no_route_returns_a_secret_a_token_or_the_key(fleet):
    fleet.api.set_secret("password", "the-first-hidden-value")
    for v in (1, 2):
        fleet.apply(STACK, {"v": v})
    fleet.start()
    fleet.wait("s")
    assert (fleet.work("a") / "conf").read_text() == "2 the-first-hidden-value"
    token = fleet.api.add_user("ada", role="apply", request_id="first")
    key = Home(fleet.home).key()
    hidden = [
        *("hidden-value", "retold-output", token, fleet.api.token("a"), key.hex()),
        *(code(key).decode().rstrip("=") for code in (base64.b64encode, base64.urlsafe_b64encode)),
    ]
    file = {"action": "file", "path": "conf", "content": "3 ${{ secrets.password }}"}
    edited = {"stack": {"name": "s", "nodes": {"a": {}}, "steps": {"one": STEP | {"do": [file]}}}}
    requests = [
        ("POST /v1/plan", None, edited),
        *REQUESTS,
        ("PUT /v1/secrets/{name}", None, {"value": "a-hidden-value\0"}),
        ("PUT /v1/secrets/{name}", None, {"value": ["a-hidden-value"]}),
        ("GET /v1/events", None, None),
    ]

    async def everything(url):
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as http:
            return "\n".join([(await ask(http, route, given, token))[1] for route, _, given in requests])

    with server(fleet.home) as process:
        told = fleet.portal.call(everything, process.url)
    assert all(each in told for each in ('"item":"it is ', "+3 ", "secret_set", "user_added", '"made"'))
    assert [each for each in hidden if each in told + process.output()] == []
