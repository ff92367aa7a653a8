from base64 import b64decode

import pytest

from reconvene.domain.errors import InputError
from reconvene.domain.spec import (
    Call,
    File,
    Group,
    Node,
    Quorum,
    Ready,
    Reboot,
    Rollout,
    Run,
    Service,
    Stack,
    Step,
    Tls,
    WaitForSignal,
)


def with_step(keys):
    return f"stack: s\nsteps:\n  a: {{group: all, {keys}}}\n"


def test_every_key_reaches_the_stack(read):
    stack = read("""\
        stack: shop
        vars: {version: 1.10}
        on_failure: rollback
        rollout: {batch: 10 %, offline: defer}
        nodes:
          a: {groups: web, vars: {port: 80}, locked: yes}
          b:
        groups:
          spare:
          web:
            settle: 5s
            ready_after: app
            lost_after: 10m
            max_disrupted: 2
            quorum: {driver: etcd, step: app, client_url: c, peer_url: p, tls: {ca: x}, adopt: on}
        steps:
          app:
            group: [web, spare]
            after: one
            watch: [two, three]
            once: True
            when: false
            key: ${{ vars.version }}
            env: {A: 007, B: true, C: , D: null}
            user: 1000
            outputs: dsn
            timeout: 1h30m
            retries: 2
            repeatable: no
            sync: "false"
            check: true
            check_every: 5
            undo: rm x
            owns: service:api
            touches: [file:/etc/x]
            approve: after_canary
            rollout: {batch: 2, tolerate: 5%, canary: [a, 1], soak: 1m, by: zone}
            do:
              - run: ./drain
              - file: {path: a, content: 1.10, mode: 640, owner: www}
              - file: {path: b, url: u, sha256: 0e12}
              - service: {name: s, command: [sleep, 1.50], ready: {tcp: ":80", timeout: 2s}}
              - service: {name: t, command: sleep 1}
              - service: {name: u, unit: u.service}
              - wait: signal
              - reboot: true
              - call: {handler: flash, with: {slot: 1, image: [1.10]}}
        """)
    quorum = Quorum(driver="etcd", step="app", client_url="c", peer_url="p", tls=Tls(ca="x"), adopt=True)
    assert stack == Stack(
        "shop",
        vars={"version": "1.10"},
        on_failure="rollback",
        rollout=Rollout(batch="10%", offline="defer"),
        nodes={"a": Node(groups=("web",), vars={"port": 80}, locked=True), "b": Node()},
        groups={
            "spare": Group(),
            "web": Group(settle=5, ready_after="app", lost_after=600, max_disrupted=2, quorum=quorum),
        },
        steps={
            "app": Step(
                group=("web", "spare"),
                after=("one",),
                watch=("two", "three"),
                once=True,
                when="false",
                key="${{ vars.version }}",
                env={"A": "007", "B": "true", "C": "", "D": "null"},
                user="1000",
                outputs=("dsn",),
                timeout=5400,
                retries=2,
                repeatable=False,
                sync=False,
                check="true",
                check_every=5,
                undo="rm x",
                owns=("service:api",),
                touches=("file:/etc/x",),
                approve="after_canary",
                rollout=Rollout(batch=2, tolerate="5%", canary=("a", "1"), soak=60, by="zone"),
                do=(
                    Run("./drain"),
                    File("a", content="1.10", mode=0o640, owner="www"),
                    File("b", url="u", sha256="0e12"),
                    Service("s", command=("sleep", "1.50"), ready=Ready(tcp=":80", timeout=2)),
                    Service("t", command="sleep 1"),
                    Service("u", unit="u.service"),
                    WaitForSignal(),
                    Reboot(),
                    Call("flash", {"slot": 1, "image": ["1.10"]}),
                ),
            )
        },
    )


def test_variables_stay_as_typed(read):
    stack = read("""\
        stack: s
        vars: {a: 1.10, b: 007, c: no, d: 0e12, e: , f: null, g: ~, h: "80",
               i: 80, j: !!str 1, k: {on: [true]}}
        """)
    assert repr(list(stack.vars.values())) == repr(
        ["1.10", "007", "no", "0e12", "", "null", "~", "80", 80, "1", {"on": [True]}]
    )


