"""What many nodes' texts share is rendered, hashed and stored once, and the texts are as if rendered whole."""

import random
from collections import Counter

import pytest

from reconvene.domain import events as e
from reconvene.domain.errors import InputError
from reconvene.domain.spec import Call, File, Node, Service, Stack, Step
from reconvene.domain.values import canonical, unpack
from reconvene.projections.fold import fold_all
from reconvene.projections.planner.survey import survey
from reconvene.projections.render import splicing, wants
from reconvene.projections.render.ansible.template import Compiled
from reconvene.projections.render.program import Program
from reconvene.projections.render.roster import Roster
from reconvene.projections.render.templates import Template
from reconvene.projections.render.want import Want, work_of
from reconvene.projections.validation import revision_of
from reconvene.reconciler.commands import apply
from reconvene.reconciler.formats import with_format
from reconvene.reconciler.ledger import supposing
from reconvene.reconciler.plan import store_values
from tests.support.tabletop import Tabletop, converged

PAD = "é" + "." * 700
WORDS = {
    None: {
        "OUT": "${{",
        "ME": "node.name",
        "ZONE": "node.vars.zone",
        "LIST": "groups.all.members",
        "NAMES": "groups.all.members | map(attribute='name')",
        "WHO": "m.name",
        "IP": "m.vars.ip",
        "MINE": "node.vars.ip",
        "RARE": "node.vars.rare",
        "VAR": "vars.pad",
    },
    "ansible": {
        "OUT": "{{",
        "ME": "inventory_hostname",
        "ZONE": "zone",
        "LIST": "groups['all']",
        "NAMES": "groups.all",
        "WHO": "m",
        "IP": "hostvars[m].ip",
        "MINE": "address",
        "RARE": "rare",
        "VAR": "pad",
    },
}
LOOP = "{% for m in LIST %}OUT IP }} OUT WHO }} OUT VAR }}\n{% endfor %}"
FORMS = {
    "before": "OUT ME }}\n" + LOOP,
    "after": "# hosts\n" + LOOP + "OUT ME }}\n",
    "both": "OUT ME | upper }}\n" + LOOP + "OUT MINE }}\n\n",
    "set": "{% set me = ME %}{% set all = LIST %}OUT me }}" + LOOP.replace("LIST", "all"),
    "join": "OUT MINE }} OUT NAMES | join(VAR) }}",
    "tilde": "OUT ME ~ ': ' ~ NAMES | join(VAR) }}",
    "in an if": "{% if ME != 'x' %}OUT ME }}" + LOOP + "{% endif %}",
    "marked": "{% for m in LIST %}OUT VAR }}{% if WHO == ME %}OUT ME }}{% endif %}OUT loop.index }}{% endfor %}",
    "left out": "{% for m in LIST if WHO != ME %}OUT IP }} OUT VAR }}\n{% endfor %}",
}


def spelled(form, syntax):
    for word, meaning in sorted(WORDS[syntax].items(), key=lambda item: -len(item[0])):
        form = form.replace(word, meaning)
    return form


def stack(form, syntax=None, count=9, **more):
    nodes = {
        f"n{n}": Node(
            vars={"ip": f"10.0.0.{n}", "zone": f"z{n % 2}", "address": "{{ ip }}:1"}
            | ({"rare": 1} if n % 4 else {})
        )
        for n in range(count)
    }
    step = Step(group="all", do=(File("hosts", spelled(form, syntax), syntax=syntax),))
    return Stack("s", {"f": step, **more}, nodes, vars={"pad": PAD})


