"""A secret output reaches the steps that read it, and nothing else."""

import socket

from tests.system.operations.test_secrets import MARKER, shows

STACK = """
    stack: s
    nodes: {a: {groups: [maker]}, b: {groups: [reader]}}
    x-secret: &secret {group: maker, once: true, secret_outputs: [token]}
    steps:
      script:
        <<: *secret
        run: t=$(printf 'Zq7%s1' marker); echo "made $t"; echo "token=$t" >> "$RECONVENE_OUTPUTS"
      remote: {<<: *secret, wait: signal}
      local: {<<: *secret, wait: signal}
      resolved: {<<: *secret, run: "printf 'Zq7%s4' marker; exit 1"}
      use:
        group: reader
        do:
          - file:
              path: tokens
              content: >-
                ${{ steps.script.outputs.token }} ${{ steps.remote.outputs.token }}
                ${{ steps.local.outputs.token }} ${{ steps.resolved.outputs.token }} ${{ node.facts.hostname }}
          - run: cat tokens
      binary: {group: maker, after: [use], run: 'printf "name=\\377" >> "$RECONVENE_OUTPUTS"'}
"""


def test_a_secret_output_is_nowhere_but_where_it_was_asked_for(mosquitto_fleet, bystander):
    fleet = mosquitto_fleet
    client = bystander(fleet)
    fleet.apply(STACK)
    fleet.start()
    for step, number, options in (("remote", 2, ()), ("local", 3, ("--agent-dir", fleet.agent_dir("a")))):
        task = fleet.until(
            lambda step=step: fleet.task("s", step), lambda task: "signal" in (task.reason or "")
        )
        sent = fleet.cli("signal", task.attempt, "--output", f"token={MARKER}{number}", *options)
        assert sent.returncode == 0, sent.stderr
    fleet.until(lambda: fleet.task("s", "resolved").state == "failed")
    assert "withheld" in fleet.task("s", "resolved").output
    fleet.api.resolve("s", "resolved", "a", done=True, outputs={"token": f"{MARKER}4"})
    fleet.until(lambda: fleet.task("s", "binary").state == "failed")

    assert "output name is not UTF-8" in fleet.task("s", "binary").reason
    expected = [*(f"{MARKER}{number}" for number in range(1, 5)), socket.gethostname()]
    assert (fleet.work("b") / "tokens").read_text().split() == expected
    assert fleet.api.logs("s", "script", "a") == ["made ***\n"]
    assert fleet.task("s", "script").outputs == {"token": "***"}
    fleet.api.backup(fleet.folder / "backup.db")
    assert not shows(repr((fleet.status("s"), fleet.api.logs("s", "use", "b"))).encode())
    assert not [payload for _, payload in client.heard if shows(payload)]
    kept = [*fleet.home.rglob("*"), *fleet.agent_dir("a").rglob("*"), *fleet.agent_dir("b").glob("journal*")]
    kept += [fleet.folder / "backup.db", *(process.log for process in fleet.processes)]
    fleet.kill_everything()
    fleet.close_api()
    assert not [file for file in kept if file.is_file() and shows(file.read_bytes())]


def test_a_secret_of_several_lines_is_kept_whole(fleet):
    assert fleet.cli("secret", "set", "key", input="one\ntwo\n").returncode == 0
    fleet.api.set_secret("key", "one\ntwo\n")
    assert len(fleet.events("secret_set")) == 1
