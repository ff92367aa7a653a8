"""Expected values agree with ansible-core 2.19, but for the tests that say otherwise."""

import json
from pathlib import Path
from textwrap import dedent

import pytest

from reconvene.adapters.inventory import read_inventory
from reconvene.domain.errors import InputError
from reconvene.domain.spec import Node


@pytest.fixture
def read(tmp_path):
    def read(text, files=None, paths=("hosts",)):
        for name, data in {"hosts": text, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else dedent(data).encode())
        return read_inventory([tmp_path / path for path in paths])

    return read


@pytest.mark.parametrize(
    ("pattern", "names", "port"),
    [
        ("w[9:11]", "w9 w10 w11", None),
        ("w[08:10].lan:2222", "w08.lan w09.lan w10.lan", 2222),
        ("[a:e:2]-db", "a-db c-db e-db", None),
        ("r[:1]n[x:y]", "r0nx r0ny r1nx r1ny", None),
        ("192.0.2.[0:20:10]", "192.0.2.0 192.0.2.10 192.0.2.20", None),
        ("[2001:db8::1]:22", "2001:db8::1", 22),
        ("2001:db8::[1:2]", "2001:db8::1 2001:db8::2", None),
        ("café", "café", None),
    ],
)
@pytest.mark.parametrize("form", ["{}", "all: {{hosts: {{'{}': }}}}"])
def test_host_patterns(read, form, pattern, names, port):
    node = Node(vars={"ansible_port": port} if port else {})
    assert read(form.format(pattern)).nodes == dict.fromkeys(names.split(), node)


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("80", 80),
        ("'80'", 80),
        ("\"'80'\"", "80"),
        ("-1.5", -1.5),
        ("True", True),
        ("true", "true"),
        ("None", None),
        ("", ""),
        ("a=b # note", "a=b"),
        ("'two words # kept'", "two words # kept"),
        ("1,2", [1, 2]),
        ("\"{'é': (1, 2.0), 3: None}\"", {"é": [1, 2.0], "3": None}),
        ("'{{ other }}'", "{{ other }}"),
        ("'len([])'", "len([])"),
    ],
)
def test_values_on_a_host_line(read, typed, value):
    assert repr(read(f"h v={typed}").nodes["h"].vars["v"]) == repr(value)


def test_a_vars_section_takes_the_rest_of_the_line(read):
    text = "h\n[all:vars]\na = two words\nb='80'\nc=5 # five\nd=C:\\new # kept"
    assert read(text).nodes["h"].vars == {"a": "two words", "b": "80", "c": 5, "d": "C:\\new # kept"}


def test_yaml_values(read):
    found = read("all: {hosts: {h: {a: yes, b: Off, c: ~, d: 1.5, e: '5', f: !unsafe '{{x}}', g: y}}}").nodes[
        "h"
    ]
    assert repr(list(found.vars.values())) == repr([True, False, None, 1.5, "5", "{{x}}", "y"])


@pytest.mark.parametrize("typed", ["1.10", "0644", "0x10", "1_000", "1e3"])
@pytest.mark.parametrize("form", ["h v={}", "all: {{hosts: {{h: {{v: {}}}}}}}"])
def test_unlike_ansible_a_number_that_would_change_stays_text(read, form, typed):
    assert read(form.format(typed)).nodes["h"].vars == {"v": typed}


def test_unlike_ansible_numbers_inside_a_literal_stay_as_typed_too(read):
    assert read("h v=\"['é', 1.10]\"").nodes["h"].vars == {"v": ["é", "1.10"]}


INI = "lone\n[site:children]\nweb # note\n[web] ; note\nw1 who=Zoë\nw2\n[none]\n[site:vars]\nn=1\n"
YAML = """\
x-person: &person {who: Zoë}
all:
  hosts: lone
  children:
    site: {vars: {n: 1}, children: {web: {hosts: {w1: {<<: *person}, w2: }}}}
    none:
"""
LISTED = {
    "_meta": {
        "hostvars": {"w1": {"who": {"__ansible_unsafe": "Zoë"}, "n": 1}, "w2": {"n": 1}},
        "profile": "p",
    },
    "all": {"children": ["ungrouped", "site", "none"]},
    "ungrouped": {"hosts": ["lone"]},
    "site": {"children": ["web"]},
    "web": ["w1", "w2"],
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [INI, YAML, json.dumps(LISTED, indent="\t")], ids=["ini", "yaml", "json"])
def test_every_format_gives_the_same_nodes(read, text, encoding):
    inventory = read(text.replace("\n", "\r\n").encode(encoding))
    assert inventory.groups == ("none", "site", "web")
    assert inventory.nodes == {
        "lone": Node(),
        "w1": Node(groups=("site", "web"), vars={"n": 1, "who": "Zoë"}),
        "w2": Node(groups=("site", "web"), vars={"n": 1}),
    }