def generated(draw, depth=0, in_loop=False):
    def tag(words):
        return (
            f"{draw.choice(['', '', '  '])}{{%{draw.choice(['', '', '-'])} {words} {draw.choice(['', '', '-'])}%}}"
            + (draw.choice(["", "\n", " \n\n", "\r\n"]))
        )

    def value():
        common = ["ME", "ME", "ZONE", "MINE", "VAR", "a", "b", "ns.x", "NAMES | join(VAR)", "LIST | length"]
        rare = ["RARE", "RARE | default(none)", "ME ~ none ~ a", "ME.upper()", "alias.x"]
        return draw.choice(common * 3 + rare + ["WHO", "IP", "VAR", "VAR", "loop.index"] * 8 * in_loop)

    def test():
        own = ["WHO == ME", "ME != WHO", "WHO != ME and ZONE == 'z1'", "IP == ME"] * 3 * in_loop
        return draw.choice(["ZONE == 'z0'", "ME == 'n3'", "a", "b == ME", "RARE is defined", *own])

    def part():
        kind = draw.choice(
            ["text", "print", "print", "set", *(["if", "if", "for", "for"] if depth < 2 else [])]
        )
        if kind == "text":
            return draw.choice(["x", " ", "\n", "\n\n", " y\r\n", "{% raw %} {% z %} {% endraw %}"])
        if kind == "print":
            return f"OUT{draw.choice(['', '', '-'])} {value()} {draw.choice(['', '', '-'])}}}}}"
        if kind == "set":
            return tag(f"set {draw.choice(['a', 'b', 'a', 'b', 'ns.x', 'alias.x'])} = {value()}")
        if kind == "if":
            words = [f"if {test()}", *draw.choice([[], [], ["else"], [f"elif {test()}", "else"]])]
            return "".join(tag(each) + generated(draw, depth + 1, in_loop) for each in words) + tag("endif")
        head = draw.choice(["", "", " if WHO != ME", " if ZONE == 'z0'", " | reverse"])
        return tag(f"for m in LIST{head}") + generated(draw, depth + 1, True) + tag("endfor")

    start = "{% set a = '' %}{% set b = 1 %}{% set ns = namespace(x=1) %}{% set alias = ns %}" * (depth == 0)
    return start + "".join(part() for _ in range(draw.randint(1, 3 if depth else 6))) + LOOP * (depth == 0)


def outcomes(stack, base):
    """Each node's fingerprint and actions, or why it has none."""
    values = {}
    revision = revision_of(stack, 2, values)
    state = supposing(base, [*store_values(base, values), revision])
    slots = wants.render_all(state, Roster(state), Program(revision, state.values))["f"].slots
    return {
        node: (want.fingerprint, unpack(want.work, want.values)) if isinstance(want, Want) else str(want)
        for node, want in slots.items()
    }


@pytest.mark.parametrize("syntax", WORDS)
def test_generated_templates_give_the_bytes_and_fingerprints_of_a_whole_rendering(
    syntax, monkeypatch, seeds=range(15)
):
    base, seen = converged(stack("x")).state, Counter()
    for seed in seeds:
        draw = random.Random(seed)
        form = generated(draw) + draw.choice(["", "\n", "\n\n", "OUT ME }}", "{% if a %}{% endif %}\n\n"])
        shared = outcomes(stack(form, syntax), base)
        with monkeypatch.context() as patch:
            patch.setattr(wants, "SHARING_NODES", 1000)
            assert shared == outcomes(stack(form, syntax), base), f"seed {seed}: {form}"
        seen.update(type(each) for each in shared.values())
    assert seen[tuple] > 3 * seen[str] > 0


@pytest.fixture
def spent(monkeypatch):
    """Counts the characters that are rendered, and the texts that are hashed."""
    spent = Counter()

    def count(kind, name, what, amount):
        real = getattr(kind, name)

        def counted(*arguments):
            spent[what] += amount(result := real(*arguments))
            return result

        monkeypatch.setattr(kind, name, counted)

    count(Template, "render", "rendered", len)
    count(Compiled, "render", "rendered", len)
    count(splicing.Splicer, "_hash", "hashed", bool)
    return spent


@pytest.mark.parametrize("syntax", WORDS)
@pytest.mark.parametrize("form", FORMS)
def test_the_list_is_rendered_and_stored_once_and_a_reader_hashes_nothing(form, syntax, spent):
    (fleet := Tabletop()).apply(stack(FORMS[form], syntax, count=24), arrive=False)
    one = 24 * len(PAD)
    for _ in ("before", "after"):
        spent.clear()
        survey(fold_all(fleet.log))
        assert one * 0.9 < spent["rendered"] < 3 * one
        assert not spent["hashed"]
        fleet.arrive(*fleet.state.nodes)
        fleet.pass_time()
    assert len(fleet.running) == 24
    assert sum(len(each.text) for each in fleet.log if isinstance(each, e.ValueStored)) < 3 * one


