"""Stack files."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from reconvene.adapters import stackfile
from reconvene.adapters.stack_content import self_contained, with_content_attached
from reconvene.domain.errors import InputError
from reconvene.domain.spec import Stack
from reconvene.domain.views import StackWarning
from reconvene.projections.slips import slips_in
from reconvene.projections.state import State
from reconvene.projections.validation import check_stack
from reconvene.reconciler.commands.apply import apply

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def load(
    path: str | os.PathLike[str],
    vars: Mapping[str, Any] | None = None,
    *,
    vars_files: Paths | None = None,
    inventory: Paths | None = None,
) -> Stack:
    """Read and check a stack file. Raises `InputError`.

    `vars_files`, in order, and then `vars` override its variables. `inventory` takes the place of its own.
    """
    stack = stackfile.read_stack(Path(path), vars, vars_files=_paths(vars_files), inventory=_paths(inventory))
    try:
        return self_contained(check_stack(stack))
    except InputError as error:
        if stack.origin:
            stack.origin.locate(error)
        raise


def _paths(given: Paths | None) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(each) for each in given or ()]


def validate(stack: Stack) -> tuple[StackWarning, ...]:
    """The stack's warnings. Raises `InputError` if an empty fleet would refuse it. `Fleet.plan` asks a real one."""
    apply(State(), with_content_attached(stack))
    return slips_in(stack)
