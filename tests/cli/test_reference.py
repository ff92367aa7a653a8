"""docs/cli.md against the commands themselves."""

import json
import re
from pathlib import Path

import pytest
from typer.main import get_command

from reconvene.cli.app import build
from reconvene.domain import views
from reconvene.rehearsal import RealReport, Unsafe
from reconvene.replay.report import ReplayReport, Violation

MANUAL = (Path(__file__).parents[2] / "docs/cli.md").read_text()


def leaves(command, words=()):
    if not hasattr(command, "commands"):
        return {" ".join(words): command}
    return {
        name: leaf
        for word, child in command.commands.items()
        for name, leaf in leaves(child, (*words, word)).items()
    }


ROOT = get_command(build())
COMMANDS = leaves(ROOT)


def flags(command):
    shown = [each for each in command.params if not each.hidden]
    return {flag for each in shown for flag in each.opts if flag.startswith("--")} - {"--home", "--store"}


def test_the_manual_has_a_section_for_each_command_and_no_other():
    assert set(re.findall(r"^### (.*)", MANUAL, re.MULTILINE)) == set(COMMANDS)
    assert all(flag in MANUAL for flag in flags(ROOT))


@pytest.mark.parametrize("name", COMMANDS)
def test_the_synopsis_and_the_help_name_every_flag(cli, name):
    synopsis = " ".join(re.findall(rf"^    reconvene {name}\b(.*)", MANUAL, re.MULTILINE))
    assert set(re.findall(r"--[a-z-]+", synopsis)) == flags(COMMANDS[name])
    said = cli(f"{name} --help").out
    assert all(flag in said for flag in flags(COMMANDS[name]))


def test_the_manual_names_every_field_of_the_json():
    section = MANUAL.partition("\n## JSON")[2]
    assert json.loads(re.search(r"```json(.*?)```", section, re.DOTALL)[1])
    shapes = [each for each in vars(views).values() if hasattr(each, "__struct_fields__")]
    fields = {
        name
        for each in (*shapes, ReplayReport, Violation, RealReport, Unsafe)
        for name in each.__struct_fields__
    }
    assert fields - set(re.findall(r'[`"](\w+)[`"]', section)) == set()
