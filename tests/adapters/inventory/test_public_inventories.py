"""Inventories of public projects, each beside what `ansible-inventory --list` makes of it.

They are not ours to ship. `RECONVENE_TEST_INVENTORIES` names a folder of them, each with its NAME.expected.json.
"""

import json
import os
from pathlib import Path

import pytest

from reconvene.adapters.inventory import read_inventory
from reconvene.domain.spec import Node

FOLDER = os.environ.get("RECONVENE_TEST_INVENTORIES")
FILES = sorted([*Path(FOLDER).glob("*.ini"), *Path(FOLDER).glob("*.yml")]) if FOLDER else []


def hosts_under(listing, group):
    body = listing.get(group, {})
    return set(body.get("hosts", ())).union(
        *(hosts_under(listing, child) for child in body.get("children", ()))
    )


@pytest.mark.parametrize("path", FILES, ids=[path.name for path in FILES])
def test_a_public_inventory_reads_as_ansible_reads_it(path):
    answer = path.with_suffix(".expected.json")
    listing = json.loads(answer.read_bytes())
    variables = listing.pop("_meta")["hostvars"]
    named = {child for body in listing.values() for child in body.get("children", ())}
    members = {group: hosts_under(listing, group) for group in sorted(named - {"ungrouped"})}

    inventory = read_inventory([path])

    assert inventory.groups == tuple(members)
    assert inventory.nodes == {
        host: Node(
            groups=tuple(group for group in members if host in members[group]), vars=variables.get(host, {})
        )
        for host in hosts_under(listing, "all")
    }
    assert read_inventory([answer]) == inventory
