"""Five kinds of unsafe upgrade are found at the right line, and their mended twins pass."""

from typing import NamedTuple

import pytest

from reconvene import replay_real
from reconvene.domain.spec import Group, Node, Run, Stack, Step

SHOP = """sql "CREATE TABLE items (name, price); INSERT INTO items VALUES ('tea', 5); CREATE TABLE done (name)" """


class Case(NamedTuple):
    old: str
    unsafe: str
    mended: str
    line: int
    shown: list[str]


def price_converted_twice():
    convert, record = "UPDATE items SET price = price * 100", "INSERT INTO done VALUES ('cents')"
    return Case(
        SHOP,
        f'sql "SELECT * FROM done" && exit\nsql "{convert}"\nsql "{record}"\n',
        f'sql "SELECT * FROM done" || sql "BEGIN; {convert}; {record}; COMMIT; VACUUM"\n',
        2,
        ["-items: 'tea', 500", "+items: 'tea', 50000"],
    )


def marker_before_the_work():
    return Case(
        "echo v1 > format",
        "#!/bin/bash\n[[ -e upgraded ]] || { touch upgraded; echo v2 > format; }\n",
        "#!/bin/bash\n[[ -e upgraded ]] || { echo v2 > format; touch upgraded; }\n",
        2,
        ["-v2", "+v1"],
    )


def line_appended_twice():
    return Case(
        "echo 'port 80' > conf",
        "#!/bin/sh\n# Serve TLS too.\necho 'port 443' >> conf\n",
        "#!/bin/sh\ngrep -qx 'port 443' conf || echo 'port 443' >> conf\n",
        3,
        ["+port 443"],
    )


def column_added_apart_from_its_record():
    """A new column was committed, and the row that records it was not, so each later start tried to add it again.

    After https://github.com/dgahagan/shelf/issues/24.
    """
    add, record = "ALTER TABLE items ADD COLUMN worth", "INSERT INTO done VALUES ('worth')"
    return Case(
        SHOP,
        f'if ! sql "SELECT * FROM done"; then\n  sql "{add}"\n  sql "{record}"\nfi\n',
        f'sql "SELECT * FROM done" || sql "BEGIN; {add}; {record}; COMMIT"\n',
        2,
        ["duplicate column name: worth"],
    )


def data_deleted_by_the_second_try():
    """A user stopped a panel's update and started it again, and all of the panel's data was gone.

    After https://github.com/community-scripts/ProxmoxVE/issues/16499. The script is one way for that to happen.
    """
    return Case(
        "mkdir app; echo accounts > app/data",
        "rm -rf saved\nmv app saved || true\nmkdir app\nmv saved/data app || true\n",
        "mkdir -p app-v2\nln -sf ../app/data app-v2/data\nln -sfn app-v2 current\n",
        2,
        ["-accounts"],
    )


CASES = [
    price_converted_twice,
    marker_before_the_work,
    line_appended_twice,
    column_added_apart_from_its_record,
    data_deleted_by_the_second_try,
]


async def replay(old, script, **options):
    """`install` is not safe to repeat, so it shows if the upgrade runs it again."""
    steps = {"install": Step(group="web", do=(Run(old + "\necho x >> installs"),), sync=False)}
    migrate = Step(group="web", do=(Run(script),), after=("install",), sync=False)
    fleet = {"a": Node(groups=("web",))}, {"web": Group(settle=0)}
    start, stack = Stack("shop", steps, *fleet), Stack("shop", steps | {"migrate": migrate}, *fleet)
    return await replay_real(stack, start=start, handlers={}, **options)  # which saves starting agents


@pytest.mark.parametrize("kind", CASES)
async def test_an_unsafe_upgrade_is_found_at_its_line(kind):
    case = kind()
    (unsafe,) = (await replay(case.old, case.unsafe)).violations
    assert (unsafe.step, unsafe.line) == ("migrate", case.line)
    assert unsafe.line_text == case.unsafe.splitlines()[case.line - 1].strip()
    assert all(each in unsafe.diff or each in unsafe.output for each in case.shown)


@pytest.mark.parametrize("kind", CASES)
async def test_its_mended_twin_passes(kind):
    report = await replay(kind().old, kind().mended)
    assert (report.violations, report.exhaustive) == ((), True)
    assert report.resumed == report.cuts > 1
