from textwrap import dedent

import pytest

from reconvene.adapters.stackfile import read_stack


@pytest.fixture
def read(tmp_path):
    """Reads text or bytes as a stack file in a folder with an awkward name, with `files` beside it."""
    folder = tmp_path / "mes déploiements"
    folder.mkdir()

    def read(content, files=None, vars=None):
        for name, data in {"stack.yaml": content, **(files or {})}.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(data if isinstance(data, bytes) else dedent(data).encode())
        return read_stack(folder / "stack.yaml", vars)

    return read
