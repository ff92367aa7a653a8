"""Attaches what an Ansible template includes, imports or extends."""

import os

from msgspec.structs import replace

from reconvene.adapters.documents.tree import Item, Scalar, Table, is_null
from reconvene.adapters.stackfile.attachments import Attachments
from reconvene.adapters.stackfile.shapes import Reading, Shape
from reconvene.domain.errors import InputError, Where
from reconvene.domain.spec import File
from reconvene.projections.render.ansible.template import includes_of


def with_includes(shape: Shape) -> Shape:
    """`shape` reads a `file` action."""

    def read(item: Item, where: Where, reading: Reading) -> File:
        file: File = shape.read(item, where, reading)
        if not (file.syntax and file.content and isinstance(item, Table)):
            return file
        if isinstance(name := item.items.get("template"), Scalar) and not is_null(name):
            return _attach(file, name.text, reading.attachments, (*where, "template"))
        return _attach(file, "content", reading.attachments, (*where, "content"))

    return Shape(read, shape.schema)


def _attach(file: File, name: str, attachments: Attachments, where: Where) -> File:
    """A name is sought beside the template, then beside the file that has it, then beside the stack file."""
    folders = {"": os.path.dirname(name)}

    def read(included: str, by: str) -> str | None:
        for folder in (folders[""], folders[by], ""):
            if os.path.exists(attachments.path(path := os.path.join(folder, included))):
                folders[included] = os.path.dirname(path)
                return attachments.read(path, where)
        return None

    try:
        return replace(file, template_name=name, includes=includes_of(name, file.content or "", read))
    except InputError as error:
        raise InputError(error.cause, where=where) from None
