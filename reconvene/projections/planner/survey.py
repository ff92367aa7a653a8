"""A survey: one verdict for every task, and what follows for each stack.

Going offline and a timer running out are events, so a survey only says which timers it wants. It answers from
its cache, and so holds only until the next survey with that cache.
"""

from collections.abc import Callable, Iterator, Mapping, Set
from typing import TypeVar, cast

from reconvene.domain.reasons import Reason, Stance, reason
from reconvene.domain.views import Outage, StackState
from reconvene.projections.obstacles import unreachable
from reconvene.projections.planner.classify import owes_undo
from reconvene.projections.planner.engine import Engine
from reconvene.projections.planner.outcome import at_rest, followed, group_timers, step_timers
from reconvene.projections.planner.rollback import automatic_target, misfit
from reconvene.projections.planner.rollouts import canary_count, named_canaries
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.planner.tracking import Tracker
from reconvene.projections.quorum.planner import QuorumPlanner
from reconvene.projections.render.cache import RenderCache
from reconvene.projections.state import State, TaskKey
from reconvene.projections.verdicts import Done, Forget, Start, Stop, Timer, Verdict, Wait, reason_of

T = TypeVar("T")
_STANCES: tuple[Stance, ...] = ("passing", "outside", "behind")


class Cache(RenderCache):
    """Remembers work between surveys of one state as it is folded onwards. It changes no result."""

    def __init__(self) -> None:
        super().__init__()
        self.latest: Survey | None = None
        self._engine: tuple[object, Engine] | None = None
        self._answers: dict[str, tuple[object, object]] = {}

    def remember(self, question: str, stamp: object, compute: Callable[[], T]) -> T:
        """The latest answer to some costly question, for as long as its `stamp` stays equal."""
        if question not in self._answers or self._answers[question][0] != stamp:
            self._answers[question] = (stamp, compute())
        return cast(T, self._answers[question][1])

    def engine(self, state: State) -> Engine:
        standing = [
            (
                each.current.position,
                each.paused,
                each.cancelled,
                each.approved_at,
                each.ended_at,
                each.ignores_windows,
            )
            for each in state.stacks.values()
        ]
        stamp = (state.roster_at, standing)
        if self._engine is None or self._engine[0] != stamp or self._engine[1].steps.state is not state:
            programs = {
                (name, step): self.program(state, name, stack.defined[step])
                for name, stack in state.stacks.items()
                for step in (*self.program(state, name).steps, *stack.defined)
            }
            steps = Steps(state, self.roster(state), programs)
            self._engine = (stamp, Engine(steps, Tracker(steps, self)))
        return self._engine[1]


class StackSurvey:
    def __init__(
        self, state: State, cache: Cache, engine: Engine, name: str, quorums: list[QuorumPlanner]
    ) -> None:
        self._state, self._engine = state, engine
        self.name, self.program, self.quorums = name, cache.program(state, name), quorums
        self.steps = {
            step.name: step
            for step in engine.steps.by_stack[name].values()
            if step.classes or not step.retired
        }
        self.brackets = dict(engine.budgets.brackets.of_stack(name))
        """The verdict on each `enter` and `leave`."""
        self.state: StackState = "converging"
        self.rolls_back_to: int | None = None
        self.no_way_back = ""
        """Why `on_failure` does not roll it back."""
        self.moving = False
        self.follows: set[str] = set()
        """Other stacks whose work is all that this one waits for."""
        self._conclude(cache)

    @property
    def untried(self) -> tuple[str, ...]:
        """The steps whose work is all for nodes that are locked or deferred."""
        counts = ((name, step.progress.count) for name, step in self.steps.items() if not step.retired)
        return tuple(name for name, count in counts if count["excused"] and not count["done"])

    @property
    def is_partial(self) -> bool:
        """Whether its limit keeps a revision from some node, so that it is no proven one to go back to."""
        is_new = self.program.revision.restores is None
        return is_new and any(step.progress.count["limited"] for step in self.steps.values())

    def is_clear(self, step: str) -> bool:
        return self._engine.budgets.barriers.is_clear(self.steps[step])

    def alike(self, step: PlannedStep) -> Iterator[tuple[Verdict, list[str]]]:
        """Some of the step's slots, in groups that have one verdict."""
        for slots in self._engine.alike(step):
            if verdict := self._verdict(step, slots[0]):
                yield verdict, slots

    def verdicts(self, but: Mapping[str, Set[str]] = {}) -> Iterator[tuple[TaskKey, Verdict]]:
        """`but` has the slots to leave out, by step."""
        for cluster in self.quorums:
            if cluster.verdict:
                yield cluster.key, cluster.verdict
        for step in self.steps.values():
            for slot, verdict in self.verdicts_of(step, but.get(step.name, frozenset())):
                yield step.key(slot), verdict
        yield from self.brackets.items()

    def verdicts_of(self, step: PlannedStep, but: Set[str] = frozenset()) -> Iterator[tuple[str, Verdict]]:
        for slot in sorted(slot for slot in step.classes if slot not in but):
            if verdict := self._verdict(step, slot):
                yield slot, verdict

    def verdict(self, step: str, slot: str) -> Verdict | None:
        if step in self.steps:
            return self._verdict(self.steps[step], slot)
        found = (cluster.verdict for cluster in self.quorums if cluster.key.step == step)
        return next(found, self.brackets.get(TaskKey(self.name, step, slot)))

    def _verdict(self, step: PlannedStep, slot: str) -> Verdict | None:
        verdict = self._engine.verdict(step, slot)
        if isinstance(verdict, Done) and step.classes[slot].kind == "soaking":
            why = unreachable(self._state, slot)
            return Wait(why) if why else Done(reason("soaking", seconds=step.rollout.soak or 0.0))
        return verdict

    def _conclude(self, cache: Cache) -> None:
        state, record, steps = self._state, self._state.stacks[self.name], list(self.steps.values())
        waits = [why for step in steps for why in self._waits(step)]
        stances = {why.stance for why in waits}
        stances.update(stance for step in steps for stance in _STANCES if step.progress.count[stance])
        for verdict in filter(
            None, (*(cluster.verdict for cluster in self.quorums), *self.brackets.values())
        ):
            stances.add(why.stance if (why := reason_of(verdict)) else "passing")
        dissolving = (
            each.stack == self.name and group not in self.program.quorums
            for group, each in state.clusters.items()
        )
        unsettled = (group in state.unsettled for group in self.program.reads_groups)
        if self.name in self._engine.starting or any(unsettled) or any(dissolving):
            stances.add("passing")
        self.moving = "passing" in stances
        if record.cancelled or record.paused:
            self.state = "cancelled" if record.cancelled else "paused"
            return
        failed = [step for step in steps if step.has_failed]
        if failed and (target := automatic_target(state, cache, self.name, failed)):
            stamp = (state.roster_at, record.current.position, target)
            self.no_way_back = cache.remember(
                f"way back of {self.name}", stamp, lambda: misfit(state, cache, self.name, target)
            )
            self.rolls_back_to = None if self.no_way_back else target
        if not (self.moving or self.rolls_back_to):
            self.state = at_rest(steps, stances, record.current.deleted)
            if self.state == "blocked" and "outside" not in stances:
                self.follows = set(followed(state, self.name, waits))

    def _waits(self, step: PlannedStep) -> Iterator[Reason]:
        yield from self._engine.waits(step)
        for node in step.progress.slots("soaking") if step.progress.count["soaking"] else ():
            yield unreachable(self._state, node) or reason("soaking", seconds=0)
        awaited = named_canaries(step) if step.progress.count["pending"] and canary_count(step) else ()
        if any("excused" in step.classes[node].marks for node in awaited):
            yield reason("canary", stance="outside")


