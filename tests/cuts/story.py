"""One run: a sequence of edits and commands under cuts, which must then converge with nothing lost."""

from collections import Counter
from functools import partial
from random import Random
from typing import get_args

from reconvene.domain import events as e
from reconvene.domain.errors import InputError, RejectedError
from reconvene.reconciler import content, revisions
from reconvene.reconciler.commands import apply, users
from reconvene.replay import CONTROLLER, InvariantError
from reconvene.replay.rig import OPERATOR
from reconvene.replay.view import World
from reconvene.replay.world.store import SimStore
from tests.cuts.cargo import Cargo
from tests.cuts.power import Power
from tests.edits.model import MAIN
from tests.edits.seeds import judged
from tests.edits.sequence import COMMANDS, Sequence

GIVEN_UP = "cut short more than"
DELIVERY_SECONDS = 120.0


class Run(Sequence):
    def __init__(self, seed):
        super().__init__(Random(seed).choice, seed, Cargo)
        self.power = Power(self.sim.rig, seed)
        self.sim.rig.receiver.kinds = self.pick([(), get_args(e.NoticeKind)])
        self.sim.operator.looks = self.pick([False, False, True])
        self._users, self._retried = set(), 0

    def play(self, cuts=True):
        if cuts:
            self.sim.rig.fate.on_point = self.power.passes
        self.begin()
        for _ in range(self.pick([2, 3, 4, 5])):
            if self._has_a_carrier() and self.pick([True, False]):
                self._say(self.files.load())
            self.edit()
            self.wait()
            self.pick([self._steer, self._steer, self._roll_back_to, self._collect, self._change_users])()
            self.wait()
            self._retry()
        self.finish()
        self._await_answers()
        if cuts:
            self.sim.power_off(CONTROLLER, *self.sim.rig.boxes)  # so that only what is on disk is seen
        for loss in (*self._lost_from_the_store(), *self._lost_notices(), *self._lost_files()):
            raise InvariantError(1, loss)

    def counts(self):
        events = self.sim.events
        results = [each.result for each in events if isinstance(each, e.AttemptClosed)]
        applied = Counter(each.stack for each in events if isinstance(each, e.RevisionApplied))
        return self.power.counts + Counter(
            {
                "runs": 1,
                "upgrades": applied.total() - len(applied),
                "attempts": len(results),
                "attempts given up after five resumptions": sum(GIVEN_UP in each.error for each in results),
                "attempts held": sum(each.outcome == "interrupted" for each in results),
            }
        )

    # What the operator does

    def _has_a_carrier(self):
        return any(not step.once for stack in self.files.stacks.values() for step in stack.steps.values())

    def _steer(self):
        self.command(self.pick(COMMANDS))

    def _retry(self):
        """As a person would who read that an attempt was cut short too often."""
        events = self.sim.events
        closed = [each for each in events[self._retried :] if isinstance(each, e.AttemptClosed)]
        self._retried = len(events)
        for stack in sorted({each.stack for each in closed if GIVEN_UP in each.result.error}):
            self._try(f"retry {stack}", partial(self.sim.retry, stack))

    def _roll_back_to(self):
        state = self.sim.rig.state.copy()
        number = self.pick(state.stacks[MAIN].index)
        to = self._ask(lambda store: revisions.earlier(store, state, MAIN, number))
        decide = partial(apply.rollback, name=MAIN, to=to)
        self._try(f"roll {MAIN} back to {number}", lambda: self.sim.command(decide, to.revision))

    def _collect(self):
        """It goes on beside whatever comes next."""
        self._say(f"gc, keeping {(keep := self.pick([0, 0, 1]))}")
        rig = self.sim.rig
        rig.spawn(OPERATOR, lambda process: content.collect(SimStore(rig.log, process), keep))

    def _change_users(self):
        name = self.pick(["ann", "bo"])
        self._say(f"{'remove' if name in self._users else 'add'} user {name}")
        if name in self._users:
            self.sim.command(partial(users.remove, name=name))
        else:
            digest, now = self.sim.rig.sources.new_id(), self.sim.clock
            self.sim.command(lambda state: users.add(state, name, "read", digest, None, now))
        self._users ^= {name}

    def _try(self, what, command):
        self._say(what)
        try:
            command()
        except (InputError, RejectedError) as error:
            self._say(f"refused: {error}")

    def _ask(self, question):
        """Read the store from a process that no cut reaches."""
        rig, answers = self.sim.rig, []

        async def main(process):
            answers.append(await question(SimStore(rig.log, process)))

        rig.spawn("a reader", main)
        rig.run(1, lambda: answers)
        return answers[0]

    # What the invariants do not look at

    def _await_answers(self):
        rig = self.sim.rig
        if not rig.run(DELIVERY_SECONDS, lambda: not (rig.state.outbox or rig.state.execs)):
            raise InvariantError(10, "a notice is never delivered, or an ad-hoc command never answered")

    def _lost_from_the_store(self):
        state = self.sim.rig.state

        async def newest():
            return state

        yield from self._ask(lambda store: content.problems_in(store.content, newest))
        if (found := {each.user for each in state.users.values()}) != self._users:
            yield f"the users are {sorted(found)}, not {sorted(self._users)}"

    def _lost_notices(self):
        taken, kinds = {each.position for each in self.sim.rig.receiver.taken.values()}, ()
        for event in self.sim.events:
            if isinstance(event, e.NoticesChosen):
                kinds = event.kinds
            elif isinstance(event, e.NoticeRaised) and event.notice in kinds and event.position not in taken:
                yield f"the notice at position {event.position} never reached the receiver"

    def _lost_files(self):
        rig = self.sim.rig
        world = World(rig, MAIN)
        for step in (step for stack in self.files.stacks.values() for step in stack.steps.values()):
            wanted = [each for action in step.do for each in self.files.texts.get(action, {}).items()]
            for node in sorted(rig.past.files.members(step.groups)):
                yield from (f"{node} lacks {path}" for path, text in wanted if world.file(node, path) != text)


def try_run(seed, cuts=True):
    """The run's finding, whose invariant is `None` if there is nothing to tell, and its counts."""
    run = Run(seed)
    return judged(run, partial(Run.play, cuts=cuts), seed), run.counts()
