"""The stack that is rolled out, and the exact bytes that each of its revisions must leave."""

from functools import lru_cache
from random import Random

from tests.support.trees import make_folder

STACK = """
stack: shop
nodes: {a: {}}
vars: {revision: 0}
steps:
  attached:
    group: all
    sync: SYNC
    file: {path: attached, source: "attached-${{ vars.revision }}"}
  tree:
    group: all
    sync: SYNC
    after: [attached]
    tree: {path: tree, source: "tree-${{ vars.revision }}", keep: 0}
  script:
    group: all
    sync: SYNC
    after: [tree]
    env: {NAME: "script-${{ vars.revision }}"}
    run: mark "$NAME"; printf %s "$NAME" > "$NAME"
  file:
    group: all
    sync: SYNC
    after: [script]
    file: {path: "file-${{ vars.revision }}", content: "file-${{ vars.revision }}"}
  both:
    group: all
    sync: SYNC
    after: [file]
    env: {NAME: "both-${{ vars.revision }}"}
    do:
      - file: {path: draft, content: "both-${{ vars.revision }}"}
      - run: mark "$NAME"; cp draft "$NAME"
"""


def _noise(name, size):
    return Random(name).randbytes(size)


@lru_cache(maxsize=64)
def attached(revision):
    """Its new part takes several messages, and the rest comes from the node's copy of the last one."""
    return _noise("shared", 40_000) + _noise(f"attached {revision}", 150_000)


@lru_cache(maxsize=64)
def tree(revision):
    return {
        "bin": None,
        "bin/run": _noise(f"run {revision}", 60_000),
        "same": _noise("same", 5_000),
        f"only-in-{revision}": b"",
        "revision": b"%d" % revision,
        "start": "bin/run",
    }


def write_sources(folder, revision):
    (folder / f"attached-{revision}").write_bytes(attached(revision))
    make_folder(folder / f"tree-{revision}", tree(revision))
