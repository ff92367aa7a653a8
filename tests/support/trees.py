"""Trees for tests, each written as a dict: bytes are a file, text is a link's target, and `None` is a folder."""

import io
import os
import stat
import tarfile
import zipfile

SAMPLE = {
    "bin": None,
    "bin/run": b"#!/bin/sh\necho hello\n",
    "empty": None,
    "nothing": b"",
    "start": "bin/run",
    "with space": None,
    "with space/new\nline é": b"text",
    "with space/up": "../bin",
}


def mode_of(name, value):
    return 0o750 if value is None else 0o755 if name.startswith("bin/") else 0o640


def make_folder(top, tree):
    top.mkdir(parents=True)
    for name, value in tree.items():
        if isinstance(value, str):
            (top / name).symlink_to(value)
            continue
        (top / name).mkdir() if value is None else (top / name).write_bytes(value)
        (top / name).chmod(mode_of(name, value))
    return top


def member(name, value=b"", **fields):
    info = tarfile.TarInfo(name)
    info.mode = mode_of(name.removeprefix("./"), value)
    if isinstance(value, str):
        info.type, info.linkname = tarfile.SYMTYPE, value
    elif value is None:
        info.type = tarfile.DIRTYPE
    else:
        info.size = len(value)
    for field, given in fields.items():
        setattr(info, field, given)
    return info, value if isinstance(value, bytes) else b""


def tar_of(members, compression=""):
    with tarfile.open(fileobj=(made := io.BytesIO()), mode=f"w:{compression}") as tar:
        for info, data in members:
            tar.addfile(info, io.BytesIO(data))
    return made.getvalue()


def zip_of(tree):
    with zipfile.ZipFile(made := io.BytesIO(), "w") as archive:
        for name, value in tree.items():
            kind = stat.S_IFDIR if value is None else stat.S_IFLNK if isinstance(value, str) else stat.S_IFREG
            info = zipfile.ZipInfo(name + "/" * (value is None))
            info.external_attr = (kind | mode_of(name, value)) << 16
            archive.writestr(info, value or b"", zipfile.ZIP_DEFLATED)
    return made.getvalue()


def found_in(top):
    """What is on disk, written as such a dict, once each mode has been seen to be right."""
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (os.path.join(folder, name) for name in folders + files):
            name = os.path.relpath(path, top)
            if os.path.islink(path):
                found[name] = os.readlink(path)
                continue
            found[name] = None
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    found[name] = file.read()
            assert stat.S_IMODE(os.stat(path).st_mode) == mode_of(name, found[name]), name
    return found


def releases_of(link):
    return sorted(each for each in link.with_name(f"{link.name}.releases").iterdir() if each.is_dir())
