"""What names mean in one rendering. Variables are resolved when they are used, into copies."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from jinja2 import StrictUndefined, TemplateError, Undefined, UndefinedError
from jinja2.exceptions import TemplateRuntimeError

from reconvene.domain.errors import unknown
from reconvene.domain.reasons import Reason, reason
from reconvene.domain.values import digest
from reconvene.domain.work import SECRET_MARK
from reconvene.projections.render.ansible.dialect import (
    FUNCTIONS,
    KEPT,
    OMIT,
    SCOPE,
    look_up,
    without_omitted,
)
from reconvene.projections.render.ansible.facts import FACTS, fact_of
from reconvene.projections.render.ansible.parsing import refusal
from reconvene.projections.render.ansible.variables import (
    compile_value,
    is_templated,
    named_in,
    names_in,
    reach,
)
from reconvene.projections.render.facts import NotKnownYetError, fact
from reconvene.projections.render.metering import check_size, data, paid, spend
from reconvene.projections.render.roster import Roster
from reconvene.projections.state import ALL, State

OF_THE_NODE = ("inventory_hostname", "inventory_hostname_short", "group_names")
_OPERATIONS_PER_VALUE = 16


class Lazy(Mapping[str, Any]):
    """A mapping whose values are made when they are asked for. One that it lacks is undefined."""

    def __init__(self, what: str, names: Mapping[str, Any], make: Callable[[str], Any]) -> None:
        self._what, self._names, self._make = what, names, make

    def __getitem__(self, name: str) -> Any:
        return self._make(name) if name in self._names else _undefined(self._what, name, self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _undefined(what: str, name: Any, known: Mapping[str, Any]) -> Undefined:
    def error(_: str) -> UndefinedError:
        text = str(name)[:200]
        return UndefinedError(refusal(text) or unknown(what, text, known).cause)

    return StrictUndefined(exc=error)  # type: ignore[arg-type]


class Hosts:
    """The fleet as Ansible's templates see it."""

    def __init__(self, state: State, roster: Roster, variables: Mapping[str, Any]) -> None:
        self.state, self.roster, self.variables = state, roster, variables
        self.gave_facts = False
        """A rendering has read one, so a change of facts may mend its failure."""

    @cached_property
    def names(self) -> dict[str, None]:
        return dict.fromkeys(self.roster.members(ALL))

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        nodes = self.state.nodes
        named = {group for name in self.names for group in nodes[name].groups}
        named.update(group for stack in self.state.stacks.values() for group in stack.current.groups)
        return {
            ALL: list(self.names),
            "ungrouped": [name for name in self.names if not nodes[name].groups],
        } | {group: self.roster.members(group) for group in sorted(named)}

    @cached_property
    def digest_of_groups(self) -> str:
        return digest(self.groups, 16)

    @cached_property
    def digest_of_all(self) -> str:
        """Of every node's variables, in their order, its facts, and the secrets that those variables may name."""
        nodes, versions = self.state.nodes, {name: self.secret_version(name) for name in self.state.secrets}
        each = [(repr(nodes[name].vars), fact(self.state, name, ("node", "facts"))) for name in self.names]
        return digest([each, versions], 16)

    @cached_property
    def named_by_nodes(self) -> dict[str, str]:
        """A digest of each variable of the stack that some node's variables name, directly or not."""
        start = named_in([self.state.nodes[name].vars for name in self.names])
        names = names_in(reach(start, lambda name: named_in(self.variables.get(name))))
        return {name: digest([self.variables[name]], 16) for name in sorted(names) if name in self.variables}

    def secret_version(self, name: str) -> int:
        return self.state.secrets.get(name, (0, ""))[0]

    def fact(self, node: str, name: str, *, own: bool = True) -> Any:
        """One of `node.facts`, or the `Reason` why it is not known."""
        return fact(
            self.state, node, ("node", "facts", name) if own else ("groups", ALL, "members", "facts", name)
        )


