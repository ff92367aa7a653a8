"""What the controller and the agent need from outside. Real and simulated adapters keep the same contracts.

Monotonic time is the event loop's own, and so needs no port.
"""

from reconvene.reconciler.ports.content import Content
from reconvene.reconciler.ports.host import (
    Context,
    Exit,
    Files,
    Host,
    Machine,
    Mailbox,
    NotReady,
    Scripts,
    Services,
    ServiceState,
    Vet,
)
from reconvene.reconciler.ports.journal import Journal
from reconvene.reconciler.ports.quorum import QuorumDriver
from reconvene.reconciler.ports.sources import Cipher, Sources
from reconvene.reconciler.ports.store import Store
from reconvene.reconciler.ports.transport import Connection, Transport

__all__ = [
    "Cipher",
    "Connection",
    "Content",
    "Context",
    "Exit",
    "Files",
    "Host",
    "Journal",
    "Machine",
    "Mailbox",
    "NotReady",
    "QuorumDriver",
    "Scripts",
    "ServiceState",
    "Services",
    "Sources",
    "Store",
    "Transport",
    "Vet",
]
