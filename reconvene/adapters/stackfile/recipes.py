"""Finds and reads recipe files."""

import os
from pathlib import Path

from msgspec import Struct

from reconvene.adapters.documents.text import read_text
from reconvene.adapters.documents.tree import Item
from reconvene.adapters.stackfile.attachments import Attachments
from reconvene.adapters.stackfile.layout import RECIPE_FILE, without_ignored_keys
from reconvene.adapters.stackfile.shapes import Reading
from reconvene.domain.errors import InputError, unknown
from reconvene.domain.spec import Origin

BUILT_IN = Path(__file__).parents[2] / "recipes"


class Recipe(Struct, frozen=True):
    path: Path
    attachments: Attachments
    params: dict[str, Item]
    steps: dict[str, Item]


def find_recipe(name: str, attachments: Attachments) -> Path:
    """A bare word is a built-in recipe, and all else is a path."""
    if "/" in name or "." in name:
        if not os.path.isfile(path := attachments.path(name)):
            raise InputError(f"there is no recipe file {path}")
        return path
    if name not in (known := [each.stem for each in BUILT_IN.glob("*.yaml")]):
        raise InputError(f"{unknown('built-in recipe', name, known).cause} (a file is written ./{name}.yaml)")
    return BUILT_IN / f"{name}.yaml"


def read_recipe(path: Path, whole: Attachments) -> Recipe:
    reading = Reading(Attachments(path.parent, whole))
    root = reading.attachments.document(path, read_text(path))
    try:
        values = RECIPE_FILE.read(without_ignored_keys(root), (), reading)
    except InputError as error:
        Origin(str(path), reading.lines).locate(error)
        error.file, error.line = str(path), error.line or root.line
        raise
    return Recipe(path, reading.attachments, values.get("params", {}), values["steps"])
