import json

import pytest

from reconvene.domain.spec import Run, Stack, Step

CLEAN = """\
stack: s
vars: {who: Zoë 🚀, port: 80}
steps:
  a:
    group: all
    run: |
      echo a/b
      echo c
"""
DATA = {
    "stack": "s",
    "vars": {"who": "Zoë 🚀", "port": 80},
    "steps": {"a": {"group": "all", "run": "echo a/b\necho c\n"}},
}
FORMS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-16-unmarked": CLEAN.encode("utf-16-le"),
    "utf-32": CLEAN.encode("utf-32"),
    "utf-32-unmarked": CLEAN.encode("utf-32-le"),
    "utf-32-be-unmarked": CLEAN.encode("utf-32-be"),
    "markers": f"%YAML 1.1\n---\n{CLEAN}...\n".encode(),
    "empty-second-document": f"{CLEAN}---\n".encode(),
    "json-escaped": json.dumps(DATA, separators=(",", ":")).replace("/", "\\/").encode(),
    "json-tabs": ("\t" + json.dumps(DATA, indent="\t", ensure_ascii=False)).encode("utf-8-sig"),
    "json-schema-and-nulls": json.dumps({"$schema": "x.json", "nodes": None, **DATA}).encode(),
    "json-trailing-comma": (json.dumps(DATA, ensure_ascii=False)[:-1] + ",}").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_saved_form_reads_the_same(read, form):
    step = Step(group="all", do=(Run("echo a/b\necho c\n"),))
    assert read(FORMS[form]) == Stack("s", vars=DATA["vars"], steps={"a": step})


def test_json_numbers_stay_as_typed(read):
    assert read('{"stack": "s", "vars": {"v": 1.10, "e": null}}').vars == {"v": "1.10", "e": ""}


def test_own_keys_win_over_merged_ones_and_earlier_merges_over_later(read):
    stack = read("""\
        x-base: &base {group: &g web, retries: 1, user: app, run: x}
        x-slow: &slow {<<: *base, timeout: 5, retries: 2}
        stack: s
        steps:
          a: {user: root, <<: [*slow, *base], after: *g}
        """)
    assert stack.steps["a"] == Step(
        group="web", do=(Run("x"),), retries=2, timeout=5, user="root", after=("web",)
    )
