"""One sequence of edits, commands and faults on a simulated fleet, which must then come to rest converged."""

from collections import Counter
from contextlib import suppress
from math import inf

from msgspec.structs import replace

from reconvene.adapters.stack_content import with_content_attached
from reconvene.domain.errors import InputError, OutageError, RejectedError
from reconvene.domain.spec import Stack
from reconvene.reconciler.commands.apply import apply, preview
from reconvene.replay import BROKER, CONTROLLER, Act, InvariantError, Simulation
from reconvene.replay.cuts import strike
from tests.edits.conflicts import conflict, crossed, holds_up_its_own_visit, is_wedged
from tests.edits.model import (
    ANYTHING,
    CRASHES,
    FAILS,
    MAIN,
    ONLY_ON,
    SIDE,
    THEMES,
    Files,
    NotApplicableError,
    describe,
    services,
    with_timing,
)

COMMANDS = ["cancel", "roll_back", "roll_back", "pause", "resume", "retry", "lock", "go_offline", "come_back"]
CUTS = ["cut_power", "cut_power_soon", "kill_service"]
FIRST_WITH_TIMING = 100_000
"""From this seed on, sequences use `around`, `reload`, `validate`, windows, selectors and `exec` too."""
_FLAGS = [{}, {}, {}, {}, {"now": True}, {"limit": "zone=a"}, {"limit": "n1,lb"}, {"limit": "!n2"}]
LULL_SECONDS = 0.3
LONGEST_REST_SECONDS = 15.0
OFFLINE_SECONDS = 9.0
REPAIR_ROUNDS = 4
EVENTS_SHOWN = 30


def stage(sim):
    """Have each version behave as its name says, and each service take a while to be ready."""

    def rule(issued, work):
        if issued.around:
            return Act(code=1) if work.actions[0].script == FAILS else None
        version = work.env.get("VERSION", "")
        flawed = version.endswith(f"{ONLY_ON}{issued.node}{FAILS}" if ONLY_ON in version else FAILS)
        return Act(code=1) if flawed and issued.purpose in ("run", "retake") else None

    def install(node):
        plain_install(node)
        box = sim.rig.boxes[node]
        box.warm_up = lambda service, context: 0.03
        box.lifetime = lambda service, context: (
            0.4 if context.env.get("VERSION", "").endswith(CRASHES) else inf
        )

    plain_install, sim.rig.install = sim.rig.install, install
    sim.rig.conduct.rules.append(rule)


