"""What admitting a move takes, in a form that is the same for all nodes that stand alike."""

from typing import Literal, NamedTuple

from msgspec import Struct

from reconvene.domain.reasons import Reason
from reconvene.domain.work import Purpose
from reconvene.projections.planner.moves import Move
from reconvene.projections.planner.steps import PlannedStep
from reconvene.projections.schedules import Schedule

Role = Purpose | Literal["down"]
"""`down` is for a step that has no move of its own, but whose service goes down."""


class Obstacles(NamedTuple):
    """What stands in a move's way on its node, in the order in which that is told."""

    early: Reason | None
    """Whatever the state of its step."""
    unable: Reason | None
    """The node's agent cannot take it."""
    late: Reason | None
    """Once its step's limits allow it."""
    soft: Reason | None
    """For as long as its stack's undoing makes headway."""


class Repair(Struct, frozen=True):
    """The node's `service` is down until `step` has run, and the steps `ahead` would take it down on others."""

    step: PlannedStep
    service: str
    ahead: tuple[PlannedStep, ...]
    groups: tuple[str, ...]
    """Those of the node's that have a `min_available`."""
    is_new: bool
    """The node has never had the service."""


class Need(Struct, frozen=True):
    """What is asked of one step."""

    step: PlannedStep
    role: Role
    once: bool
    placed: bool
    """The node has a place in the step's batch already."""
    zone: str | None
    disturbs: bool = False
    sound: bool = True
    urgent: bool = False
    named: bool = False
    mending: bool = False
    own_change: bool = False
    remote: tuple[PlannedStep, ...] = ()
    """Earlier steps that must be through on every node, even inside a visit."""
    repairs: tuple[Repair, ...] = ()


class Claims(Struct, frozen=True):
    """What is asked of the budgets of services and groups."""

    downs: tuple[tuple[PlannedStep, str], ...] = ()
    """The services that are up and would go down, each with the step that wants it."""
    retires: tuple[tuple[PlannedStep, str], ...] = ()
    """Those that would leave the node for good, each with a step that wants it elsewhere."""
    disrupts: tuple[str, ...] = ()
    unserves: tuple[str, ...] = ()
    """The groups in which the node would newly be in flight, and those for which it would cease to serve."""
    counted: tuple[str, ...] = ()
    """The services for which the node counts as down already, because of another attempt."""
    unserved: bool = False
    """It counts as not serving, likewise."""
    idle: tuple[str, ...] = ()
    passing: tuple[str, ...] = ()
    """The groups in which it is in flight already: for its visit alone, and for work that stops nothing."""
    intact: tuple[str, ...] = ()
    """Those in which it is in flight with no service stopped."""


class Demand(Struct, frozen=True, cache_hash=True):
    """The first need is the move's own. The others are those of the visit that it would begin."""

    needs: tuple[Need, ...]
    purpose: Purpose
    begun: bool
    """Its visit has begun, and so has its budgets."""
    restarts: frozenset[PlannedStep]
    obstacles: Obstacles
    claims: Claims
    member: str
    """The node, if it is in a cluster. No other then stands alike."""
    windows: tuple[Schedule | Reason, ...] = ()
    """All must be open. A reason stands for one whose time zone is not known."""
    precedes: frozenset[PlannedStep] = frozenset()
    """The restarts of a visit that cannot begin on the node until this is through."""

    @property
    def is_harmless(self) -> bool:
        """It takes nothing down, nor the node out of service."""
        return not (self.restarts or any(need.disturbs or need.step.spec.around for need in self.needs))

    @property
    def zone(self) -> str | None:
        return next((need.zone for need in self.needs if need.zone is not None), None)


class Request(Struct, frozen=True):
    """With `first`, those moves are made instead, so that their owners let go of what is `touched`."""

    move: Move
    demand: Demand
    obstacles: Obstacles
    first: tuple[Move, ...] = ()
    service: str = ""
    """One that its visit hands over."""
    touched: str = ""

    @property
    def moves(self) -> tuple[Move, ...]:
        """Those that start when it is admitted."""
        return self.first or (self.move,)
