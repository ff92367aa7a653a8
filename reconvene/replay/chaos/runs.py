"""Seeded runs in which everything goes wrong at once. Then the faults stop, and the fleet must converge."""

from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Unpack

from msgspec.structs import replace

from reconvene.domain.errors import InputError, RejectedError
from reconvene.domain.events import DriftDetected
from reconvene.domain.spec import Stack
from reconvene.replay.chaos.commands import Commands, Steering
from reconvene.replay.chaos.faults import Faults
from reconvene.replay.chaos.moves import Moves, fewest
from reconvene.replay.report import InvariantError, Progress, ReplayReport, Trial, Violation, tally
from reconvene.replay.scenario import Simulation
from reconvene.replay.trials import judge
from reconvene.replay.upgrades import Options, Start, Upgrade, unconverged

RUNS = 200
MOVES = (5, 30)
"""The fewest and the most faults and commands in one run."""
REPAIR_ROUNDS = 4
"""Attempts that were doomed before the faults stopped may still fail after a retry."""
SILENCE_SECONDS = 25.0
ECHOES = 100
"""Recorded messages that are played back at the end."""


def replay_chaos(
    stack: Stack,
    *,
    start: Start | None = None,
    runs: int = RUNS,
    seed: int = 0,
    jobs: int = 1,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> ReplayReport:
    """One run for each seed from `seed` up. Raises `InputError` if the stack would be refused."""
    upgrade, ends = Upgrade(stack, start, **options), dict[str, str]()
    gentle = upgrade.is_strict or upgrade.fail is not None

    def calmly(sim: Simulation) -> None:
        upgrade.apply(sim)
        ends.update(unconverged(sim, sim.settle()))
        upgrade.check_uncut(sim)

    command = upgrade.command("--chaos").replace("{seed}", str(seed))
    calm = judge(upgrade.prepare(0), calmly, "with no fault at all", command, refusable=True)
    if gentle and calm.violation:
        covered = "No fault was tried, since the rollout breaks even without one."
        return ReplayReport(
            "chaos", seed, 1, 0, {}, covered, False, (calm.violation,), services=calm.services
        )
    trials = _Trials(upgrade, gentle, converges=not ends)
    scope = (
        f"chaos runs, from seed {seed}, with power cuts, partitions, unreliable messages, failing writes, "
        + (
            "clock jumps, pauses and cancels"
            if gentle
            else "clock jumps, failing scripts, drift, lost journals and random commands"
        )
    )
    seeds, jobs = range(seed, seed + runs), 1 if upgrade.is_python else jobs
    report = tally(
        "chaos",
        seed,
        trials,
        seeds,
        jobs=jobs,
        possible=None,
        scope=scope,
        progress=progress,
        shrink=trials.shrink,
    )
    return replace(report, unconverged=ends)


class _Trials:
    def __init__(self, upgrade: Upgrade, gentle: bool, converges: bool) -> None:
        self._upgrade, self._gentle, self._converges = upgrade, gentle, converges

    def __call__(self, seed: int, record: Moves | None = None) -> Trial:
        upgrade = self._upgrade
        sim = upgrade.prepare(seed) if self._gentle else Simulation(seed)
        story = partial(
            chaos_run,
            stack=upgrade if self._gentle else upgrade.stack,
            converges=self._converges,
            record=record,
        )
        command = upgrade.command("--chaos").replace("{seed}", str(seed))
        return judge(sim, story, f"in the chaos run of seed {seed}", command)

    def shrink(self, seed: int, found: Violation) -> Violation:
        self(seed, whole := Moves())

        def breaks(kept: list[Hashable]) -> bool:
            nonlocal found
            also = self(seed, Moves(whole.dice, kept)).violation
            if also is None or also.invariant != found.invariant:
                return False
            found = replace(also, cut=f"{also.cut}, cut down to the moves that matter")
            return True

        fewest(whole.made, breaks)
        return found


def chaos_run(
    sim: Simulation, stack: Stack | Upgrade, converges: bool = True, record: Moves | None = None
) -> None:
    """The story of one chaos run. All of its chance comes from the simulation's seed."""
    chance, record = sim.rig.fate.random, record or Moves()
    commands = Steering(sim, stack) if isinstance(stack, Upgrade) else Commands(sim, stack)
    faults = Faults(sim, record, gentle=isinstance(stack, Upgrade))
    commands.begin()
    faults.begin()
    # A run that leaves most kinds of move out goes deeper into the rest.
    everything = [*commands.moves, *faults.moves]
    moves = [*chance.sample(everything, chance.randint(3, len(everything))), commands.favourite]
    for number in range(chance.randint(*MOVES)):
        with suppress(InputError, RejectedError):
            if record.makes(chance, number):
                chance.choice(moves)()
        record.choose(chance, ("wait", number))
        position = len(sim.rig.log.events) + chance.randint(1, 8)
        sim.rig.run(10 ** chance.uniform(-2.5, 1.2), partial(_has_reached, sim, position))
        if chance.random() < 0.5:
            sim.operator.attend()
        if chance.random() < 0.2:
            sim.rig.check_live_state()
    faults.end()
    if chance.random() < 0.2:
        sim.settle(0)
    for _ in range(REPAIR_ROUNDS):
        commands.repair()
        sim.settle(SILENCE_SECONDS)
        if not (stuck := _unconverged(sim)) or faults.destroyed_a_majority() or not converges:
            break
    else:
        raise InvariantError(10, f"the faults have stopped, but {stuck}")
    _echo(sim)


def _has_reached(sim: Simulation, position: int) -> bool:
    return len(sim.rig.log.events) >= position


def _unconverged(sim: Simulation) -> str:
    """What keeps the fleet from being as its stacks say, by status and by what runs on the machines."""
    rig = sim.rig
    for name in rig.state.stacks:
        if (status := sim.status(name)).state not in ("converged", "deleted"):
            return f"stack {name} stays {status.state}: {status.reason}"
    for done in (each for each in rig.past.in_effect.values() if each and each.node not in rig.absent):
        for service in rig.conduct.services(done):
            hosts = [node for node in rig.past.nodes if service in rig.boxes[node].daemons]
            if done.node not in hosts:
                return f"service {service} of step {done.step} is not running on {done.node}"
            for node in hosts if done.once else ():
                if (
                    node != done.node
                    and rig.boxes[node].daemons[service].context.env["RECONVENE_STEP"] == done.step
                ):
                    return f"service {service} of step {done.step} runs on {node} as well as on {done.node}"
    return ""


def _echo(sim: Simulation) -> None:
    """Play old messages back, to their own nodes and to others."""
    rig, chance = sim.rig, sim.rig.fate.random
    position, starts = len(rig.log.events), rig.conduct.watch.starts.total()
    sent = list(rig.wire.sent)
    for topic, payload in chance.choices(sent, k=ECHOES) if sent else ():
        elsewhere = chance.choice(sent)[0] if chance.random() < 0.1 else topic
        rig.later(chance.random(), rig.broker.deliver, elsewhere, payload)
    if rig.run(3, partial(_has_reached, sim, position + 1)):
        news = rig.log.events[position]
        if isinstance(news, DriftDetected) and rig.conduct.is_spoiled(
            rig.boxes[news.node], news.stack, news.step
        ):
            return  # real drift, whose periodic check has only now come round
        raise InvariantError(6, f"messages that were played back caused the event {news.kind}")
    if starts != rig.conduct.watch.starts.total():
        raise InvariantError(6, "messages that were played back started an action")
