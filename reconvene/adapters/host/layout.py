"""What is where in an agent's folder."""

import os
import pwd
from pathlib import Path

from reconvene.adapters.host import access, accounts
from reconvene.adapters.host.disk import make_folders


class Layout:
    """All of it is private to the agent's account, until a step names another."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).resolve()
        self.work = self.root / "work"
        self.scripts = self.root / "scripts"
        self.probes = self.root / "probes"
        self.services = self.root / "services"
        self.service_notes = self.root / "service-notes"
        self.signals = self.root / "signals"
        self.content = self.root / "content"
        self.warm = self.root / "warm"
        """Made by each agent once the services that it started again are ready."""

    def create(self) -> None:
        for folder in (self.root, self.work, self.signals):
            make_folders(folder, sync=True, mode=0o700)
        for folder in (self.scripts, self.probes, self.services, self.service_notes):
            make_folders(folder, sync=False, mode=0o700)

    def admit(self, account: pwd.struct_passwd) -> None:
        """Let `account` work and leave signals. The journal and raw output are still kept by their modes."""
        self.create()
        for folder in (self.root, self.scripts, self.probes, self.services):
            accounts.let_through(folder)
        for folder in (self.work, self.signals):
            access.let_write(folder, account)
