"""The production controller and agents, run in virtual time over simulated ports, with faults and invariants."""

from reconvene.replay.chaos.runs import replay_chaos
from reconvene.replay.history import replay_log
from reconvene.replay.report import InvariantError, ReplayReport, Violation
from reconvene.replay.rig import BROKER, CONTROLLER
from reconvene.replay.scenario import Simulation
from reconvene.replay.sweeps import replay_stack, sweep
from reconvene.replay.view import World
from reconvene.replay.world.host import Act

__all__ = [
    "BROKER",
    "CONTROLLER",
    "Act",
    "InvariantError",
    "ReplayReport",
    "Simulation",
    "Violation",
    "World",
    "replay_chaos",
    "replay_log",
    "replay_stack",
    "sweep",
]
