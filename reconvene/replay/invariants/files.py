"""What the stack files say, read as their author would read them. What an expression decides is left open."""

import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

from msgspec.structs import replace

from reconvene.domain.events import RevisionApplied
from reconvene.domain.spec import Amount, Node, Reboot, Run, Service, Step
from reconvene.domain.values import PREFIX, canonical

_READS = re.compile(r"\bsteps\.(\w+)\.(?:outputs|by_node)")
_VARIABLE = re.compile(r"\$\{\{ *vars\.(\w+) *\}\}")
_NODE_VALUE = re.compile(r"\$\{\{ *node\.(?!facts\b)[\w.]+ *\}\}")


class Owner(NamedTuple):
    stack: str
    step: str


def is_literal(text: str) -> bool:
    return not ("${{" in text or "{%" in text or "{#" in text or PREFIX in text)


def filled(text: str, variables: Mapping[str, Any]) -> str | None:
    """The text with its plain variables in place, or `None` if it takes more than that."""

    def value(match: re.Match[str]) -> str:
        return str(found) if type(found := variables.get(match[1])) in (str, int) else match[0]

    text = _VARIABLE.sub(value, text)
    return text if is_literal(text) else None


def templates(step: Step) -> str:
    actions = [each for each in step.do if not isinstance(each, Run)]
    return canonical([step.env, step.when, step.key, step.user, actions]).decode()


def is_fixed(step: Step) -> bool:
    """Whether only an edit can change what the step does on a node."""
    rest = _NODE_VALUE.sub("", _VARIABLE.sub("", templates(step)))
    return is_literal(rest) and not step.watch and step.when is None and step.key is None


def content(revision: RevisionApplied, step: Step) -> bytes:
    """What the step does, whatever it is called."""
    read = [revision.vars.get(name) for name in re.findall(r"\bvars\.(\w+)", templates(step))]
    do = [replace(each, reload=False) if isinstance(each, Service) else each for each in step.do]
    return canonical([do, step.env, step.user, read])


def parents(step: Step) -> list[str]:
    return [*step.after, *step.watch, *_READS.findall(templates(step))]


def ancestors(steps: Mapping[str, Step], name: str) -> set[str]:
    found, queue = set[str](), [name]
    while queue:
        if step := steps.get(queue.pop()):
            queue += (new := [each for each in parents(step) if each not in found])
            found.update(new)
    return found


def setting(revision: RevisionApplied, step: Step, key: str) -> Any:
    own = getattr(step.rollout, key)
    return getattr(revision.rollout, key) if own is None else own


def share(amount: Amount, total: int) -> int:
    return amount if isinstance(amount, int) else int((float(amount.removesuffix("%")) * total + 1e-6) // 100)


def batch(revision: RevisionApplied, step: Step, total: int) -> float:
    disruptive = any(isinstance(action, Service | Reboot) for action in step.do)
    amount = setting(revision, step, "batch") or (1 if disruptive else None)
    return max(1, share(amount, total)) if amount else inf


class Files:
    """The stack files and the fleet's membership at one moment."""

    def __init__(
        self, revisions: Mapping[str, RevisionApplied], nodes: Mapping[str, Node], leaving: Collection[str]
    ) -> None:
        self.revisions = dict(revisions)
        self.nodes = {name: node for name, node in nodes.items() if name not in leaving}
        self.active = {name for name, node in self.nodes.items() if not node.locked}
        self._members: dict[tuple[str, ...], list[str]] = {}

    def members(self, groups: Iterable[str]) -> list[str]:
        if (wanted := tuple(groups)) not in self._members:
            self._members[wanted] = [
                name
                for name, node in self.nodes.items()
                if "all" in wanted or not set(wanted).isdisjoint(node.groups)
            ]
        return self._members[wanted]

    def within(self, stack: str) -> set[str]:
        """The unlocked nodes that the stack's limit, if it has one, lets it change."""
        limit = self.revisions[stack].limit
        return self.active if limit is None else self.active.intersection(limit)

    def is_outside(self, stack: str, node: str) -> bool:
        limit = self.revisions[stack].limit
        return limit is not None and node in self.nodes and node not in limit

    def selected(self, selector: Iterable[str]) -> set[str]:
        terms = [term.strip() for text in selector for term in text.split(",")]
        taken = [self._meant(term) for term in terms if term[0] != "!"] or [set(self.nodes)]
        return (
            set()
            .union(*taken)
            .difference(*(self._meant(term[1:].strip()) for term in terms if term[0] == "!"))
        )

    def _meant(self, term: str) -> set[str]:
        if term in self.nodes:
            return {term}
        key, equals, value = (part.strip() for part in term.partition("="))
        found = set(self.members([term.removeprefix("group:")]))
        for name, node in self.nodes.items():
            if equals and key in node.vars:
                have = node.vars[key]
                fits = have == value or canonical(have).decode() == value.lower()
            else:
                fits = any(
                    fnmatchcase(each, term)
                    for each in (
                        [f"group:{group}" for group in node.groups] if term.startswith("group:") else [name]
                    )
                )
            found.update([name] * fits)
        return found

    def step(self, owner: Owner) -> Step:
        return self.revisions[owner.stack].steps[owner.step]

    def nodes_of(self, owner: Owner) -> list[str]:
        return self.members(self.step(owner).groups)

    def tolerance(self, owner: Owner) -> int:
        amount = setting(self.revisions[owner.stack], self.step(owner), "tolerate")
        return share(amount or 0, len(self.nodes_of(owner)))

    def limit(self, owner: Owner) -> float:
        """On how many nodes the step's services may be down at once."""
        size = batch(self.revisions[owner.stack], self.step(owner), len(self.nodes_of(owner)))
        return size + self.tolerance(owner)

    def owner(self, service: str, node: str) -> Owner | None:
        """The one step that surely wants the service on the node."""
        claims = self.claims(service, node)
        return claims[0] if len(claims) == 1 and (claims[0], service) in self._sure else None

    def has(self, service: str) -> bool:
        """Whether any step may want the service, on whichever nodes."""
        return any(name in (service, "") for _, name in self._services)

    def claims(self, service: str, node: str) -> list[Owner]:
        """The steps that may want the service on the node."""
        return [*self._claims.get((service, node), ()), *self._claims.get(("", node), ())]

    @cached_property
    def placed(self) -> dict[tuple[str, str], Owner]:
        """Each service and node that surely belong together."""
        return {pair: owner for pair in self._claims if (owner := self.owner(*pair))}

    @cached_property
    def _services(self) -> list[tuple[Owner, str]]:
        """A name that is not known is empty."""
        return [
            (Owner(stack, name), filled(action.name, revision.vars) or "")
            for stack, revision in self.revisions.items()
            for name, step in revision.steps.items()
            for action in step.do
            if isinstance(action, Service)
        ]

    @cached_property
    def _sure(self) -> set[tuple[Owner, str]]:
        return {
            (owner, name)
            for owner, name in self._services
            if name and not self.step(owner).once and self.step(owner).when is None
        }

    @cached_property
    def _claims(self) -> dict[tuple[str, str], list[Owner]]:
        claims: dict[tuple[str, str], list[Owner]] = {}
        for owner, name in dict.fromkeys(self._services):
            for node in self.nodes if self.step(owner).once else self.nodes_of(owner):
                claims.setdefault((name, node), []).append(owner)
        return claims