class Survey:
    def __init__(self, state: State, cache: Cache) -> None:
        self.position, self.roster, self.engine = state.position, cache.roster(state), cache.engine(state)
        quorums = {
            name: [QuorumPlanner(state, self.roster, program, group) for group in program.quorums]
            for name in state.stacks
            if (program := cache.program(state, name))
        }
        self.engine.advance(every := [cluster for each in quorums.values() for cluster in each])
        self.windows = self.engine.budgets.windows
        for cluster in every:
            cluster.conclude()
        self.stacks = {
            name: StackSurvey(state, cache, self.engine, name, quorums[name]) for name in state.stacks
        }
        self.timers: list[Timer] = [
            timer for step in self.engine.steps.all for timer in step_timers(state, step)
        ]
        for stack in self.stacks.values():
            self.timers += group_timers(state, self.roster, stack.program)
        while followers := [
            stack
            for stack in self.stacks.values()
            if not stack.moving and any(self.stacks[name].moving for name in stack.follows)
        ]:
            for stack in followers:
                stack.state, stack.moving = "converging", True

    def verdicts(self) -> dict[TaskKey, Verdict]:
        return {key: verdict for stack in self.stacks.values() for key, verdict in stack.verdicts()}

    def acts(self) -> Iterator[tuple[TaskKey, Verdict]]:
        """The verdicts that call for an event."""
        for stack in self.stacks.values():
            for cluster in stack.quorums:
                if isinstance(cluster.verdict, Start | Stop | Forget):
                    yield cluster.key, cluster.verdict
            yield from (each for each in stack.brackets.items() if isinstance(each[1], Start))
            for step in stack.steps.values():
                for slot in step.progress.slots("acts") if step.progress.count["acts"] else ():
                    if verdict := step.classes[slot].verdict:
                        yield step.key(slot), verdict
        for (step, slot), start in self.engine.starts:
            yield step.key(slot), start

    def is_undone(self, step: PlannedStep, slot: str) -> bool:
        """Whether an unwanted task has anything to undo: not if it only hands its services over."""
        request = self.engine.request(step, slot)
        lingers = (
            request is not None and request.move.purpose == "undo" and request.obstacles.early is not None
        )
        return owes_undo(self.engine.steps.state, step.key(slot)) and not lingers

    def outages(self, allowed: bool = False) -> list[Outage]:
        """The services that cannot be handed over within their limits. Those allowed already only on request."""
        budgets, found = self.engine.budgets, []
        for conflict in budgets.barriers.conflicts.values():
            if budgets.availability.is_outage(conflict) and (allowed or not conflict.is_allowed):
                nodes = tuple(sorted(conflict.nodes))
                found += [
                    Outage(step.stack, name, nodes, conflict.in_words) for step, name in conflict.services
                ]
        return sorted(found, key=lambda each: (each.stack, each.service, each.nodes))


def survey(state: State, cache: Cache | None = None) -> Survey:
    cache = cache or Cache()
    latest = cache.latest
    if latest is None or latest.position != state.position or latest.engine.steps.state is not state:
        latest = cache.latest = Survey(state, cache)
    return latest
