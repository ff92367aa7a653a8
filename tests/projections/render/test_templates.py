import pytest

from reconvene import InputError
from reconvene.projections.render.templates import compile_template

NAMES = {
    "vars": {
        "version": "1.10",
        "items": 3,
        "on": True,
        "trap": "${{ 1 + 1 }}",
        "list": [1, "é"],
        "none": None,
    },
    "node": {"name": "me"},
    "steps": {"my-db": {"outputs": {"dsn": "d"}}},
    "groups": {"web": {"members": [{"name": "a"}, {"name": "b"}]}},
}


@pytest.mark.parametrize(
    ("source", "mode", "expected"),
    [
        ("v${{ vars.version }}\n", "text", "v1.10\n"),
        ("${{ vars.on }} ${{ vars.list }} [${{ vars.none }}]", "text", 'true [1, "é"] []'),
        ("${{ vars.items }}", "text", "3"),
        ("${{ vars.items }}", "value", 3),
        ("vars.items > 2", "expression", True),
        ("${{ vars.trap }}", "text", "${{ 1 + 1 }}"),
        ("a=${#x}; b=${y#} {{ c }} ${{ 1 }}", "content", "a=${#x}; b=${y#} {{ c }} 1"),
        ("date +{%s ${{ 1 }}", "text", "date +{%s 1"),
        ("${{ steps.my-db.outputs.dsn }}", "text", "d"),
        ("${{ vars.absent | default('x') ~ vars.on }}", "text", "xtrue"),
        ("${{ vars.version.split('.')[1] }}", "text", "10"),
        ("a\r\n${{ 1 }}\r\n", "content", "a\r\n1\r\n"),
        (
            "  {% for m in groups.web.members %}\n  ${{ m.name }}\n  {% endfor %}\nend",
            "content",
            "  a\n  b\nend",
        ),
        ("a={% if vars.on %}1{% endif %}\nb", "content", "a=1\nb"),
        ("{% raw %}${{ steps.a-b.outputs.c }}{% endraw %}", "content", "${{ steps.a-b.outputs.c }}"),
        ("${{ groups.web.members | map(attribute='name') | join(',') }}", "text", "a,b"),
    ],
)
def test_text_renders_as_a_user_would_expect(source, mode, expected):
    assert compile_template(source, mode).render(NAMES) == expected


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("${{ vars.versoin }}", "did you mean 'version'"),
        ("${{ var.version }}", "did you mean 'vars'"),
        ("${{ groups.web.members | map(attribute='name') }}", "join"),
        ("${{ [1, 2] | random }}", "random"),
        ("${{ lipsum() }}", "unknown name 'lipsum'"),
        ("${{ node.name.__class__ }}", "no item"),
        ("${{ range }}", "not text"),
        ("${{ secrets.pin | upper }}", "can only stand alone"),
        ("{% include 'x' %}", "only `if`, `for`, `set` and `raw`"),
        ("${{ vars.my-name }}", 'vars\\["my-name"\\]'),
        ("${{ vars.version | truncate(1) }}", "expected length >= 3"),
        ("${{ 1 +", "bad expression"),
    ],
)
def test_a_bad_expression_names_its_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        compile_template(source, "content").render(NAMES)


def test_a_loop_variable_named_node_is_not_an_input():
    source = "{% for node in groups.web.members %}${{ node.name }}{% endfor %}"
    assert compile_template(source, "content").paths == [("groups", "web", "members")]
    assert ("node", "name") in compile_template(source + "${{ node.name }}", "content").paths


def test_a_rendering_sees_the_present_names_and_nothing_that_another_set():
    names = {"node": {"name": "a"}}
    reads = compile_template(
        "${{ node.name }} ${{ mark is defined }}{% if false %}{% set mark = 1 %}{% endif %}", "content"
    )
    assert reads.render(names) == "a false"
    names["node"] = {"name": "b"}
    assert reads.render(names) == "b false"
    assert compile_template("{% set mark = 1 %}${{ mark }}", "content").render(names) == "1"
    assert reads.render(names) == "b false"
    with pytest.raises(InputError, match="division by zero"):
        compile_template("{% set mark = 0 %}${{ 1 / mark }}", "content").render(names)
    assert reads.render(names) == "b false"


def test_a_refused_indent_leaves_its_list_as_it_was():
    names = {"vars": {"hosts": ["a"]}}
    with pytest.raises(InputError, match="`indent` takes text"):
        compile_template("${{ vars.hosts | indent(2) }}", "text").render(names)
    assert names == {"vars": {"hosts": ["a"]}}
