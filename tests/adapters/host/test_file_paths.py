"""Links, `~` and names that cannot be."""

import os
import pwd

import pytest

from reconvene.domain.errors import ActionError
from reconvene.domain.spec import File

OTHER = pwd.getpwnam("nobody").pw_uid


@pytest.fixture
def secret(host, work):
    (work / "private").mkdir(0o700)
    (path := work / "private/secret").write_text("old")
    path.chmod(0o600)
    return path


async def test_a_chain_of_the_agents_own_links_is_written_through(host, work, secret):
    (work / "a/b").mkdir(0o755, parents=True)
    (work / "deep").symlink_to("a/b")
    (work / "a/second").symlink_to(secret)
    (work / "first").symlink_to("deep/../second")
    assert await host.files.write(File("first"), b"new", True) == await host.files.stamp("first")
    assert (secret.read_text(), secret.stat().st_mode & 0o777) == ("new", 0o600)
    assert (os.readlink(work / "first"), os.readlink(work / "a/second")) == ("deep/../second", str(secret))


async def test_a_dangling_link_gets_its_file_but_never_its_folder(host, work):
    (work / "near").symlink_to("made")
    (work / "far").symlink_to("unmounted/f")
    await host.files.write(File("near"), b"new", False)
    assert (work / "made").read_text() == "new"
    for path in ("far", "far/f"):
        with pytest.raises(ActionError, match=r"the link .*far leads to .*unmounted, which does not exist"):
            await host.files.write(File(path), b"new", False)
    assert sorted(os.listdir(work)) == ["far", "made", "near"]


@pytest.mark.parametrize("path", ["a/b/file", "a/b/folder/secret", "a/b/folder/new/f", "trusted"])
@pytest.mark.parametrize(
    ("loosen", "words"),
    [
        (lambda b: [os.lchown(link, OTHER, -1) for link in b.iterdir()], "it belongs to nobody"),
        (lambda b: os.chown(b, OTHER, -1), "a/b belongs to nobody"),
        (lambda b: os.chown(b.parent, OTHER, -1), "a belongs to nobody"),
        (lambda b: b.chmod(0o777), "others may write to .*a/b"),
        (lambda b: (os.chown(b, -1, 12345), b.chmod(0o775)), "others may write to .*a/b"),
    ],
    ids=["link", "folder", "folder above", "open to all", "open to a group"],
)
async def test_a_link_that_another_could_have_placed_is_refused(
    as_root, host, work, secret, path, loosen, words
):
    (work / "a/b").mkdir(0o755, parents=True)
    (work / "a/b/file").symlink_to(secret)
    (work / "a/b/folder").symlink_to(secret.parent)
    (work / "trusted").symlink_to("a/b/file")
    loosen(work / "a/b")
    with pytest.raises(ActionError, match=f"another account could have placed the link .*, since .*{words}"):
        await host.files.write(File(path, mode=0o644), b"old", False)
    assert (os.listdir(secret.parent), secret.stat().st_mode & 0o777) == (["secret"], 0o600)
    assert (work / "a/b/file").is_symlink()


@pytest.mark.parametrize("owner", [0, OTHER])
async def test_an_applications_link_to_its_current_release_is_followed(as_root, host, work, owner):
    (work / "app/releases/1").mkdir(parents=True)
    (work / "app/current").symlink_to("releases/1")
    os.chown(work / "app", OTHER, -1)
    for name in ("app/releases/1", "app/current"):
        os.lchown(work / name, owner, -1)
    for content in (b"one", b"two"):
        await host.files.write(File("app/current/conf/app.conf"), content, False)
    assert (work / "app/releases/1/conf/app.conf").read_text() == "two"


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("~/app.conf", "~ is not expanded"),
        ("~nobody/app.conf", "~nobody is not expanded"),
        ("~", "~ is not expanded"),
        ("loop", "in a loop"),
        ("loop/f", "in a loop"),
        ("plain/f", "plain is not a folder"),
        ("new/" + "é" * 128, "the most is 255 bytes"),
        ("n/" * 2048 + "f", "the most is 4095 bytes"),
        (".", "it is a folder"),
        ("..", "it is a folder"),
        ("a\0", "null"),
    ],
    ids=lambda value: ascii(value[:16]),
)
async def test_a_path_that_leads_to_no_file_is_refused_by_name(host, work, path, words):
    (work / "loop").symlink_to("loop")
    (work / "plain").touch()
    with pytest.raises(ActionError, match=words):
        await host.files.write(File(path), b"x", False)
    assert sorted(os.listdir(work)) == ["loop", "plain"]


@pytest.mark.parametrize("path", ["~backup", "./~/f", "x" * 255], ids=lambda value: value[:8])
async def test_an_odd_name_is_only_a_name(host, work, path):
    assert await host.files.write(File(path), b"x", False) == await host.files.stamp(path)
    assert (work / path).read_text() == "x"
