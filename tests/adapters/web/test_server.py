"""What the dashboard answers over HTTP, and what it refuses."""

import gzip
import json
import re
from http.client import HTTPConnection
from urllib.parse import urlsplit

import anyio
import pytest

import reconvene
from reconvene.adapters.web import archive
from reconvene.adapters.web.board import shown_state
from tests.adapters.web.histories import record, rollout
from tests.support.programs import free_port, is_listening

SECRET = "hunter2-marker"
VAULT = """
stack: vault
nodes: {a: {}}
steps:
  conf: {group: all, file: {path: conf, content: "key=${{ secrets.key }}"}}
  leak:
    group: all
    after: [conf]
    env: {KEY: "${{ secrets.key }}"}
    run: echo "using $KEY"; gate leak; cat conf; exit 1
"""


def request(url, path="", method="GET", **headers):
    """The status, headers and text of the response."""
    connection = HTTPConnection(urlsplit(url).netloc, timeout=90)
    try:
        connection.request(method, f"/{path}", headers={"Accept-Encoding": "gzip", **headers})
        response = connection.getresponse()
        body = response.read()
    finally:
        connection.close()
    packed = body and response.headers["Content-Encoding"] == "gzip"
    return response.status, response.headers, (gzip.decompress(body) if packed else body).decode()


def ask(url, question):
    status, _, text = request(url, f"api/{question}")
    assert status == 200, text
    return json.loads(text)


def printed_address(fleet, process):
    return fleet.until(lambda: re.search(r"dashboard: (\S+)\n", process.output()))[1]


def test_only_reading_is_allowed(url):
    for method in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
        for path in ("", "api/board"):
            status, headers, _ = request(url, path, method)
            assert (status, headers["Allow"]) == (405, "GET, HEAD")
    status, headers, _ = request(url, method="HEAD")
    assert status == 200
    assert "default-src 'none'" in headers["Content-Security-Policy"]


def test_on_loopback_it_answers_only_to_loopback_names(url):
    for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:9000", "[::1]:9000"):
        assert request(url, "api/board", Host=host)[0] == 200, host
    for host in ("other.test", "localhost.other.test:8480", "127.0.0.1.other.test", ""):
        for path in ("", "api/board"):
            assert request(url, path, Host=host)[0] == 421, host


def test_a_bad_question_is_told_what_is_wrong(fleet, url):
    fleet.apply(VAULT.replace("secrets.key", "node.name"))
    for question, complaint in [
        ("board?at=soon", "`at` must be a log position"),
        ("board?at=-1", "`at` must be a log position"),
        ("board?at=", "`at` must be a log position"),
        (f"board?at={10**30}", "`at` must be a log position"),
        ("board?at=999", "the log ends at position"),
        ("board?stack=nope", "nope"),
        ("pulse?after=1.5", "`after` must be a log position"),
        ("timeline", "`stack` is missing"),
        ("timeline?stack=vault&since=x", "`since` must be a log position"),
        ("node", "`node` is missing"),
        ("search?skip=-1", "`skip` must be a number"),
        ("revisions?stack=vault&revision=0", "has no revision 0"),
        ("changes?stack=vault&revision=2", "has no revision 2"),
        ("task?stack=vault", "`step` is missing"),
        ("task?stack=nope&step=conf", "nope"),
    ]:
        status, _, text = request(url, f"api/{question}")
        assert status == 400, question
        assert complaint in json.loads(text)["error"]
    assert ask(url, "task?stack=vault&step=gone&node=gone")["state"] is None
    for path in ("api/nothing", "app.py", "../app.py"):
        assert request(url, path)[0] == 404


def test_no_answer_holds_a_secret_at_any_position(fleet, url):
    fleet.api.set_secret("key", SECRET)
    fleet.apply(VAULT)
    fleet.start()
    leak = "task?stack=vault&step=leak&node=a"
    answers = [fleet.until(lambda: ask(url, leak), lambda detail: "using" in str(detail["attempts"]))]
    fleet.open_gate("leak")
    fleet.wait("vault", "failed")
    answers += [ask(url, leak), ask(url, "timeline?stack=vault")]
    answers += [ask(url, f"{each}?stack=vault&revision=1") for each in ("revisions", "changes", "rollout")]
    assert "key=" in answers[1]["attempts"][0]["output"]
    for at in range(ask(url, "pulse")["position"] + 1):
        for question in (
            "board?stack=vault",
            "fleet?",
            "search?q=a",
            "node?node=a",
            leak,
            "task?stack=vault&step=conf&node=a",
        ):
            answers.append(ask(url, f"{question}&at={at}"))
    for secret in (SECRET, fleet.api.token("a")):
        assert secret not in json.dumps(answers)


def test_the_past_is_what_status_says_of_it_in_whatever_order_it_is_visited(fleet, url, monkeypatch):
    monkeypatch.setattr(archive, "CHECKPOINT_EVENTS", 20)
    monkeypatch.setattr(archive, "CHECKPOINTS", 4)
    table = rollout(100)
    fleet.portal.call(record, fleet.home, table)
    end = table.state.position
    for at in (end - 40, end, end - 1, 250, 251, 400, 120, 399, 1):
        board, status = ask(url, f"board?at={at}"), fleet.api.status(at=at)
        assert board["position"] == status.position == at
        assert board["stacks"] == {name: stack.state for name, stack in status.stacks.items()}
        if grid := board["grid"]:
            shown = {
                (column["step"], node): grid["looks"][look]["state"]
                for column in grid["columns"]
                for node, look in zip(grid["nodes"], column["cells"], strict=True)
            }
            tasks = status.stacks["edge"].tasks
            assert shown == {(task.step, task.node): shown_state(task) for task in tasks}
            offline = {node for node, flags in grid["flags"].items() if "offline" in flags}
            assert offline == {name for name, node in status.nodes.items() if node.link == "offline"}


def test_up_prints_an_address_that_serves_its_fleet(fleet):
    file = fleet.write("{stack: s, nodes: {a: {}}, steps: {one: {group: all, run: 'true'}}}")
    up = fleet.spawn("up", file)
    try:
        url = printed_address(fleet, up)
        assert "<title>Reconvene</title>" in request(url)[2]
        fleet.until(lambda: ask(url, "board")["stacks"] == {"s": "converged"})
        assert ask(url, "pulse")["controller"]
    finally:
        up.terminate()
    assert "Traceback" not in up.output()


def test_the_command_listens_where_it_is_told_and_refuses_a_port_in_use(fleet):
    address = f"127.0.0.1:{free_port()}"
    url = printed_address(fleet, fleet.spawn("dashboard", "--listen", address))
    assert url == f"http://{address}/"
    assert ask(url, "pulse") == {"position": 1, "controller": False}
    second = fleet.cli("dashboard", "--listen", address)
    assert second.returncode == 2
    assert f"cannot listen on {address}" in second.stderr


# This runs after test_page.py, so it also fails if Playwright has left its event loop in the thread.
async def test_leaving_the_block_closes_the_port_and_passes_an_error_on(tmp_path):
    async with reconvene.open(tmp_path / "home", create=True) as fleet:
        with pytest.raises(ZeroDivisionError):
            async with reconvene.dashboard(fleet, listen="127.0.0.1:0") as url:
                assert (await anyio.to_thread.run_sync(request, url))[0] == 200
                raise ZeroDivisionError
    assert not is_listening(urlsplit(url).port)
