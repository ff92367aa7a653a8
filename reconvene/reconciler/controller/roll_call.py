"""Holds a stop back until the quiet nodes that its budgets count on have answered afresh.

One that does not answer goes offline, and the survey then decides anew.
"""

from collections.abc import Iterator
from functools import cache
from math import inf

from reconvene.projections.planner.survey import Survey
from reconvene.projections.state import State, TaskKey
from reconvene.reconciler.controller.exchange import Exchange

LOOK_AGAIN_SECONDS = 0.1


class RollCall:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._since: dict[TaskKey, float] = {}
        """Since when each start that waits has been admitted."""
        self.next_due = inf

    def reset(self) -> None:
        """Answers from before the broker was lost may be of any age."""
        self._since = {}

    def held(self, state: State, surveyed: Survey, now: float) -> set[TaskKey]:
        """The starts that must wait. Those whom they wait for are asked."""
        exchange, before, self._since = self._exchange, self._since, {}

        @cache
        def quiet() -> list[str]:
            return [node for node, each in state.presence.items() if each.rest and each.link == "online"]

        @cache
        def unheard(services: frozenset[str], groups: tuple[str, ...], since: float) -> list[str]:
            counted = _counted_on(state, surveyed, quiet(), services, groups)
            return [node for node in counted if not exchange.has_answered(node, since, now)]

        for (step, slot), start in surveyed.engine.starts:
            key, claims = step.key(slot), surveyed.engine.claims[step, slot]
            since, services = before.get(key, now), frozenset(n for _, n in (*claims.downs, *claims.retires))
            if (services or claims.unserves) and unheard(services, claims.unserves, since):
                self._since[key] = since
            elif state.presence[start.node].rest and not exchange.is_live(start.node):
                # It has a place in the batch, which it must not keep for three long heartbeats if it is dead.
                exchange.has_answered(start.node, since, now)
                self._since[key] = since
        self.next_due = now + LOOK_AGAIN_SECONDS if self._since else inf
        return set(self._since)


def _counted_on(
    state: State, surveyed: Survey, quiet: list[str], services: frozenset[str], groups: tuple[str, ...]
) -> Iterator[str]:
    for node in quiet:
        if not services.isdisjoint(state.services.get(node, ())) or (
            groups and surveyed.roster.is_member(node, groups)
        ):
            yield node
