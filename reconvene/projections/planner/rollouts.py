"""What a step's own rollout settings say of a run: halts, canaries and approvals."""

from collections.abc import Sequence

from reconvene.domain.reasons import Reason, Stance, reason
from reconvene.domain.spec import count_of
from reconvene.projections.obstacles import never_came, unconfirmed
from reconvene.projections.planner.demands import Need
from reconvene.projections.planner.moves import Move
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.quorum.planner import QuorumPlanner
from reconvene.projections.render.want import Want

_APPROVAL = reason("approval")


class Rollouts:
    def __init__(self, steps: Steps, quorums: Sequence[QuorumPlanner]) -> None:
        self._state, self._roster = steps.state, steps.roster
        self._quorums = {each.group: each for each in quorums}
        self._unready: dict[PlannedStep, Reason | None] = {}

    def unready(self, step: PlannedStep) -> Reason | None:
        """Whether the step waits for the nodes or groups that it reads."""
        if step not in self._unready:
            self._unready[step] = self._restored(step) or self._unsettled(step)
        return self._unready[step]

    def _restored(self, step: PlannedStep) -> Reason | None:
        if not self._state.unconfirmed:
            return None
        own = step.spec.groups if step.spec.once or not step.spec.repeatable else ()
        nodes = self._roster.members(*own, *step.compiled.reads_groups)
        revision = step.program.revision
        rollouts = [revision.rollout, *(each.rollout for each in revision.steps.values())]
        if any(each.offline == "defer" for each in rollouts):
            nodes = [node for node in nodes if not never_came(self._state, node)]
        return unconfirmed(self._state, nodes, self._roster)

    def _unsettled(self, step: PlannedStep) -> Reason | None:
        for group in step.compiled.reads_groups:
            if group in self._state.unsettled:
                return reason("unsettled", group=group)
            cluster = self._quorums.get(group)
            if cluster and not cluster.settled and not step.program.is_inside(step.compiled, group):
                on = cluster.key if cluster.changing else (cluster.stack, cluster.quorum.step, None)
                return reason("cluster", on, group=group)
        return None

    @staticmethod
    def halted(step: PlannedStep) -> Reason:
        lost = sorted(step.progress.slots("lost"), key=lambda slot: step.classes[slot].kind != "failed")
        tolerate = step.tolerate if len(lost) > step.tolerate else 0
        # Silence may end, and the attempt with it, even on a node that would otherwise be deferred.
        stance: Stance | None = None if step.has_failed else "outside"
        return reason("halted", step.link(lost[0]), stance, count=len(lost), tolerate=tolerate)

    def unapproved(self, need: Need, founding: bool) -> Reason | None:
        step, when = need.step, need.step.spec.approve
        if when is None or step.program.revision.restores is not None:
            return None
        if when == "after_canary" and not founding and canary_places(step) is not None:
            return None
        basis, revision = step.record.approvals.get(step.name, ("", 0))
        outdated = need.own_change and revision != step.program.revision.revision
        return _APPROVAL if basis != step.compiled.basis or outdated else None

    @staticmethod
    def behind_canary(need: Need, running: int, begun: bool) -> Reason | None:
        """A node that is broken already may use a canary's place, though it proves nothing."""
        step = need.step
        if (places := canary_places(step)) is None:
            return None
        passed_over = bool(named_canaries(step)) and need.sound and not (need.named or begun)
        return reason("canary", step.link()) if running >= places or passed_over else None


def named_canaries(step: PlannedStep) -> list[str]:
    """Those that are still to go."""
    return [name for name in step.canaries if name in step.wants.slots and not step.classes[name].is_done]


def canary_count(step: PlannedStep) -> int:
    canary = step.rollout.canary
    if not canary or step.record.is_rolling_back:
        return 0
    return (
        len(step.canaries) if isinstance(canary, tuple) else max(1, count_of(canary, len(step.wants.slots)))
    )


def canary_places(step: PlannedStep) -> int | None:
    """How many runs may be in flight: `None` once the canaries are through."""
    if not (wanted := canary_count(step)):
        return None
    count = step.progress.count
    if isinstance(step.rollout.canary, tuple):
        named = named_canaries(step)
        return len(named) if named or count["soaking"] or count["canary_away"] else None
    if count["proven"] >= wanted and not count["soaking"]:
        return None
    return wanted - count["proven"] - count["soaking"] - count["canary_away"]


def is_canary(need: Need) -> bool | None:
    """Whether the run tries the version for the others: `None` if no canary is wanted any more."""
    step = need.step
    if canary_places(step) is None:
        return None
    if isinstance(step.rollout.canary, tuple):
        return need.named
    return need.sound or not step.progress.count["sound"]


def trial_of(move: Move, canary: bool | None) -> tuple[bool | None, str]:
    """Whether the move is a canary's, and the lineage that it puts on probation.

    A retake goes on with whatever the task was trying. The repair of what has passed its rollout tries nothing.
    """
    task = move.step.task(move.slot)
    last, ended_at = task.last, move.step.record.ended_at
    trying = last is not None and last.position > ended_at
    if move.purpose == "retake" and last and trying:
        return last.trial or (False if last.repair else None), last.lineage
    if move.purpose != "run" or not move.starts:
        return canary, ""
    same = last and isinstance(move.want, Want) and last.fingerprint == move.want.fingerprint
    at_rest = ended_at > move.step.record.current.position
    passed = same and task.repairs and at_rest and last and not (trying and last.lineage)
    return canary, "" if passed else move.step.compiled.lineage
