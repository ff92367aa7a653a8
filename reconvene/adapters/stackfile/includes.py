"""Attaches what an Ansible template includes, imports or extends."""

import os

from msgspec.structs import replace

from reconvene.adapters.stackfile.attachments import Attachments
from reconvene.domain.errors import InputError, Where
from reconvene.domain.spec import File
from reconvene.projections.render.ansible.template import includes_of


def with_includes(file: File, name: str, attachments: Attachments, where: Where) -> File:
    """A name is sought beside the template, then beside the file that has it, then beside the stack file."""
    folders = {"": os.path.dirname(name)}

    def read(included: str, by: str) -> str | None:
        for folder in (folders[""], folders[by], ""):
            if os.path.exists(attachments.path(path := os.path.join(folder, included))):
                folders[included] = os.path.dirname(path)
                return attachments.read(path, where, verbatim=False)
        return None

    try:
        return replace(file, template_name=name, includes=includes_of(name, file.content or "", read))
    except InputError as error:
        raise InputError(error.cause, where=where) from None
