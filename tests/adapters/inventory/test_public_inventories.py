"""Inventories of public projects, each beside what `ansible-inventory --list` makes of it."""

import json
from pathlib import Path

import pytest

from reconvene.adapters.inventory import read_inventory
from reconvene.domain.spec import Node

FOLDER = Path(__file__).resolve().parents[4] / "shared" / "inventories"
FILES = sorted([*FOLDER.glob("*.ini"), *FOLDER.glob("*.yml")])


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
