import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[3] / "docs"
TEXT = "".join((DOCS / page).read_text(encoding="utf-8") for page in ("stack-file.md", "inventories.md"))
STACKS = {match[2]: match[1] for match in re.finditer(r"```yaml\n(stack: (\S+).*?)```", TEXT, re.DOTALL)}
(HOSTS,) = re.findall(r"```ini\n(.*?)```", TEXT, re.DOTALL)


@pytest.mark.parametrize("name", STACKS)
def test_each_example_is_a_whole_stack(read, name):
    stack = read(STACKS[name], {"hosts.ini": HOSTS})
    assert stack.name == name
    assert stack.steps
