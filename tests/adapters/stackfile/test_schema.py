import json
import re
from pathlib import Path

from reconvene.adapters.stackfile import schema

REFERENCE = Path(__file__).parents[3] / "docs" / "stack-file.md"


def keys(part):
    if isinstance(part, dict):
        yield from part.get("properties", {}).items()
        part = list(part.values())
    if isinstance(part, list):
        for each in part:
            yield from keys(each)


def test_the_schema_has_the_keys_of_the_file_and_not_those_of_the_types():
    names = {name for name, _ in keys(json.loads(json.dumps(schema())))}
    assert {"stack", "inventory", "script", "template", "source", "with", "peer_url"} <= names
    assert not {"origin", "base64", "arguments"} & names


def test_the_schema_requires_what_the_reader_requires():
    top = schema()
    step = top["properties"]["steps"]["additionalProperties"]["else"]
    assert (top["required"], step["required"], step["additionalProperties"]) == (["stack"], ["group"], False)


def test_every_key_is_described_for_editors_and_in_the_reference():
    documented = set(re.findall(r"`(\w+)[`:]", REFERENCE.read_text(encoding="utf-8")))
    assert [name for name, key in keys(schema()) if not key["description"] or name not in documented] == []