def test_environments_commands_and_calls_share_too():
    text = spelled(FORMS["join"], None)
    step = Step(
        group="all", env={"PEERS": text}, do=(Service("x", ("run", text)), Call("f", {"peers": text}))
    )
    (fleet := Tabletop()).apply(stack("x", g=step))
    fleet.pass_time()
    work = unpack(work_of(fleet.state, fleet.attempt("g", "n0").issued), fleet.state.values)
    expected = "10.0.0.0 " + PAD.join(f"n{n}" for n in range(9))
    assert [work.env["PEERS"], work.actions[0].command[1], work.actions[1].arguments["peers"]] == [
        expected
    ] * 3
    assert len(canonical(fleet.state.values)) < 3 * len(expected)


@pytest.mark.parametrize("syntax", WORDS)
def test_a_secret_in_a_shared_part_is_sent_and_keeps_the_file_private(syntax):
    (fleet := Tabletop()).happen(e.SecretSet("key", "sealed"))
    fleet.apply(stack(FORMS["before"].replace("OUT IP", "OUT secrets.key"), syntax))
    fleet.pass_time()
    work = work_of(fleet.state, fleet.attempt("f", "n4").issued)
    assert (work.secrets, work.actions[0].mode) == (("key",), 0o600)


def test_neither_an_upgrade_nor_an_edit_that_gives_the_same_bytes_reruns_anything(monkeypatch):
    watcher = Step(group="all", do=(Call("f", {}),), watch=("f",))
    with monkeypatch.context() as patch:
        patch.setattr(wants, "SHARING_NODES", 1000)
        fleet = converged(stack("OUT ME }}" + LOOP, g=watcher))
    for form in ("OUT ME }}" + LOOP, FORMS["set"], FORMS["in an if"]):
        fleet.apply(stack(form, g=watcher))
        assert fleet.settle() == []
    fleet.apply(stack(FORMS["after"], g=watcher))
    assert len(fleet.settle()) == 18


def test_texts_outlast_the_revisions_of_other_stacks_but_not_their_use(spent):
    (fleet := Tabletop()).apply(hosts := stack(FORMS["before"]), arrive=False)
    fleet.apply(Stack("other", {}, hosts.nodes), arrive=False)
    spent.clear()
    survey(fleet.state)
    assert not spent["hashed"]
    fleet.apply(stack("x"))
    assert not any("10.0.0.1" in each or "n1" in each for each in fleet.state.values.values())


def test_a_text_may_be_both_spliced_and_written_out():
    fleet = converged(stack(FORMS["join"]))
    text = "10.0.0.1 " + PAD.join(f"n{n}" for n in range(9))
    fleet.apply(stack(FORMS["join"], g=Step(group="all", do=(File("copy", text),))))
    assert fleet.settle() == [f"g@n{n}" for n in range(9)]
    assert text in fleet.state.values.values()


@pytest.mark.parametrize(
    ("form", "raised"), [(LOOP, []), ("OUT ME }} OUT NAMES | join }}", []), (FORMS["after"], [4])]
)
def test_only_a_splice_raises_the_format(form, raised):
    state = Tabletop().state
    events = with_format(state, apply.apply(state, stack(form)))
    assert [each.format for each in events if isinstance(each, e.FormatRaised)] == raised


def test_sections_count_against_one_limit():
    spend = "{% for i in range(450000) %}{% endfor %}"
    with pytest.raises(InputError, match="more than 2,000,000 operations"):
        Tabletop().apply(stack(spend * 3 + FORMS["before"], count=8))


@pytest.mark.parametrize(("syntax", "mapping"), [(None, "node.vars.opts"), ("ansible", "opts")])
def test_a_mapping_keeps_the_order_that_it_has_on_each_node(syntax, mapping):
    hosts = stack("{% for key in " + mapping + " %}OUT key }}{% endfor %}" + FORMS["before"], syntax)
    orders = {name: "ab" if number % 2 else "ba" for number, name in enumerate(hosts.nodes)}
    for name, order in orders.items():
        hosts.nodes[name].vars["opts"] = dict.fromkeys(order, 1)
    found = outcomes(hosts, converged(hosts).state)
    assert {node: work.actions[0].content[:2] for node, (_, work) in found.items()} == orders
