"""The first release kept a `source` in its events, as base64."""

from random import Random

import reconvene

STACK = """
    stack: s
    nodes: {a: {}}
    steps:
      put:
        group: all
        do: [file: {path: big, source: big}, file: {path: small, source: small}, file: {path: edge, source: edge}]
"""


def test_its_sources_rerun_nothing_and_its_agent_gets_new_ones(released, make_fleet):
    fleet = make_fleet(create=False)
    released.cli(fleet, "init")
    file = fleet.write(STACK)
    for name, size in {"big": 300_001, "small": 768, "edge": 769}.items():
        (file.parent / name).write_bytes(Random(size).randbytes(size))
    released.cli(fleet, "apply", str(file))
    fleet.reopen()
    controller = released.start_controller(fleet)
    released.start_agent(fleet, "a")
    fleet.wait("s")
    controller.kill()
    fleet.start_controller()

    plan = fleet.api.plan(reconvene.load(file))
    assert not (plan.changed or plan.tasks)
    assert not fleet.apply(STACK).changed
    released.cli(fleet, "verify")

    renamed = STACK.replace("stack: s", "stack: t")
    fingerprints = {event.fingerprint for event in fleet.events("attempt_issued")}
    fleet.api.delete("s")
    fleet.until(lambda: not fleet.status("s").steps or fleet.status("s").state == "deleted")
    (fleet.work("a") / "big").unlink(missing_ok=True)
    fleet.apply(renamed)
    fleet.wait("t")
    assert {event.fingerprint for event in fleet.events("attempt_issued", stack="t")} == fingerprints
    assert (fleet.work("a") / "big").read_bytes() == (file.parent / "big").read_bytes()

    assert fleet.cli("replay", str(fleet.home)).returncode == 0

    refusal = fleet.cli("status", env=released.env)
    assert refusal.returncode and "newer release" in refusal.stderr
