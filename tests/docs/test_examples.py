"""What the manual shows is run as it is written."""

import ast
import inspect
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import reconvene
from reconvene.adapters.host import stop_everything
from reconvene.replay.report import INVARIANTS
from tests.support import programs, waiting

ROOT = Path(__file__).parents[2]
PAGES = {
    str(page.relative_to(ROOT)): page.read_text()
    for page in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_whole_stack_is_valid(page, tmp_path):
    stacks = [text for text in blocks(page, "yaml") if text.startswith("stack:") and "inventory:" not in text]
    for text in stacks:
        (tmp_path / "stack.yaml").write_text(text)
        reconvene.validate(stack := reconvene.load(tmp_path / "stack.yaml"))
        assert stack.steps


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)\s]+))?\)", PAGES[page]):
        path = ((ROOT / page).parent / target).resolve() if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    manual = PAGES["README.md"].partition("## Manual")[2]
    assert [page for page in PAGES if f"]({page})" not in manual] == ["README.md"]


def test_the_pages_install_the_wheel_of_this_version():
    named = re.findall(r"reconvene-([\d.]+)-py3", "".join(PAGES.values()))
    assert set(named) == {reconvene.__version__}


def test_the_api_page_has_every_public_name_and_every_parameter():
    page = PAGES["docs/python-api.md"]
    assert [name for name in reconvene.__all__ if not re.search(rf"\b{name}\b", page)] == []
    methods = [
        each for name, each in inspect.getmembers(reconvene.Fleet, inspect.isfunction) if name[0] != "_"
    ]
    functions = [each for name in reconvene.__all__ if inspect.isfunction(each := getattr(reconvene, name))]
    for each in [*methods, *functions, reconvene.Controller, reconvene.Agent]:
        (shown,) = re.findall(rf"`(?:await )?{each.__name__}\((.*?)\)`", page)
        assert re.findall(r"(?:^|, )(?:\*\*)?(\w+)", shown) == [
            name for name in inspect.signature(each).parameters if name != "self"
        ]


def test_the_api_example_runs(tmp_path):
    (program,) = blocks("docs/python-api.md", "python")
    program = program.replace("1883", str(programs.free_port()))
    ran = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.stdout.strip(), ran.stderr) == (re.search("# prints: (.*)", program)[1], "")


def test_the_pytest_example_passes_on_the_readme_s_stack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("stack.yaml").write_text(blocks("README.md", "yaml")[0])
    exec(blocks("docs/recovery-testing.md", "python")[0], names := {})
    names["test_the_stack_survives_power_cuts"]()
    assert "assert_recovers" in names


@pytest.mark.timeout(1200)
def test_the_upgrade_example_passes_and_fails_without_its_check():
    (program,) = blocks("docs/upgrade-testing.md", "python")
    assert len(program.splitlines()) < 30
    exec(program, names := {})
    names["test_the_upgrade_survives_every_cut"]()
    exec(program.replace('db["schema"] < to', "to > 1").replace("always=", "cuts=60, always="), names := {})
    with pytest.raises(AssertionError, match=r"(?s)returned False.*does action 1 a second time"):
        names["test_the_upgrade_survives_every_cut"]()


def test_the_invariants_are_listed_as_a_violation_names_them():
    listed = re.findall(r"^\| (\d+) \| (.*) \|$", PAGES["docs/recovery-testing.md"], re.MULTILINE)
    assert {int(number): text.lower() for number, text in listed} == {
        number: text for number, text in INVARIANTS.items() if number
    }


async def test_the_tutorial_works_word_for_word(tmp_path):
    (tmp_path / "stack.yaml").write_text(blocks("docs/tutorial.md", "yaml")[0])
    env = {name: value for name, value in os.environ.items() if not name.startswith("RECONVENE_")}
    shell = {"shell": True, "cwd": tmp_path, "text": True, "stdin": subprocess.DEVNULL}
    shell["env"] = env | {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}
    first_terminal, up = tmp_path / "first-terminal.txt", None
    try:
        for line in "".join(blocks("docs/tutorial.md", "sh")).splitlines():
            remark = line.partition("   # ")[2]
            if remark == "first terminal":
                up = subprocess.Popen(f"exec >{first_terminal.name} 2>&1; exec {line}", **shell)
                waiting.until(lambda: first_terminal.exists() and "converged" in first_terminal.read_text())
                continue
            if remark == "after the kill":
                up.send_signal(signal.SIGKILL)
                up.wait()
            ran = subprocess.run(line, capture_output=True, **shell)
            assert ran.returncode == (1 if remark == "exits 1" else 0), (line, ran.stdout, ran.stderr)
            assert remark.partition("prints: ")[2] in ran.stdout, line
    finally:
        if up:
            up.terminate()
            up.wait()
        for node in tmp_path.glob(".reconvene/nodes/*"):
            await stop_everything(node, kill=True)


async def test_the_readme_s_stack_converges_under_its_python_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = re.sub(r"810\d", lambda _: str(programs.free_port()), blocks("README.md", "yaml")[0])
    Path("shop.yaml").write_text(text)
    example = compile(
        blocks("README.md", "python")[0], "README.md", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    )
    async with reconvene.up(reconvene.load("shop.yaml")):
        await eval(example, {"reconvene": reconvene})
    assert capsys.readouterr().out == "converged\n"
