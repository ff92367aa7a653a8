"""The web example, on both brokers."""

from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import reconvene
from tests.support import programs

EXAMPLE = Path(__file__).parents[3] / "examples/web/stack.yaml"


def three_ports_in_a_row():
    while any(programs.is_listening((first := programs.free_port()) + offset) for offset in (1, 2)):
        pass
    return first


def test_it_converges_and_then_runs_only_what_reads_a_changed_variable(any_fleet):
    fleet, port = any_fleet, three_ports_in_a_row()

    def deploy(**vars):
        applied = fleet.api.apply(reconvene.load(EXAMPLE, {"base_port": port - 1, **vars}))
        fleet.wait("web")
        return applied

    def steps_run(after):
        return sorted(each.step for each in fleet.events("attempt_issued") if each.position > after)

    def pages():
        opener = build_opener(ProxyHandler({}))
        return [opener.open(f"http://127.0.0.1:{port + offset}/").read().decode() for offset in range(3)]

    fleet.api.apply(reconvene.load(EXAMPLE, {"base_port": port - 1}))
    fleet.start()
    fleet.wait("web")
    assert steps_run(0) == ["page"] * 3 + ["release"] + ["server"] * 3 + ["smoke"]
    assert all("Hello from Reconvene" in page and "Build 1.10-" in page for page in pages())

    again = deploy()
    assert not again.changed

    deploy(greeting="Good evening")
    assert steps_run(again.position) == ["page"] * 3 + ["server"] * 3 + ["smoke"]
    assert all("Good evening" in page for page in pages())
    assert fleet.api.verify().problems == ()