@pytest.mark.parametrize("mode", ["644", "0644", '"644"', "0o644"])
def test_a_mode_is_octal_however_it_is_spelled(read, mode):
    assert read(with_step(f"file: {{path: p, content: c, mode: {mode}}}")).steps["a"].do[0].mode == 0o644


@pytest.mark.parametrize(("typed", "canary"), [("1", 1), ("1.0", 1), ("5%", "5%"), ("web-1", ("web-1",))])
def test_a_canary_is_a_count_a_share_or_a_name(read, typed, canary):
    assert read(with_step(f"run: x, rollout: {{canary: {typed}}}")).steps["a"].rollout.canary == canary


def test_an_optional_key_set_to_null_has_its_default(read):
    assert read(with_step("run: x, undo: null, timeout: ~, env: , after: ")) == read(with_step("run: x"))


def test_empty_content_is_an_empty_file(read):
    assert read(with_step("file: {path: p, content: }")).steps["a"].do == (File("p", content=""),)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scripts_and_templates_are_normalised_and_sources_are_not(read, encoding):
    data = "#!/bin/sh\r\necho é\r\n".encode(encoding)
    actions = (
        "do: [script: my files/x, file: {path: t, template: my files/x}, file: {path: s, source: my files/x}]"
    )
    script, template, source = read(with_step(actions), {"my files/x": data}).steps["a"].do
    assert script.script == template.content == "#!/bin/sh\necho é\n"
    assert b64decode(source.base64) == data


@pytest.mark.parametrize(
    ("where", "line"),
    [
        (("steps", "a", "do", 0), 5),
        (("steps", "a", "do", 0, "file", "content"), 7),
        (("steps", "b", "do", 1, "run"), 12),
        (("steps", "b", "do", 2, "file", "base64"), 15),
        (("steps", "c", "do", 0, "run"), 19),
        (("nodes", "h", "vars"), 20),
    ],
)
def test_a_later_error_finds_its_line(read, where, line):
    text = """\
        stack: s
        steps:
          a:
            group: all
            file:
              path: p
              template: x
          b:
            group: all
            do:
              - run: x
              - script: x
              - file:
                  path: p
                  source: x
          c:
            group: all
            do:
              script: x
        inventory: x
        """
    error = InputError("wrong", where=where)
    read(text, {"x": "h"}).origin.locate(error)
    assert (error.file.endswith("stack.yaml"), error.line) == (True, line)


def test_nodes_merge_over_the_inventory_and_its_groups_are_declared(read):
    stack = read(
        """\
        stack: s
        inventory: [prod/hosts, more.yml]
        nodes: {w1: {groups: edge, vars: {port: 81}, locked: true}, extra: }
        groups: {web: {settle: 5}}
        """,
        {
            "prod/hosts": "[web]\nw1 port=80 zone=a\n[none]",
            "more.yml": "web: {hosts: w2}",
            "group_vars/web.yml": "tier: 1",
        },
    )
    assert stack.nodes == {
        "w1": Node(groups=("edge", "web"), vars={"port": 81, "zone": "a", "tier": 1}, locked=True),
        "w2": Node(groups=("web",), vars={"tier": 1}),
        "extra": Node(),
    }
    assert stack.groups == {"web": Group(settle=5), "none": Group()}


def test_an_override_replaces_a_declared_variable(read):
    assert read("stack: s\nvars: {a: 1, b: 2}", vars={"a": "1.10"}).vars == {"a": "1.10", "b": 2}


@pytest.mark.parametrize("use", ["vars.tag", 'vars["tag"]', "vars['tag']", "vars.get('tag', 1)"])
def test_an_override_may_supply_a_variable_that_only_a_template_reads(read, use):
    stack = read(with_step("file: {path: p, template: t}"), {"t": "${{ " + use + " }}"}, {"tag": 1})
    assert stack.vars == {"tag": 1}


@pytest.mark.parametrize(("name", "hint"), [("verison", "did you mean 'version'"), ("ver", ""), ("port", "")])
def test_an_override_that_nothing_reads_is_refused(read, name, hint):
    with pytest.raises(InputError, match=f"unknown variable '{name}'.*{hint}"):
        read(with_step("run: x, when: vars.version and node.vars.port"), vars={name: 1})