def test_groups_rank_by_depth_then_priority_then_name(read):
    text = """\
        [z:children]
        deep
        [z:vars]
        depth=z
        priority=z
        name=z
        [deep]
        h own=host
        [deep:vars]
        depth=deep
        own=deep
        [a]
        h
        [a:vars]
        ansible_group_priority=5
        depth=a
        priority=a
        [b]
        h
        [b:vars]
        name=b
        [all:vars]
        name=all
        """
    assert read(text).nodes["h"].vars == {"depth": "deep", "priority": "a", "name": "z", "own": "host"}


def test_only_hosts_in_no_group_take_the_variables_of_ungrouped(read):
    nodes = read("a\nb\n[g]\nb\n[ungrouped:vars]\nv=1").nodes
    assert (nodes["a"].vars, nodes["b"].vars) == ({"v": 1}, {})


def test_variable_folders_rank_above_the_file_at_their_own_level(read):
    files = {
        "group_vars/all.yml": "{a: all, b: all}",
        "group_vars/web/1.yml": "{b: first, c: first, d: first}",
        "group_vars/web/sub/2": "c: second",
        "group_vars/web/notes.md": "not: read",
        "group_vars/web.yml": "not: read",
        "group_vars/unused": "$ANSIBLE_VAULT;1.1;AES256\n00",
        "host_vars/h.json": '{"e": "host_vars"}',
    }
    found = read("[web]\nh d=line e=line\n[web:vars]\na=section", files).nodes["h"].vars
    assert found == {"a": "all", "b": "first", "c": "second", "d": "line", "e": "host_vars"}


def test_a_folder_is_read_in_order_of_name(read):
    files = {
        "d/1": "[web]\nh a=1 b=1",
        "d/2.ini": "h b=2\n[p:children]\nweb",
        "d/README.md": "a b",
        "d/group_vars/p": "c: 3",
    }
    assert read("", files, ["d"]).nodes == {"h": Node(groups=("p", "web"), vars={"a": 1, "b": 2, "c": 3})}


@pytest.mark.parametrize(
    "text", ["", "# nothing\n", "---\n", "{}", "[all]", '{"all": {"children": ["ungrouped"]}}']
)
def test_an_empty_inventory_is_refused_even_beside_a_full_one(read, text):
    with pytest.raises(InputError, match="hosts: is empty"):
        read(text, {"full": "h"}, ["full", "hosts"])


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("[web]\nh\n[wbe:vars]", 3, "did you mean 'web'"),
        ("[p:children]\nghost", 2, "unknown group 'ghost'"),
        ("[web:var]", 1, "did you mean 'vars'"),
        ("[my web]", 1, "no spaces"),
        ("[web]\nport=80", 2, "go under [web:vars]"),
        ("h a='x", 1, "no closing quotation"),
        ("h[5:1]", 1, "ends before it begins"),
        ("h[01:100]", 1, "same number of digits"),
        ("h[1-5]", 1, "not a range"),
        ("h[1:5:0]", 1, "stride of zero"),
        ("h[1:5", 1, "do not pair up"),
        ("[a:children]\na", 2, "contains itself: a > a"),
        ("[a:children]\nall", 2, "cannot be the child"),
        ("[a]\n[a:vars]\nansible_group_priority=high", 3, "whole number"),
        ("web:\n  host:\n    h:", 2, "did you mean 'hosts'"),
        ("web:\n  hosts:\n    a\n    b", 3, "end each host with a colon"),
        ("web:\n  hosts:\n    h: port=80", 3, "expected variables"),
        ("web:\n  hosts:\n    h:\n    h:", 4, "on line 3 and on line 4"),
        ("web:\n  vars:\n    p: !vault |\n      00", 3, "Ansible Vault"),
        ('{"web": {"vars": {"p": [{"__ansible_vault": "00"}]}}}', 1, "Ansible Vault"),
        ("$ANSIBLE_VAULT;1.1;AES256\n00", 1, "Ansible Vault"),
        ("plugin: aws_ec2", 1, "plugins are not run"),
    ],
)
def test_a_refusal_names_the_file_the_line_and_the_cause(read, text, line, cause):
    with pytest.raises(InputError) as refusal:
        read(text)
    assert cause in refusal.value.cause
    assert (Path(refusal.value.file).name, refusal.value.line) == ("hosts", line)


def test_an_encrypted_variable_file_is_named(read):
    with pytest.raises(InputError, match=r"vault\.yml:1: Ansible Vault"):
        read("h", {"group_vars/all/vault.yml": "$ANSIBLE_VAULT;1.1;AES256\n00"})


def test_an_inventory_script_is_not_run(tmp_path):
    (script := tmp_path / "cloud").write_text("#!/bin/sh\nhostname")
    script.chmod(0o755)
    with pytest.raises(InputError, match="scripts are not run"):
        read_inventory([script])
