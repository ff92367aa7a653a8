"""Reconvene rolls software out to a fleet of Linux machines, and carries on after any crash.

The names listed here, and `reconvene.testing`, are the public API; every other module is private. They are
imported on first use, so that an agent loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reconvene.domain.version import VERSION as __version__

if TYPE_CHECKING:
    from reconvene.api.agent import Agent, signal_agent
    from reconvene.api.backup import restore
    from reconvene.api.controller import Controller
    from reconvene.api.dashboard import dashboard
    from reconvene.api.files import load, schema, validate
    from reconvene.api.fleet import Fleet, open
    from reconvene.api.local import LocalFleet, up
    from reconvene.api.replay import read_log, replay_chaos, replay_log, replay_stack
    from reconvene.domain.errors import (
        ConfirmationError,
        DeposedError,
        Error,
        FormatError,
        HistoryChangedError,
        InputError,
        OutageError,
        RejectedError,
        StoreError,
        SupersededError,
        WaitTimeoutError,
    )
    from reconvene.domain.events import Event
    from reconvene.domain.quorum import Change, Cluster, Endpoint, Member, Observation
    from reconvene.domain.spec import (
        Call,
        File,
        Group,
        Node,
        Quorum,
        Ready,
        Reboot,
        Rollout,
        Run,
        Service,
        Stack,
        Step,
        Stop,
        Tls,
        WaitForSignal,
    )
    from reconvene.domain.views import (
        Applied,
        Cause,
        DownService,
        Explanation,
        FileDiff,
        FleetStatus,
        NodeStatus,
        OpenAttempt,
        Outage,
        Plan,
        PlannedTasks,
        Refused,
        ServiceCount,
        StackStatus,
        StepStatus,
        TaskStatus,
        Verification,
        Why,
    )
    from reconvene.reconciler.agent.context import Invocation
    from reconvene.reconciler.ports import QuorumDriver
    from reconvene.rehearsal import RealReport, Unsafe, replay_real
    from reconvene.replay.report import ReplayReport, Violation

_MODULES = {
    "api.dashboard": "dashboard",
    "replay.report": "ReplayReport Violation",
    "rehearsal": "RealReport Unsafe replay_real",
    "api.replay": "read_log replay_chaos replay_log replay_stack",
    "api.local": "LocalFleet up",
    "api.backup": "restore",
    "api.agent": "Agent signal_agent",
    "api.controller": "Controller",
    "api.fleet": "Fleet open",
    "api.files": "load schema validate",
    "domain.errors": "ConfirmationError DeposedError Error FormatError InputError RejectedError StoreError "
    "HistoryChangedError OutageError SupersededError WaitTimeoutError",
    "domain.events": "Event",
    "domain.quorum": "Change Cluster Endpoint Member Observation",
    "domain.spec": "Call File Group Node Quorum Ready Reboot Rollout Run Service Stack Step Stop Tls "
    "WaitForSignal",
    "domain.views": "Applied Cause DownService Explanation FileDiff FleetStatus NodeStatus OpenAttempt Outage Plan "
    "PlannedTasks Refused ServiceCount StackStatus StepStatus TaskStatus Verification Why",
    "reconciler.agent.context": "Invocation",
    "reconciler.ports": "QuorumDriver",
}

__all__ = [
    "Agent",
    "Applied",
    "Call",
    "Cause",
    "Change",
    "Cluster",
    "ConfirmationError",
    "Controller",
    "DeposedError",
    "DownService",
    "Endpoint",
    "Error",
    "Event",
    "Explanation",
    "File",
    "FileDiff",
    "Fleet",
    "FleetStatus",
    "FormatError",
    "Group",
    "HistoryChangedError",
    "InputError",
    "Invocation",
    "LocalFleet",
    "Member",
    "Node",
    "NodeStatus",
    "Observation",
    "OpenAttempt",
    "Outage",
    "OutageError",
    "Plan",
    "PlannedTasks",
    "Quorum",
    "QuorumDriver",
    "Ready",
    "RealReport",
    "Reboot",
    "Refused",
    "RejectedError",
    "ReplayReport",
    "Rollout",
    "Run",
    "Service",
    "ServiceCount",
    "Stack",
    "StackStatus",
    "Step",
    "StepStatus",
    "Stop",
    "StoreError",
    "SupersededError",
    "TaskStatus",
    "Tls",
    "Unsafe",
    "Verification",
    "Violation",
    "WaitForSignal",
    "WaitTimeoutError",
    "Why",
    "__version__",
    "dashboard",
    "load",
    "open",
    "read_log",
    "replay_chaos",
    "replay_log",
    "replay_real",
    "replay_stack",
    "restore",
    "schema",
    "signal_agent",
    "up",
    "validate",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            globals()[name] = value = getattr(import_module(f"reconvene.{module}"), name)
            return value
    raise AttributeError(f"module 'reconvene' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
