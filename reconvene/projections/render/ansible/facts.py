"""A node's facts under Ansible's names."""

from collections.abc import Callable
from typing import Any

_DISTRIBUTIONS = {
    "debian": ("Debian", "Debian"),
    "raspbian": ("Debian", "Debian"),
    "ubuntu": ("Ubuntu", "Debian"),
    "linuxmint": ("Linux Mint", "Debian"),
    "rhel": ("RedHat", "RedHat"),
    "centos": ("CentOS", "RedHat"),
    "fedora": ("Fedora", "RedHat"),
    "rocky": ("Rocky", "RedHat"),
    "almalinux": ("AlmaLinux", "RedHat"),
    "ol": ("OracleLinux", "RedHat"),
    "amzn": ("Amazon", "RedHat"),
    "sles": ("SLES", "Suse"),
    "opensuse-leap": ("openSUSE Leap", "Suse"),
    "arch": ("Archlinux", "Archlinux"),
}


def _distribution(os: str) -> tuple[str, str]:
    return _DISTRIBUTIONS.get(os, (os.capitalize(), os.capitalize()))


def _ipv4(addresses: Any) -> list[str]:
    return [each for each in addresses if ":" not in each]


def _only_ipv4(addresses: Any) -> dict[str, str]:
    """Routes are not among the facts, so with several addresses the default one is not known."""
    return {"address": found[0]} if len(found := _ipv4(addresses)) == 1 else {}


FACTS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "hostname": ("hostname", lambda name: name.partition(".")[0]),
    "nodename": ("hostname", str),
    "architecture": ("arch", str),
    "machine": ("arch", str),
    "system": ("os", lambda _: "Linux"),
    "distribution": ("os", lambda os: _distribution(os)[0]),
    "os_family": ("os", lambda os: _distribution(os)[1]),
    "distribution_version": ("os_version", str),
    "distribution_major_version": ("os_version", lambda version: version.partition(".")[0]),
    "all_ipv4_addresses": ("addresses", _ipv4),
    "all_ipv6_addresses": ("addresses", lambda addresses: [each for each in addresses if ":" in each]),
    "default_ipv4": ("addresses", _only_ipv4),
    "processor_vcpus": ("cpus", int),
    "processor_nproc": ("cpus", int),
    "memtotal_mb": ("memory_mb", int),
}
"""Each with the fact of `node.facts` that it is made from."""


def fact_of(variable: str) -> str | None:
    """The fact that a name such as `ansible_hostname` stands for."""
    name = variable.removeprefix("ansible_")
    return name if name != variable and name in FACTS else None
