"""Past a limit comes a quick, clear refusal. The caps are on memory and CPU time, which load does not change."""

import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import reconvene
from reconvene.adapters.cipher import AeadCipher
from reconvene.adapters.sources import SystemSources
from reconvene.domain import events as e
from reconvene.domain import limits, wire
from reconvene.domain import messages as m
from reconvene.projections.fold import fold_all
from reconvene.projections.render.templates import Template
from reconvene.reconciler.controller.exchange import Exchange
from reconvene.reconciler.ledger import stamped
from reconvene.reconciler.parts import PacketSize

PAGE = Path(__file__).parents[3] / "docs" / "limits.md"
ELSEWHERE = [
    "adapters.mqtt.broker",
    "adapters.inventory.ini",
    "adapters.mqtt.client",
    "adapters.documents.tree",
    "projections.render.metering",
    "projections.render.sandbox",
    "reconciler.controller.peer",
    "reconciler.reports",
]
CAPS = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (400 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60,) * 2)
"""


def test_the_page_states_every_limit_as_the_code_has_it():
    units = {"": 1, " KiB": limits.KIB, " MiB": limits.MIB}
    rows = re.findall(r"\| ([\d,]+)( [KM]iB)? \| `(\w+)` \|", PAGE.read_text())
    stated = {name: int(number.replace(",", "")) * units[unit] for number, unit, name in rows}
    central = {name: value for name, value in vars(limits).items() if name.isupper() and name[1:] != "IB"}
    others = {
        name: value
        for module in ELSEWHERE
        for name, value in vars(import_module(f"reconvene.{module}")).items()
    }
    assert stated == {name: others.get(name) for name in stated} | central


LONG = "{% set a = 'x' * 16000000 %}"
OFTEN = "{%% for i in range(400000) %%}%s{%% endfor %%}"
COSTLY = {
    "${{ 'x' * 10 ** 10 }}": "larger than 16,777,216",
    LONG + "${{ a }}${{ a }}": "larger than 16,777,216",
    LONG + "${{ a ~ a }}": "larger than 16,777,216",
    LONG + "${{ a | replace(new='y' * 1000, old='x') }}": "larger than 16,777,216",
    "${{ ('%9999s' * 20000) % ((1,) * 20000) }}": "larger than 16,777,216",
    "${{ 9 ** (9 ** 9) }}": "4096 bits",
    "${{ '%2000000000s' % 1 }}": "width above 9999",
    "${{ '%2000000000s' is odd }}": "tests a number",
    "${{ range(10 ** 12) | sum }}": "operations",
    "{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}": "operations",
    OFTEN % ("{% if i < 0 %}{% endif %}" * 200): "operations",
    LONG + "{% set b = a[:-1] ~ 'x' %}" + OFTEN % "{% if a == b %}{% endif %}": "operations",
    LONG + OFTEN % "{% set b = a[1:] %}": "operations",
    LONG + OFTEN % "{% if 'y' is in a %}{% endif %}": "operations",
    LONG + "${{ a | batch(1) | list }}": "operations",
    LONG + "${{ a | sort }}": "operations",
    LONG + "${{ a | urlencode }}": "operations",
    LONG + "${{ a.split('x') }}": "operations",
    LONG + "${{ a.strip('y' * 4000000 ~ 'x') }}": "operations",
    LONG + "${{ ([''] * 1000) | map('default', a, true) | list | upper }}": "operations",
    LONG + "${{ vars[a] }}": "unknown name",
    "${{ [[[[[[range(1500) | list]]]]]] | tojson(indent=9999) }}": "larger than 16,777,216",
}
RENDER = """
import json, sys
from reconvene.domain.errors import InputError
from reconvene.projections.render.templates import Template
for source in json.load(sys.stdin):
    try:
        print("rendered", len(Template(source, "content").render({"vars": {"x": 1}})), flush=True)
    except InputError as error:
        print(str(error)[:300], flush=True)
