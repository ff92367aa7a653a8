"""Stack files."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reconvene.adapters import stackfile
from reconvene.domain.errors import InputError
from reconvene.domain.spec import Stack
from reconvene.projections.state import State
from reconvene.projections.validation import check_stack
from reconvene.reconciler.commands.apply import apply


def load(path: str | os.PathLike[str], vars: Mapping[str, Any] | None = None) -> Stack:
    """Read and check a stack file, with `vars` overriding its own. Raises `InputError`."""
    stack = stackfile.read_stack(Path(path), vars)
    try:
        return check_stack(stack)
    except InputError as error:
        if stack.origin:
            stack.origin.locate(error)
        raise


def validate(stack: Stack) -> None:
    """Raise `InputError` if an empty fleet would refuse the stack. `Fleet.plan` asks a real one."""
    apply(State(), stack)
