"""Users in the log: their names, their tokens, and what a restore does to them."""

import hashlib

import pytest

import reconvene


@pytest.fixture
async def opened(tmp_path):
    async with reconvene.open(tmp_path / "home", create=True, actor="root@here") as fleet:
        yield fleet


async def log_of(fleet):
    return [event async for event in fleet.events()]


async def test_a_token_lasts_90_days_and_the_log_has_its_hash(opened):
    token = await opened.add_user("ada", role="steer")
    _, raised, added = await log_of(opened)
    assert (raised.kind, added.kind) == ("format_raised", "user_added")
    assert added.digest == hashlib.sha256(token.encode()).hexdigest()
    (ada,) = (await opened.users()).values()
    assert (ada.name, ada.role, ada.expired, ada.added_by) == ("ada", "steer", False, "root@here")
    assert round((ada.expires - ada.added) / 86_400) == 90


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        *((name, {}, "cannot name a user") for name in ("", "root@here", "a b", "a\n", "-a", "\udc80", 7)),
        ("Controller", {}, "controller's own"),
        ("a" * 201, {}, "200 bytes"),
        ("ada", {}, "exists already"),
        ("bob", {"role": "admin"}, "unknown role 'admin'"),
        *(
            ("bob", {"expires": each}, "must last")
            for each in (0, -1, float("nan"), float("inf"), 1e12, "1d")
        ),
    ],
)
async def test_bad_input_stores_nothing(opened, name, options, said):
    await opened.add_user("ada", role="read")
    before = await log_of(opened)
    with pytest.raises(reconvene.InputError, match=said):
        await opened.add_user(name, **{"role": "read", **options})
    assert await log_of(opened) == before


async def test_an_expired_user_is_listed_and_can_be_added_again(opened):
    await opened.add_user("ada", role="apply", expires=1e-6)
    assert (await opened.users())["ada"].expired
    await opened.add_user("ada", role="read")
    assert [(each.role, each.expired) for each in (await opened.users()).values()] == [("read", False)]
    await opened.remove_user("ada")
    assert await opened.users() == {}


async def test_a_removal_outlives_the_restore_of_an_earlier_backup_and_then_a_later(tmp_path):
    home = tmp_path / "home"
    async with reconvene.open(home, create=True) as fleet:
        await fleet.backup(tmp_path / "early")
        for name in ("ada", "bob"):
            await fleet.add_user(name, role="apply")
        await fleet.backup(tmp_path / "late")
        await fleet.remove_user("ada")
    for backup, left in (("early", []), ("late", ["bob"])):
        await reconvene.restore(tmp_path / backup, home)
        async with reconvene.open(home) as fleet:
            assert list(await fleet.users()) == left
            assert (await log_of(fleet))[1].kind == "format_raised"
            assert not (await fleet.verify()).problems
