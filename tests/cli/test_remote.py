"""The command line against a server, from a folder with no home."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import anyio
import pytest

import reconvene
from tests.support import programs
from tests.support.fleet import Fleet
from tests.support.processes import command
from tests.support.serving import server

SHOP = """
stack: shop
vars: {version: 1}
nodes: {a: {groups: web}}
steps:
  site:
    group: web
    env: {VERSION: "${{ vars.version }}"}
    do:
      - file: {path: conf, source: conf.txt}
      - tree: {path: current, source: build}
      - run: echo "shipped $VERSION"
"""
ROLES = {"ada": "apply", "rita": "read"}
NEED_THE_HOME = {
    "init": "",
    "up": "s.yaml --once",
    "controller": "--listen 127.0.0.1:0",
    "dashboard": "--listen 127.0.0.1:0",
    "serve": "--listen 127.0.0.1:0",
    "broker init": "broker --host localhost",
    "backup": "copy",
    "restore": "copy",
    "node token": "a --out tokens",
    "node invite": "--group web",
    "user add": "bob --role read",
    "user list": "",
    "user remove": "ada",
}


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("team")) as fleet:
        fleet.api.add_node("a", groups="web")
        fleet.tokens = {role: fleet.api.add_user(name, role=role) for name, role in ROLES.items()}
        fleet.start()
        with server(fleet.home) as fleet.server:
            fleet.wait_for_node("a")
            yield fleet


@pytest.fixture(autouse=True)
def variables(folder, team, monkeypatch):
    monkeypatch.setenv("RECONVENE_URL", team.server.url)
    monkeypatch.setenv("RECONVENE_TOKEN", team.tokens["apply"])


@pytest.fixture
def both(cli, team):
    """Runs a command remotely and in the home, and returns what it printed, which must be the same."""

    def run(line, code=0):
        remote = cli(line, code=code)
        assert remote == cli(line, "--home", team.home, code=code)
        return remote

    return run


def test_a_release_is_planned_shipped_explained_and_rolled_back(cli, both, team):
    Path("s.yaml").write_text(SHOP)
    Path("build/bin").mkdir(parents=True)
    Path("build/bin/app").write_bytes(first := bytes(range(256)) * 99)
    Path("build/link").symlink_to("bin/app")
    Path("conf.txt").write_text("one\n")
    app, conf = team.work("a") / "current/link", team.work("a") / "conf"

    assert "is valid" in both("validate s.yaml").out
    assert "site" in both("plan s.yaml").out
    shipped = cli("apply s.yaml --wait -m first").out.splitlines()
    assert (shipped[0], shipped[-1]) == ("shop: revision 1 applied", both("wait shop").out.splitlines()[-1])
    assert (app.read_bytes(), conf.read_text()) == (first, "one\n")

    Path("build/bin/app").write_bytes(b"second")
    Path("conf.txt").write_text("two\n")
    planned = both("plan s.yaml --var version=2").out
    assert ["-one" in planned, "+two" in planned, "bin/app" in planned] == [True] * 3
    assert cli("apply s.yaml --var version=2 --wait --json").json["state"] == "converged"
    assert (app.read_bytes(), conf.read_text()) == (b"second", "two\n")
    assert both("logs shop site a --follow").out == "shipped 2\n"
    assert "ada" in both("why shop site").out

    assert cli("rollback shop --wait").out.startswith("shop: revision 3 applied\n")
    assert (app.read_bytes(), conf.read_text()) == (first, "one\n")
    assert [each["actor"] for each in both("history shop --json").json] == ["ada"] * 3
    for line in ("history shop", "diff shop 1 2", "events --stack shop", "why shop --json", "status --at 9"):
        assert both(line).out
    assert sorted(path.name for path in Path().iterdir()) == ["build", "conf.txt", "s.yaml"]


def test_errors_read_the_same_and_have_the_same_exit_codes(cli, both, write):
    write("one: {group: wbe, run: x}", nodes="{a: {groups: web}}")
    assert "s.yaml:4" in both("apply s.yaml", code=2).err
    assert both("validate s.yaml --json", code=2).json["line"] == 4
    both("events --node nobody", code=2)

    Path("s.yaml").write_text("{stack: bad, steps: {one: {group: web, run: echo oh; exit 7}}}")
    assert "oh" in cli("apply s.yaml --wait", code=1).out
    both("wait bad --json", code=1)
    Path("s.yaml").write_text("{stack: bad, steps: {one: {group: web, approve: before, run: 'true'}}}")
    cli("apply s.yaml")
    assert "timed out" in both("wait bad --timeout 0 --json", code=3).err


def test_replay_reads_the_log_from_the_server(cli, both):
    Path("s.yaml").write_text("{stack: tried, steps: {one: {group: web, run: 'true'}}}")
    assert cli("replay --cuts 1 --jobs 1 --json").json["violations"] == []
    assert cli("replay --stack s.yaml --from-fleet --cuts 1 --jobs 1 --json").json["violations"] == []
    assert "web" in cli("replay --stack s.yaml --cuts 1", code=2).err


def test_waiting_and_following_ride_out_a_killed_server(team, background):
    script = "echo before; gate down; echo during; gate up; echo after"
    Path("s.yaml").write_text(json.dumps({"stack": "long", "steps": {"go": {"group": "web", "run": script}}}))
    applying = background("apply s.yaml --wait")
    team.wait_for_marks("down")
    following = background("logs long go a --follow")
    following.expect("before")

    team.server.kill()
    team.open_gate("down")
    team.until(lambda: "during" in "".join(team.api.logs("long", "go", "a")))
    team.server.start()
    following.expect("during")
    team.open_gate("up")

    assert (applying.end(), following.end()) == (0, 0)
    assert "converged" in applying.output.splitlines()[-1]
    printed = [line for line in following.output.splitlines() if not line.startswith("warning: ")]
    assert printed == ["before", "during", "after"]
    assert [each.actor for each in team.events("revision_applied", stack="long")] == ["ada"]


def test_a_timeout_holds_though_no_status_ever_comes(cli, monkeypatch):
    async def silence(*_, **__):
        yield await anyio.sleep_forever()

    monkeypatch.setattr(reconvene.RemoteFleet, "watch", silence)
    monkeypatch.setattr("reconvene.cli.waiting.FIRST_LOOK_SECONDS", 0)
    assert "no word of how stack shop stands" in cli("wait shop --timeout 0.01", code=3).err


def test_a_closed_pipe_ends_a_stream_quietly(team):
    with subprocess.Popen(
        command("events", "--follow"), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as ran:
        ran.stdout.close()
        assert (ran.stderr.read(), ran.wait()) == (b"", 141)


@pytest.mark.parametrize("name", NEED_THE_HOME)
def test_a_command_that_needs_the_home_says_so_and_makes_none(cli, name):
    assert f"`reconvene {name}` needs the fleet's home" in cli(f"{name} {NEED_THE_HOME[name]}", code=2).err
    assert list(Path().iterdir()) == []


def test_an_option_wins_and_variables_may_not_disagree(cli, team, monkeypatch):
    cli("init --home .reconvene")
    assert (list(cli("node list --json").json), cli("--home .reconvene node list --json").json) == (["a"], {})
    cli("user list", code=2)

    monkeypatch.setenv("RECONVENE_HOME", ".reconvene")
    assert "RECONVENE_URL and RECONVENE_HOME name different fleets" in cli("node add stray", code=2).err
    assert (list(team.api.nodes()), cli("node list --json --home .reconvene").json) == (["a"], {})

    for home in (team.home, "nowhere"):
        monkeypatch.setenv("RECONVENE_HOME", str(home))
        cli("secret set word", input=str(home).encode())
    assert [each.actor for each in team.events("secret_set")] == ["ada", "ada"]
    assert not Path("nowhere").exists()


def test_a_token_is_needed_and_its_role_holds(cli, team, monkeypatch):
    monkeypatch.setenv("RECONVENE_TOKEN", team.tokens["read"] + "\r\n")
    cli("status")
    assert "steer" in cli("node lock a", code=1).err
    monkeypatch.setenv("RECONVENE_TOKEN", "rcu_wrong")
    assert "rcu_wrong" not in cli("status", code=1).err
    for token in ("rcu_wrong\nrcu_other", "rcu_wröng"):
        monkeypatch.setenv("RECONVENE_TOKEN", token)
        assert "rcu_wr" not in cli("status", code=2).err
    monkeypatch.delenv("RECONVENE_TOKEN")
    assert "RECONVENE_TOKEN is empty" in cli("status", code=2).err
    cli("schema")


def test_a_token_without_a_url_is_worth_a_warning(cli, monkeypatch, write):
    monkeypatch.setenv("RECONVENE_URL", "")
    write("one: {group: web, run: x}")
    assert "RECONVENE_URL is empty" in cli("validate s.yaml").err


@pytest.mark.parametrize("end", ["/", "/v1", "/v1/", "\n"])
def test_the_url_may_end_as_people_copy_it(cli, team, monkeypatch, end):
    monkeypatch.setenv("RECONVENE_URL", team.server.url.rstrip("/") + end)
    assert list(cli("node list --json").json) == ["a"]


def test_a_path_in_the_url_is_kept(cli, monkeypatch):
    asked = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("RECONVENE_URL", f"http://127.0.0.1:{proxy.server_port}/fleets/eu/v1/")
        assert "404" in cli("status", code=2).err
    assert asked == ["/fleets/eu/v1/me"]


def test_a_wrong_url_is_named(cli, team, monkeypatch):
    for url in ("127.0.0.1:8481", "mqtt://127.0.0.1", "http://", "http://127.0.0.1:port", "http://[::1"):
        monkeypatch.setenv("RECONVENE_URL", url)
        assert "URL" in cli("status", code=2).err
    monkeypatch.setenv("RECONVENE_URL", url := f"http://127.0.0.1:{programs.free_port()}")
    assert url in cli("status", code=1).err


def test_a_local_command_loads_nothing_for_http(team):
    ran = team.cli("status", prelude="import atexit, sys; atexit.register(lambda: print(*sys.modules))")
    loaded = set(ran.stdout.split())
    assert "reconvene.api.fleet" in loaded
    assert not {"httpx", "starlette", "uvicorn", "reconvene.api.http"} & loaded
