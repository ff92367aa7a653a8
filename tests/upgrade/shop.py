"""The rollout that is caught half way, and what must be true once it has been finished."""

from pathlib import Path

STACK = Path(__file__).with_name("shop.yaml")
NODES = ["a", "b", "c"]
WORD = "s\u00e9same"


def roll_out_half_way(released, fleet, **agent_options):
    """With the release alone. Version 2 is then done on a, in its last script on b, and not begun on c."""
    released.cli(fleet, "init")
    released.cli(fleet, "secret", "set", "word", input=WORD)
    released.cli(fleet, "apply", STACK)
    released.start_controller(fleet)
    for node in NODES:
        token = released.cli(fleet, "node", "token", node).strip()
        released.start_agent(fleet, node, token=token, **agent_options)
    fleet.open_gate("warm-1")
    released.cli(fleet, "wait", "shop")
    fleet.open_gate("warm-2", "a")
    released.cli(fleet, "apply", STACK, "--var", "version=2")
    assert fleet.wait_for_marks("warm-2", 2) == ["a", "b"]


def runs(fleet, *names):
    """The nodes on which each script ran, as one letter for each run."""
    return {name: "".join(sorted(fleet.marks(name))) for name in names}


def assert_finished(fleet):
    """Version 2 is everywhere, each task had one attempt for each version, and nothing has drifted."""
    assert fleet.wait("shop").revision == 2
    for node in NODES:
        assert (fleet.work(node) / "app.conf").read_text() == "2 on db/shop"
        assert (fleet.work(node) / "announced").read_text() == f"2 {WORD}\n"
    # A task that drifts is checked no more, and its files are looked at before each check.
    for check in ("check-base", "check-app"):
        before = fleet.marks(check)
        fleet.until(
            lambda check=check: fleet.marks(check),
            lambda marks, before=before: all(marks.count(node) >= before.count(node) + 2 for node in NODES),
        )
    assert not fleet.events("drift_detected")
    attempts = {"schema": 2, "base": 3, "cache": 3, "app": 6, "announce": 6}
    assert {step: len(fleet.events("attempt_issued", step=step)) for step in attempts} == attempts
    assert not fleet.api.verify().problems
