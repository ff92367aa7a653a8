"""Python refuses to read a number of more than 4,300 digits, wherever Jinja meets one."""

import pytest

LONG = "9" * 5_000


@pytest.mark.parametrize(
    ("step", "code"),
    [
        ("run: x, env: {A: '${{ LONG }}'}", 2),
        ("run: x, when: LONG > 1", 2),
        ("file: {path: f, content: '{% if LONG %}{% endif %}'}", 2),
        ("file: {path: f, syntax: ansible, content: '{{ LONG }}'}", 2),
        ("file: {path: f, syntax: ansible, content: '{{ v }}'}", 2),
        ("run: x, env: {A: '{{ LONG }}'}", 0),
    ],
)
def test_it_is_an_error_in_an_expression_and_plain_text_elsewhere(cli, tmp_path, step, code):
    text = (
        f"stack: s\nvars: {{v: '{{{{ LONG }}}}'}}\nnodes: {{n: {{}}}}\nsteps:\n  a: {{group: all, {step}}}\n"
    )
    (tmp_path / "s.yaml").write_text(text.replace("LONG", LONG))
    done = cli("validate s.yaml", code=code)
    assert ("too many digits" in done.err) == bool(code)
