from pathlib import Path

import pytest

from reconvene.adapters.stackfile import read_stack


@pytest.fixture(scope="session")
def stacks():
    here = Path(__file__).parent
    files = [*sorted(here.glob("stacks/*.yaml")), here.parents[1] / "examples/web/stack.yaml"]
    return {stack.name: stack for stack in map(read_stack, files)}
