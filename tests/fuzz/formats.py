"""The readers of what programs write: manifests, archives, tokens and invitations."""

import base64
import gzip
import json
import posixpath
from hashlib import sha256
from io import BytesIO

from msgspec import inspect

from reconvene.adapters.archives import Archive
from reconvene.domain import manifest
from reconvene.domain.errors import InputError
from reconvene.domain.invitations import Invitation
from reconvene.domain.wire import Token
from tests.fuzz.mutations import NUMBERS, TEXTS, spoil_bytes, spoil_words, vary
from tests.support.trees import SAMPLE, member, tar_of, zip_of

_PATHS = [
    *SAMPLE,
    "..",
    "../..",
    "start/..",
    "with space/up/../..",
    "bin/run/x",
    "/bin",
    "a/" * 99 + "a",
    "bin//run",
]


def _check_tree(entries):
    kinds = {each.path: each.kind for each in entries}
    assert len(kinds) == len(entries), "a path is there twice"
    for path in kinds:
        assert path == posixpath.normpath(f"/{path}")[1:], f"{path!r} is not plain"
        assert kinds.get(posixpath.dirname(path)) == "folder" or "/" not in path, f"{path!r} is in no folder"
    assert manifest.encode(entries)


class Manifests:
    def __init__(self):
        kinds = {bytes: "file", str: "link", type(None): "folder"}
        self._rows = [
            [path, kinds[type(value)], 0o755, 3, "0" * 64 if isinstance(value, bytes) else value or ""]
            for path, value in SAMPLE.items()
        ]
        self.examples, self._kind = [self._written(self._rows)], inspect.type_info(list[manifest.Entry])

    def _written(self, rows):
        return manifest.HEADER + "".join(json.dumps(row) + "\n" for row in rows).encode()

    def make(self, random):
        if random.random() < 0.3:
            return spoil_bytes(random, self.examples[0], self.examples)
        rows = self._rows
        for _ in range(random.randint(1, 3)):
            rows = vary(random, rows, self._kind, _PATHS)
        return self._written(rows)

    def read(self, data):
        try:
            entries = manifest.checked(data)
        except InputError:
            return False
        _check_tree(entries)
        assert manifest.checked(manifest.encode(entries)) == entries
        return True


class Archives:
    def __init__(self):
        members = [member(*each) for each in SAMPLE.items()]
        self._tar = tar_of(members)
        self.examples = [
            zip_of(SAMPLE),
            gzip.compress(self._tar, mtime=0),
            tar_of(members, "xz"),
            tar_of(members, "bz2"),
        ]

    def make(self, random):
        if (way := random.random()) < 0.2:
            return spoil_bytes(random, random.choice([*self.examples, self._tar]), self.examples)
        if way < 0.6:  # in place, so that the zip's offsets still hold
            data = bytearray(self.examples[0])
            for _ in range(random.randint(1, 4)):
                data[random.randrange(len(data))] = random.choice([0, 1, 8, 128, 255, random.randrange(256)])
            return bytes(data)
        members = [member(*each) for each in SAMPLE.items()]
        for info, _ in random.choices(members, k=random.randint(1, 3)):
            key = random.choice(
                [
                    "path",
                    "linkpath",
                    "size",
                    "mtime",
                    "uid",
                    "hdrcharset",
                    "GNU.sparse.map",
                    "GNU.sparse.size",
                ]
            )
            value = random.choice([*_PATHS, *TEXTS] if "path" in key else [*NUMBERS, "0,1,5,2", "x", "1e999"])
            info.pax_headers[key] = str(value)
            if random.random() < 0.3:
                info.type = bytes([random.choice(b"0123567SLKxg")])
        return tar_of(members)

    def read(self, data):
        try:
            archive = Archive(BytesIO(data))
            sizes = {path: sum(map(len, blocks)) for path, blocks in archive.contents()}
        except InputError:
            return False
        _check_tree(archive.entries)
        files = (each for each in archive.entries if each.kind == "file")
        assert all(sizes[archive.copies.get(each.path, each.path)] == each.size for each in files)
        return True


class Tokens:
    """And invitations, whose checksum is made right again so that what lies behind it is read."""

    def __init__(self):
        invitation = Invitation(
            "0" * 16, "1" * 16, "mqtts://127.0.0.1:1", bytes(32), bytes(32), "authority", "key"
        )
        self.examples = [Token.issue(bytes(32), "web1", 0).text.encode(), invitation.text.encode()]
        self._body = base64.urlsafe_b64decode(invitation.text.split(":")[2])

    def make(self, random):
        spoil = random.choice([spoil_bytes, spoil_words])
        if random.random() < 0.5:
            return spoil(random, random.choice(self.examples), self.examples)
        body = base64.urlsafe_b64encode(spoil(random, self._body, [self._body]))
        return b"reconvene-invitation1:%s:%s:%s" % (b"0" * 16, body, sha256(body).hexdigest()[:8].encode())

    def read(self, data):
        kind = Invitation if data.startswith(b"reconvene-") else Token
        try:
            value = kind.parse(data.decode(errors="surrogateescape"))
        except InputError:
            return False
        assert kind.parse(value.text) == value
        return True
