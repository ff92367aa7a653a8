"""Reads Ansible inventories: INI, YAML and the JSON of `ansible-inventory --list`."""

from reconvene.adapters.inventory.reader import Inventory, read_inventory

__all__ = ["Inventory", "read_inventory"]
