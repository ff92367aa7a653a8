"""Seeded runs in which everything goes wrong at once. Then the faults stop, and the fleet must converge."""

from contextlib import suppress
from functools import partial

from reconvene.domain.errors import InputError, RejectedError
from reconvene.domain.events import DriftDetected
from reconvene.domain.spec import Stack
from reconvene.replay.chaos.commands import Commands
from reconvene.replay.chaos.faults import Faults
from reconvene.replay.report import InvariantError, Progress, ReplayReport, Trial, tally
from reconvene.replay.scenario import Simulation
from reconvene.replay.sweeps import command_for, judge

RUNS = 200
MOVES = (5, 30)
"""The fewest and the most faults and commands in one run."""
REPAIR_ROUNDS = 4
"""Attempts that were doomed before the faults stopped may still fail after a retry."""
SILENCE_SECONDS = 25.0
ECHOES = 100
"""Recorded messages that are played back at the end."""


def replay_chaos(
    stack: Stack, *, runs: int = RUNS, seed: int = 0, jobs: int = 1, progress: Progress | None = None
) -> ReplayReport:
    """One run for each seed from `seed` up. Raises `InputError` if the stack would be refused."""
    with Simulation() as calm:
        calm.apply(stack)
        try:
            converges = calm.settle()[stack.name] == "converged"
        except InvariantError:
            converges = True
    run, seeds = partial(_trial, stack, converges), range(seed, seed + runs)
    scope = (
        f"chaos runs, from seed {seed}, with power cuts, partitions, unreliable messages, failing writes, "
        "clock jumps, failing scripts, drift, lost journals and random commands"
    )
    return tally("chaos", seed, run, seeds, jobs=jobs, possible=None, scope=scope, progress=progress)


def _trial(stack: Stack, converges: bool, seed: int) -> Trial:
    story = partial(chaos_run, stack=stack, converges=converges)
    command = f"{command_for(stack)} --chaos --cuts 1 --seed {seed}"
    return judge(Simulation(seed), story, f"in the chaos run of seed {seed}", command)


def chaos_run(sim: Simulation, stack: Stack, converges: bool = True) -> None:
    """The story of one chaos run. All of its chance comes from the simulation's seed."""
    chance = sim.rig.fate.random
    commands, faults = Commands(sim, stack), Faults(sim)
    commands.begin()
    if chance.random() < 0.5:
        sim.settle(0)
    faults.begin()
    # A run that leaves most kinds of move out goes deeper into the rest.
    everything = [*commands.moves, *faults.moves]
    moves = [*chance.sample(everything, chance.randint(3, len(everything))), commands.revise]
    for _ in range(chance.randint(*MOVES)):
        with suppress(InputError, RejectedError):
            chance.choice(moves)()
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
    for done in filter(None, rig.past.in_effect.values()):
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