class Sequence:
    """`choose` picks one of a list, and is the only source of chance besides the simulator's `seed`.

    A sequence with an odd seed keeps to one theme.
    """

    def __init__(self, choose, seed, files=Files):
        self._theme = THEMES[seed // 2 % len(THEMES)] if seed % 2 else ANYTHING
        self._has_timing = seed >= FIRST_WITH_TIMING
        if self._has_timing:
            self._theme = with_timing(self._theme)
        self.sim, self.files = Simulation(seed), files(choose, self._theme)
        self.pick = self.files.pick
        self.story, self.outages, self._flags = [], Counter(), {}
        self._applied, self._earlier = {SIDE: Stack(SIDE)}, []
        stage(self.sim)

    def begin(self):
        self._apply_all(allow=True)
        self._rest()

    def close(self):
        self.sim.rig.close()

    def tell(self):
        events = [event for event in self.sim.events if event.kind != "value_stored"][-EVENTS_SHOWN:]
        return "\n".join([*self.story, *(f"  {each.position:>5} {each.summary()[:200]}" for each in events)])

    def _say(self, text):
        self.story.append(f"[{self.sim.now:.2f}s, position {len(self.sim.rig.log.events)}] {text}")

    # Editing

    def edit(self):
        """Make up to three edits, and apply them together."""
        for _ in range(self.pick([1, 1, 2, 3])):
            stacks, group = dict(self.files.stacks), self.files.group
            try:
                self._say(getattr(self.files, self.pick(self._theme.edits))())
            except NotApplicableError:
                self.files.stacks, self.files.group = stacks, group
        self._flags = self.pick(_FLAGS) if self._has_timing else {}
        self._apply_all(allow=None)
        self._flags = {}
        if self._has_timing and self.pick([False, False, True]):
            self._say("exec on every node")
            self.sim.exec("all", "uptime")

    def _apply_all(self, allow):
        """A stack that gives up a service goes first, and is paused until the other has taken that."""
        changed = [stack for name, stack in self.files.stacks.items() if self._applied.get(name) != stack]
        givers = [each.name for each in changed if _names(self._applied.get(each.name)) - _names(each)]
        paused = givers if len(changed) > 1 else []
        for name in paused:
            self.sim.pause(name)
        for stack in sorted(changed, key=lambda each: each.name not in givers):
            try:
                self._apply(stack, allow)
            except InputError as error:
                self._say(f"refused: {error}")
                if stack.name not in self._applied:
                    raise
                self._revert(stack.name)
        for name in paused:
            self.sim.resume(name)

    def _revert(self, name):
        self.files.stacks[name] = self._applied[name]
        self.files.group = next(
            each for each in self.files.stacks[MAIN].groups if each not in ("spare", "lb")
        )
        if name == MAIN:
            self.files.stacks[SIDE] = self._applied[SIDE]

    def _apply(self, stack, allow):
        self._say(f"apply {self._flags or ''} " + "\n      ".join(describe(stack)))
        nodes = (stack if stack.name == MAIN else self._applied[MAIN]).nodes
        refused_at = []

        def decide(state):
            refused_at[:] = [state.copy()]
            return apply(state, stack, prune=True, **self._flags)

        try:
            self.sim.command(decide, with_content_attached(stack))
        except OutageError:
            self._check_conflict(refused_at[0], stack, nodes)
            if not (allow or self.pick([True, True, False])):
                raise InputError("the outage is not allowed") from None
            self._say("allow the outage")
            self.sim.apply(stack, prune=True, allow_outage=True, **self._flags)
        self._applied[stack.name] = stack
        self._earlier.append((stack, nodes))

    def _check_conflict(self, state, stack, nodes):
        if not (outages := preview(state, stack, prune=True, limit=self._flags.get("limit")).outages):
            raise InvariantError(11, "apply asked for --allow-outage, but the plan names no outage")
        kinds = set()
        for outage in outages:
            # After a rollback, the other stack may be at any of its earlier files.
            files = (
                [stack]
                if outage.stack == stack.name
                else [s for s, _ in self._earlier if s.name == outage.stack]
            )
            found = (conflict(outage.service, each, nodes, self._earlier) for each in reversed(files))
            if not (kind := next(filter(None, found), None)):
                raise InvariantError(0, f"apply was refused, but the files show no true conflict: {outage}")
            kinds.add(kind)
        self.outages.update(kinds)

    # Commands and faults

    def command(self, name):
        stack = self.pick(each for each in (MAIN, MAIN, SIDE) if each in self.sim.rig.past.revisions)
        node = self.pick(self.sim.rig.past.nodes)
        self._say(f"{name.replace('_', ' ')} {node if name in ('lock', 'go_offline') else stack}")
        try:
            match name:
                case "roll_back":
                    self.sim.rollback(stack)
                case "lock":
                    self.sim.lock(node)
                case "go_offline":
                    self.sim.partition(node)
                    self.sim.run(self.pick([0, OFFLINE_SECONDS]))
                case "come_back":
                    self._lift()
                case _:
                    getattr(self.sim, name)(stack)
        except (InputError, RejectedError) as error:
            self._say(f"refused: {error}")

    def fault(self, name):
        rig, node = self.sim.rig, self.pick(self.sim.rig.past.nodes)
        if name == "kill_service":
            self._say(f"kill the services of {node}")
            self.sim.run(0.001)  # a node that was just added gets its machine
            rig.boxes[node].daemons.clear()
            return
        victim = self.pick(["controller", "everything", "node", "node", "agent", "broker"])
        left = 0 if name == "cut_power" else self.pick(range(1, 120))
        self._say(f"cut the power of {victim} ({node}), {left} points from now")

        def count_down(place, what):
            nonlocal left
            if (left := left - 1) == 0:
                strike(rig, victim, node)

        if left:
            rig.fate.on_point = count_down
        else:
            strike(rig, victim, node)

    def _lift(self):
        self.sim.heal()
        for name, node in list(self.sim.rig.past.nodes.items()):
            if node.locked:
                self.sim.unlock(name)

    # Waiting

    def wait(self):
        """Let the rollout finish, or get just some of the way."""
        if events := self.pick([0, 0, 0, 0, 1, 2, 3, 5, 8, 13]):
            log = self.sim.rig.log.events
            goal = len(log) + events
            self.sim.rig.run(1.0, lambda: len(log) >= goal)
        else:
            self._rest()

    def _rest(self):
        rig, deadline = self.sim.rig, self.sim.now + LONGEST_REST_SECONDS
        while self.sim.now < deadline:
            position = len(rig.log.events)
            rig.run(LULL_SECONDS)
            if position == len(rig.log.events) and not self.sim.operator.attend():
                moving = any(stack.state == "converging" for stack in rig.survey.stacks.values())
                for name in [name for name, stack in rig.survey.stacks.items() if stack.state == "failed"]:
                    rig.judge.versions.judge_failed(name)
                if rig.broker.cut_off or not moving:
                    return

    def finish(self):
        sim = self.sim
        self._say("the faults stop, and a sound version is applied")
        sim.rig.fate.on_point = lambda place, what: None
        sim.power_on(CONTROLLER, BROKER)
        self._lift()
        self.files.mend()
        stuck = ""
        for _ in range(REPAIR_ROUNDS):
            refusals = []
            for name, stack in self.files.stacks.items():
                if stack.steps or name in sim.rig.past.revisions:
                    try:
                        self._apply(stack, allow=True)
                    except InputError as error:
                        refusals.append(f"{name} is refused: {error}")
                        self._give_way(SIDE)
                    with suppress(InputError):
                        sim.resume(name)
            states = sim.settle(0)
            while self._give_up_on_scripts():
                states = sim.settle(0)
            for name in [name for name, state in states.items() if state == "blocked" and not refusals]:
                self._allow_outage(self.files.stacks[name])
                self._lock_out(self.files.stacks[name])
            unfinished = [
                f"stack {name} stays {state}: {sim.status(name).reason}"
                for name, state in states.items()
                if state != "converged"
            ]
            if not (stuck := "; ".join([*refusals, *unfinished])):
                return
        raise InvariantError(10, f"the faults have stopped, but {stuck}")

    def _give_up_on_scripts(self):
        """No edit mends the `enter` or `leave` of a step that is gone from the file, so its failure is resolved."""
        failed = [each for each in self.sim.rig.state.all_brackets() if each.failure]
        for each in failed:
            self._say(f"resolve {each.task}")
            self.sim.resolve(*each.task[:2], each.subject, done=True)
        return failed

    def _allow_outage(self, stack):
        """A conflict that arose only after the apply blocks its stack until it is allowed."""
        if preview(state := self.sim.rig.state.copy(), stack, prune=True).outages:
            self._check_conflict(state, stack, self._applied[MAIN].nodes)
            self._say(f"allow the outage that blocks {stack.name}")
            self.sim.apply(stack, prune=True, allow_outage=True)

    def _lock_out(self, stack):
        """Do as the manual says when a broken node cannot be repaired before the others have gone on."""
        sim, nodes = self.sim, self._applied[MAIN].nodes
        status, services = sim.status(stack.name), sim.rig.state.services
        down = [each for each in status.down if not services[each.node][each.service].stopped]
        wedged = {each.node for each in down if is_wedged(each.service, stack, nodes)}
        remedies = [task.remedy or "" for task in status.tasks]
        wedged.update(
            each.node
            for each in status.down
            if any(remedy.startswith(f"reconvene node lock {each.node},") for remedy in remedies)
            and holds_up_its_own_visit(each.service, stack, nodes)
        )
        if wedged := wedged or crossed(down, stack):
            self._say(f"lock {sorted(wedged)} until the others are through")
            self.outages["none, but a broken node had to be locked"] += 1
            for node in sorted(wedged):
                sim.lock(node)
            sim.settle(0)
            self._lift()
            # A locked node that is down still counts against `min_available`.
            main = self.files.stacks[MAIN]
            groups = {name: replace(each, min_available=None) for name, each in main.groups.items()}
            self.files.stacks[MAIN] = replace(main, groups=groups)

    def _give_way(self, name):
        """A refused edit or a rollback has left the two files at odds, so one of them is emptied."""
        self.files.stacks[name] = Stack(name)


def _names(stack):
    return {each.name for step in (stack.steps.values() if stack else ()) for each in services(step)}


def play(sequence, cuts):
    """The moves of the state machine, in an order of the sequence's own choosing."""
    sequence.begin()
    for _ in range(sequence.pick([1, 2, 3, 4])):
        sequence.edit()
        if cuts and sequence.pick([True, False]):
            sequence.fault(sequence.pick(CUTS))
        sequence.wait()
        if sequence.pick([True, False, False]):
            sequence.command(sequence.pick(COMMANDS))
            sequence.wait()
    sequence.finish()
