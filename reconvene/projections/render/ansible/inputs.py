"""What an Ansible template reads, so that it is rendered again only when some of that changes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from reconvene.domain.errors import InputError
from reconvene.domain.facts import FACT_NAMES
from reconvene.domain.spec import File
from reconvene.domain.splices import Piece
from reconvene.domain.values import digest
from reconvene.projections.render.ansible.facts import FACTS, fact_of
from reconvene.projections.render.ansible.parsing import Chain, chains
from reconvene.projections.render.ansible.scope import OF_THE_NODE, Hosts, Scope
from reconvene.projections.render.ansible.template import compile_file
from reconvene.projections.render.ansible.variables import named_in, names_in, reach
from reconvene.projections.render.sections import Section
from reconvene.projections.render.sharing import Sharing
from reconvene.projections.render.templates import Path
from reconvene.projections.state import ALL


class AnsibleFile:
    """A file of one revision. `paths` are the variables, groups and secrets that it names, directly or through
    the stack's variables.

    Raises `InputError`.
    """

    def __init__(self, file: File, variables: Mapping[str, Any]) -> None:
        name = file.template_name or "content"
        self._compiled = compile_file(name, file.content or "", tuple(file.includes.items()))
        self._bound, self._variables = file.vars, variables
        self._named: dict[str, set[Chain]] = {}
        self._reads: dict[Section, set[Chain]] = {}
        self._plain = reach(self._compiled.chains, self._shared)
        self.names = sorted(names_in(self._plain))
        paths: set[Path] = {("vars", name) for name in self.names if name in variables}
        for root, *keys in self._plain:
            if root == "groups" and root not in variables:
                paths.add((root, str(keys[0]) if keys else ALL, "members"))
            elif root == "secrets" and keys and root not in variables:
                paths.add((root, str(keys[0])))
        if "secrets" not in variables and ("secrets",) in self._plain:
            raise InputError(f"{name}: a secret is read as secrets.NAME, with its name written out")
        self.paths = sorted(paths)

    def _shared(self, name: str) -> set[Chain]:
        if name not in self._named:
            self._named[name] = set(named_in(self._bound.get(name, self._variables.get(name))))
        return self._named[name]

    def inputs(self, hosts: Hosts, node: str | None) -> dict[Path, str]:
        """A digest of each thing that it may read on the node, beside `paths`."""
        own = hosts.state.nodes[node].vars if node else {}
        found, names = self._plain, self.names
        if any(named_in([own[name] for name in names if name in own])):
            found = reach(found, lambda name: named_in(own[name]) if name in own else self._shared(name))
            names = sorted(names_in(found))
        inputs: dict[Path, str] = {}
        if found is not self._plain:
            inputs |= {
                ("vars", name): digest([self._variables[name]], 16)
                for name in names
                if name in self._variables
            }
            secrets = sorted({str(chain[1]) for chain in found if chain[0] == "secrets" and chain[1:]})
            inputs |= {("secrets", name): str(hosts.secret_version(name)) for name in secrets}
        if "hostvars" in names:
            inputs["hostvars",] = hosts.digest_of_all
            inputs |= {("vars", name): known for name, known in hosts.named_by_nodes.items()}
        if "groups" in names or "hostvars" in names:
            inputs["groups",] = hosts.digest_of_groups
        if node is None:
            return inputs
        if ("vars",) in found:
            names = sorted({*names, *own, *OF_THE_NODE, "ansible_facts"})
            found = {*found, ("ansible_facts",)}
            inputs["hostvars",], inputs["groups",] = hosts.digest_of_all, hosts.digest_of_groups
        for name in names:
            if name == "group_names":
                inputs["node", "groups"] = digest(hosts.state.nodes[node].groups, 16)
            elif name in OF_THE_NODE or (name == "ansible_host" and name not in own):
                inputs["node", "name"] = digest(node, 16)
            else:
                inputs["node", "vars", name] = digest(repr(own[name]), 16) if name in own else ""
        for name in sorted(_facts_in(found, lambda name: name in own or name in self._variables)):
            inputs["node", "facts", name] = digest(hosts.fact(node, name), 16)
        return inputs

    def render(self, hosts: Hosts, node: str | None) -> str:
        """Raises `InputError`, or `NotKnownYetError`."""
        return self._compiled.render(Scope(hosts, node, self._bound))

    def pieces(self, hosts: Hosts, node: str, sharing: Sharing) -> list[Piece] | None:
        """As `render`, section by section. `None` if it must be rendered whole."""
        parts = self._compiled.parts
        pieces = sharing.pieces(parts, node, _OnNode(self, hosts, node)) if parts else None
        return None if pieces is None else self._compiled.ended(pieces)

    def own_inputs(self, section: Section, hosts: Hosts, node: str) -> Hashable:
        """What the section may read of the node other than through `hostvars`, which is the same for all."""
        record = hosts.state.nodes[node]
        own = record.vars

        def named(name: str) -> Iterable[Chain]:
            is_own = name in own and name not in self._bound
            return (each for each in (named_in(own[name]) if is_own else self._shared(name)) if each[0])

        if section not in self._reads:
            self._reads[section] = {each for each in chains(section.tree()) if each[0]}
        found = reach(self._reads[section], named)
        names = sorted(names_in(found))
        if not {"inventory_hostname", "inventory_hostname_short", "vars"}.isdisjoint(names):
            return node
        facts = sorted(_facts_in(found, lambda name: name in own or name in self._variables))
        return repr(
            [
                {name: own[name] for name in names if name in own},
                [hosts.fact(node, name) for name in facts],
                "group_names" in names and record.groups,
                "ansible_host" in names and node,
            ]
        )

    def render_section(self, section: Section, hosts: Hosts, node: str) -> str:
        section.compiled = section.compiled or self._compiled.compile(section)
        return self._compiled.render(Scope(hosts, node, self._bound), section.compiled)


class _OnNode(NamedTuple):
    file: AnsibleFile
    hosts: Hosts
    node: str

    def key(self, section: Section) -> Hashable:
        return self.file, self.file.own_inputs(section, self.hosts, self.node)

    def render(self, section: Section) -> str:
        return self.file.render_section(section, self.hosts, self.node)


def _facts_in(found: set[Chain], is_variable: Callable[[str], bool]) -> set[str]:
    facts = set[str]()
    for root, *keys in found:
        if root == "vars" and keys:
            root, *keys = keys
        if root == "ansible_facts" and not is_variable(root):
            facts.update([FACTS[keys[0]][0]] if keys and keys[0] in FACTS else () if keys else FACT_NAMES)
        elif isinstance(root, str) and (name := fact_of(root)) and not is_variable(root):
            facts.add(FACTS[name][0])
    return facts
