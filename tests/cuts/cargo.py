"""Stack files that also ship trees and attached files, and have steps of several actions."""

from base64 import b64encode
from functools import partial
from hashlib import sha256
from io import BytesIO
from random import Random

from reconvene.domain.content import Blob
from reconvene.domain.manifest import Entry, encode
from reconvene.domain.spec import File, Run, Tree
from tests.edits.model import Files

SIZES = (10, 2_000, 2_000, 40_000)


class Cargo(Files):
    def __init__(self, choose, theme):
        self.texts = {}
        """What must be found on a node for each action, by path."""
        super().__init__(choose, theme)
        for _ in range(self.pick([0, 1, 2])):
            self.load()

    def load(self):
        """Ship a new version of what a step carries, or give it something to carry."""
        stack, name, step = self._step(lambda step: not step.once)
        carried = [each for each in step.do if each in self.texts]
        if carried and self.pick([True, True, False]):
            old = self.pick(carried)
            new = (self._tree if isinstance(old, Tree) else self._file)(old.path)
            self._change(stack, name, do=tuple(new if each == old else each for each in step.do))
        else:
            new = self.pick([self._tree, self._file])(self._name("cargo"))
            self._change(stack, name, do=(new, *self.pick([(), (Run(new.path),)]), *step.do))
        return f"have {stack}/{name} ship a new {new.path}"

    def _text(self):
        return Random(next(self._numbers)).randbytes(self.pick(SIZES) // 2).hex()

    def _file(self, path):
        data = (text := self._text()).encode()
        file = File(path, blob=_attached(data), base64_sha256=sha256(b64encode(data)).hexdigest())
        self.texts[file] = {path: text}
        return file

    def _tree(self, path):
        texts = {"new": self._text(), "newer": self._text(), "same": "in every release"}
        blobs = {name: _attached(text.encode()) for name, text in texts.items()}
        manifest = _attached(encode([Entry(n, "file", 0o644, b.size, b.sha256) for n, b in blobs.items()]))
        for blob in blobs.values():
            manifest.sources.update(blob.sources)
        tree = Tree(path, manifest=manifest, keep=self.pick([0, 3]))
        self.texts[tree] = {f"{path}/{name}": text for name, text in texts.items()}
        return tree


def _attached(data):
    blob = Blob.of(data)
    blob.sources[blob] = partial(BytesIO, data)
    return blob