"""


def test_a_costly_expression_is_refused_within_the_caps():
    command = [sys.executable, "-c", CAPS + RENDER]
    ran = subprocess.run(command, input=json.dumps(list(COSTLY)), capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    answers = dict(zip(COSTLY, ran.stdout.splitlines(), strict=True))
    assert {source: said for source, said in answers.items() if COSTLY[source] not in said} == {}


def test_a_template_over_ten_thousand_members_is_well_within_the_budget():
    members = [{"name": f"n{n}", "vars": {"zone": n % 3}, "groups": ["web"]} for n in range(10_000)]
    source = """
        {% for each in groups.web.members | rejectattr("name", "eq", node.name) | sort(attribute="name") %}
        {% if each != node and each.vars.zone in [0, 1, 2] and "web" in each.groups %}
        server ${{ each.name | upper }}:${{ each.vars.port | default(80) }} ${{ "%5d" % loop.index }};
        {% endif %}
        {% endfor %}
        ${{ groups.web.members | sum(attribute="groups", start=[]) | length }}"""
    lines = Template(source, "content").render({"groups": {"web": {"members": members}}, "node": members[0]})
    assert (lines.count("server"), lines.split()[-1]) == (9_999, "10000")


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("""file: {path: x, content: "${{ 'x' * 10 ** 10 }}"}""", "larger than 16,777,216 bytes"),
        (
            "run: 'true', env: " + json.dumps({f"V{n}": "x" * 1000 for n in range(100)}),
            "larger than 98,304",
        ),
    ],
    ids=["rendered", "work"],
)
def test_an_apply_that_would_render_too_much_stores_nothing(fleet, step, cause):
    file = fleet.write(f"{{stack: s, nodes: {{a: {{}}}}, steps: {{big: {{group: all, {step}}}}}}}")
    refused = fleet.cli("apply", file, prelude=CAPS)
    assert refused.returncode == 2 and cause in refused.stderr
    assert fleet.api.status().position == 1


def test_a_secret_may_fill_its_limit_and_no_more(fleet):
    fleet.api.set_secret("large", "x" * limits.SECRET_BYTES)
    with pytest.raises(reconvene.InputError, match="at most 65,536 bytes"):
        fleet.api.set_secret("large", "x" * (limits.SECRET_BYTES + 1))


def test_too_much_from_one_step_stops_only_that_step(fleet):
    fleet.apply("""
        stack: s
        nodes: {a: {}}
        steps:
          huge: {group: all, sync: false, run: truncate -s 10G "$RECONVENE_OUTPUTS"}
          count: {group: all, sync: false, outputs: [n], run: echo n=99999999999 >> "$RECONVENE_OUTPUTS"}
          grown:
            group: all
            file: {path: x, content: "${{ 'x' * steps.count.outputs.n | int }}"}
          large: {group: all, sync: false, file: {path: y, content: "${{ 'y' * 9000000 }}"}}
    """)
    fleet.start_controller(prelude=CAPS)
    fleet.start_agent("a", prelude=CAPS)
    assert "larger than 65,536 bytes" in fleet.wait_for_task("s", "huge", state="failed").reason
    fleet.until(lambda: "larger than 16,777,216 bytes" in (fleet.task("s", "grown").reason or ""))
    fleet.wait_for_task("s", "large")
    assert (fleet.work("a") / "y").stat().st_size == 9_000_000 > limits.MESSAGE_BYTES


class Conversation:
    """A controller's exchange with the nodes `a` and `b`, on a clock that the test moves."""

    def __init__(self):
        key = bytes(32)
        history = [
            e.FleetCreated(wire.fleet_id(key)),
            e.ControllerStarted("t"),
            e.NodeAdded("a"),
            e.NodeAdded("b"),
        ]
        self.exchange = Exchange(
            fold_all(stamped(history, 0)), key, SystemSources(), AeadCipher(), PacketSize()
        )
        self.exchange.follow(0.0)

    def report(self, node, sequence, now, **fields):
        """Whether the report was taken in."""
        peer = self.exchange.peers[node]
        up = wire.topic(peer.token.fleet, "up", node)
        report = m.Report("session", sequence, "incarnation", peer.nonce, **fields)
        return self.exchange.receive(up, wire.sign(peer.token.key, up, report), now)


def test_a_node_that_floods_is_slowed_and_no_other():
    talk = Conversation()
    taken = [talk.report("a", sequence, 1.0) for sequence in range(3 * limits.MESSAGES_PER_SECOND)]
    assert sum(taken) == limits.MESSAGES_PER_SECOND
    assert talk.report("b", 1, 1.0)
    assert talk.report("a", len(taken), 2.0)


def test_a_node_cannot_fill_the_log_with_troubles():
    talk = Conversation()
    talk.report("a", 0, 0.0)
    taken = [talk.report("a", sequence, 1.0, trouble=str(sequence)) for sequence in range(1, 500)]
    assert sum(taken) == limits.CHANGES_PER_SECOND


def test_a_message_past_the_limit_is_dropped_though_it_is_signed():
    talk = Conversation()
    assert not talk.report("a", 1, 1.0, trouble="x" * limits.MESSAGE_BYTES)
    assert talk.report("a", 2, 1.0, trouble="x" * (limits.MESSAGE_BYTES - limits.KIB))
    assert talk.exchange.dropped == 1