class Scope:
    """`node` is `None` for a `once` step. A name in `bound` wins over the node's, and that over the stack's."""

    def __init__(
        self,
        hosts: Hosts,
        node: str | None,
        bound: Mapping[str, Any],
        first: "Scope | None" = None,
    ) -> None:
        self._hosts, self._node = hosts, node
        self._layers = (bound, hosts.state.nodes[node].vars if node else {}, hosts.variables)
        self._own = first is None
        self._others: dict[str, Scope] = first._others if first else {}
        self.secrets: set[str] = first.secrets if first else set()
        """Those that it has given out."""
        self._values: dict[tuple[Any, ...], Any] = {}
        self._open: list[tuple[Any, ...]] = []

    def get(self, name: str, keys: tuple[Any, ...] = ()) -> Any:
        """Only the part that `keys` lead to is resolved, so one part of a mapping may name another."""
        spend(1)
        layer = None if name in OF_THE_NODE else next((each for each in self._layers if name in each), None)
        path: tuple[Any, ...] = (name,)
        if layer is not None and path not in self._values:
            written = layer[name]
            while keys and isinstance(written, dict) and keys[0] in written and path not in self._values:
                written, path, keys = written[keys[0]], (*path, keys[0]), keys[1:]
            if keys and isinstance(written, dict) and path not in self._values:
                return _undefined("name", keys[0], written)
            if path not in self._values:
                self._values[path] = self._guarded(path, written)
        value = self._special(name, keys) if layer is None else self._values[path]
        for key in keys:
            value = look_up(value, key)
        return value

    def _guarded(self, path: tuple[Any, ...], written: Any) -> Any:
        if path in self._open:
            circle = (".".join(map(str, each)) for each in (*self._open[self._open.index(path) :], path))
            raise TemplateRuntimeError(f"these variables form a circle: {' needs '.join(circle)}")
        self._open.append(path)
        try:
            return self._resolve(written)
        finally:
            self._open.pop()

    def _resolve(self, written: Any) -> Any:
        spend(1)
        if isinstance(written, dict):
            return without_omitted({key: self._resolve(each) for key, each in written.items()})
        if isinstance(written, list | tuple):
            return without_omitted([self._resolve(each) for each in written])
        if not (isinstance(data(written), str) and is_templated(written)):
            return written
        spend(_OPERATIONS_PER_VALUE)
        kept: list[Any] = []
        try:
            text = compile_value(written).render({SCOPE: self, KEPT: kept})
        except UndefinedError as error:
            return StrictUndefined(hint=f"{error.message} (in the value of {self._open[-1][0]})")
        except TemplateError as error:
            if "(in the value of " in (cause := error.message or ""):
                raise
            raise TemplateRuntimeError(f"{cause} (in the value of {self._open[-1][0]})") from None
        check_size(len(text))
        if len(kept) == 1 and not isinstance(kept[0], str):
            return kept[0]
        return with_last_newlines(text, written)

    @cached_property
    def _variables(self) -> Lazy:
        names = {name: None for layer in self._layers for name in paid(list(layer))}
        if self._node:
            names |= dict.fromkeys(
                (*OF_THE_NODE, "ansible_host", "ansible_facts", *(f"ansible_{name}" for name in FACTS))
            )
        return Lazy(f"variable of node {self._node}" if self._node else "variable", names, self.get)

    def _special(self, name: str, keys: tuple[Any, ...]) -> Any:
        hosts, node = self._hosts, self._node
        match name:
            case "ansible_managed":
                return "Ansible managed"
            case "omit":
                return OMIT
            case "vars":
                return self._variables
            case "groups":
                return Lazy("group", hosts.groups, lambda group: paid(list(hosts.groups[group])))
            case "hostvars":
                return Lazy("node", hosts.names, self._host)
            case "secrets" if keys:
                return {keys[0]: self._secret(str(keys[0]))}
            case _ if name in FUNCTIONS:
                return FUNCTIONS[name]
            case _ if not (name in (*OF_THE_NODE, "ansible_host", "ansible_facts") or fact_of(name)):
                return _undefined("variable", name, self._variables)
        if node is None:
            raise TemplateRuntimeError(f"a `once` step may run on any node, so it cannot read `{name}`")
        if name == "group_names":
            return sorted(hosts.state.nodes[node].groups) or ["ungrouped"]
        if name in (*OF_THE_NODE, "ansible_host"):
            return node.partition(".")[0] if name == "inventory_hostname_short" else node
        if name == "ansible_facts":
            return Lazy("fact", FACTS, lambda each: self._fact(node, each))
        return self._fact(node, name.removeprefix("ansible_"))

    def _secret(self, name: str) -> str:
        if not self._hosts.secret_version(name):
            raise NotKnownYetError(reason("secret", name=name))
        self.secrets.add(name)
        return f"{SECRET_MARK}{name}{SECRET_MARK}"

    def _host(self, node: str) -> Lazy:
        if node not in self._others:
            self._others[node] = Scope(self._hosts, node, {}, self)
        return self._others[node]._variables

    def _fact(self, node: str, name: str) -> Any:
        source, convert = FACTS[name]
        self._hosts.gave_facts = True
        if isinstance(found := self._hosts.fact(node, source, own=self._own), Reason):
            raise NotKnownYetError(found)
        return convert(found)


def with_last_newlines(text: str, source: str) -> str:
    """The text ends with at least as many line breaks as its source."""
    wanted, present = (len(each) - len(each.rstrip("\n")) for each in (source, text))
    return text + "\n" * (wanted - present)
