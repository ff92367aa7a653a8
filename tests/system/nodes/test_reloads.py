"""`reload` and `validate` on real processes."""

import pytest

import reconvene

SERVER = """
trap 'echo "$$ $(cat app.conf)" >> loads' HUP
sh -c 'trap "touch child-was-signalled" HUP; while :; do sleep 0.1; done' &
echo "$$ $(cat app.conf)" >> loads
while :; do sleep 0.05; done
"""
STACK = """
stack: s
vars: {text: one}
nodes: {a: {}}
steps:
  other: {group: all, run: "true"}
  app:
    group: all
    do:
      - file: {path: serve, source: serve}
      - file:
          path: app.conf
          content: ${{ vars.text }}
          validate: |
            case "$RECONVENE_FILE" in /*.conf) ;; *) exit 9 ;; esac
            if grep bad "$RECONVENE_FILE"; then echo "unknown word"; exit 3; fi
      - service:
          name: app
          command: [sh, serve]
          ready: {run: "test -s loads && ! grep -q sick app.conf", timeout: 2s}
          reload: RELOAD
"""
BY_SIGNAL = STACK.replace("RELOAD", "{signal: HUP}")


@pytest.fixture(autouse=True)
def server(fleet):
    fleet.write(SERVER, "serve")


def deploy(fleet, stack, state="converged", **variables):
    fleet.apply(stack, variables)
    return fleet.wait("s", state)


def test_a_signal_reloads_and_a_bad_file_is_never_put_in_place(fleet):
    fleet.apply(BY_SIGNAL)
    fleet.start()
    fleet.wait("s")
    work, pid = fleet.work("a"), fleet.lines("a", "loads")[0].split()[0]
    assert "a reload of service app" in fleet.cli("plan", "stack.yaml", "--var", "text=two").stdout
    deploy(fleet, BY_SIGNAL, text="two")
    assert fleet.lines("a", "loads", 2) == [f"{pid} one", f"{pid} two"]

    assert "unknown word" in deploy(fleet, BY_SIGNAL, "failed", text="bad").reason
    assert (fleet.results()[-1].exit_code, fleet.results()[-1].output) == (3, "bad\nunknown word\n")
    assert (work / "app.conf").read_text() == "two"
    assert sorted(path.name for path in work.iterdir()) == ["app.conf", "loads", "serve"]

    failing = STACK.replace("RELOAD", "{run: 'echo no way, $RECONVENE_SERVICE; exit 4'}")
    assert "no way, app" in deploy(fleet, failing, "failed", text="three").reason
    fleet.until(lambda: fleet.status("s").services["app"].up == 1)
    deploy(fleet, BY_SIGNAL, text="three")
    assert fleet.lines("a", "loads", 3)[2:] == [f"{pid} three"]

    assert "was not ready" in deploy(fleet, BY_SIGNAL, "failed", text="sick").reason
    assert fleet.lines("a", "loads", 4)[3:] == [f"{pid} sick"]
    fleet.until(lambda: fleet.status("s").services["app"].up == 0)
    (work / "app.conf").write_text("well")
    fleet.until(lambda: fleet.status("s").services["app"].up == 1)
    assert not (work / "child-was-signalled").exists()


def test_a_secret_in_a_file_reloads_and_one_in_env_restarts(fleet):
    text = BY_SIGNAL.replace("vars.text", "secrets.key").replace(
        "    do:", "    env: {T: '${{ secrets.token }}'}\n    do:"
    )
    for name in ("key", "token"):
        fleet.api.set_secret(name, f"first-{name}")
    fleet.apply(text)
    fleet.start()
    for name in ("key", "token"):
        fleet.wait("s")
        fleet.api.set_secret(name, f"second-{name}")
    fleet.wait("s")
    first, second, third = (line.split()[0] for line in fleet.lines("a", "loads", 3))
    assert first == second != third
    assert [event.reloads for event in fleet.events("attempt_issued", step="app")] == [(), ("app",), ()]


def test_an_agent_that_is_killed_in_mid_reload_is_followed_by_one_that_reloads(fleet):
    text = STACK.replace(
        "RELOAD", """{run: 'gate reload; kill -HUP "$(head -n 1 loads | cut -d " " -f 1)"'}"""
    )
    fleet.apply(text)
    fleet.start()
    fleet.wait("s")
    fleet.apply(text, {"text": "two"})
    fleet.wait_for_marks("reload")
    fleet.agents["a"].restart()
    fleet.wait_for_marks("reload", 2)
    fleet.open_gate("reload")
    fleet.wait("s")
    first, second = fleet.lines("a", "loads", 2)
    assert second == first.replace("one", "two")


def test_an_agent_of_the_first_release_is_sent_neither(released, fleet):
    fleet.apply(BY_SIGNAL)
    fleet.start_controller()
    released.start_agent(fleet, "a")
    fleet.wait_for_task("s", "other")
    assert (
        "upgrade the agent of a, which lacks file.validate, service.reload"
        in fleet.wait("s", "blocked").reason
    )
    assert not fleet.events("attempt_issued", step="app")


@pytest.mark.parametrize(
    ("reload", "words"),
    [
        ("{signal: HOP}", "not 'HOP'"),
        ("{signal: KILL}", "not 'KILL'"),
        ("{signal: HUP, run: x}", "exactly one of signal, run"),
        ("true", "is for a unit"),
        ("HUP", "expected {signal: NAME}"),
    ],
)
def test_a_bad_reload_is_refused_with_its_line(fleet, reload, words):
    with pytest.raises(reconvene.InputError, match=words) as refusal:
        fleet.apply(STACK.replace("RELOAD", reload))
    assert refusal.value.line == STACK.count("\n")
