"""Other accounts: finding them, becoming them, and letting them into the agent's folder."""

import grp
import os
import pwd
import stat
import sys
from pathlib import Path

from reconvene.domain.errors import ActionError

NO_ID = 0xFFFFFFFF

# Python is the one program on every node that can change accounts. As it starts, it ignores two signals and
# may set LC_CTYPE, neither of which is passed on.
_BECOME = """
import os, signal, sys
name, uid, gid, *command = sys.argv[1:]
with open("/proc/self/environ", "rb") as file:
    env = dict(entry.split(b"=", 1) for entry in file.read().split(b"\\0") if b"=" in entry)
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
try:
    os.initgroups(name, int(gid))
    os.setgid(int(gid))
    os.setuid(int(uid))
    os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "reconvene", *command], env)
except OSError as error:
    sys.exit(f"cannot run as {name}: {error.strerror}")
"""


def find_account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, OverflowError):
        raise ActionError(f"there is no user {user!r} on this node") from None


def owner_ids(owner: str) -> tuple[int, int]:
    """The ids for `user` or `user:group`. Without a group, the user's own; -1 leaves one as it is."""
    user, _, group = owner.partition(":")
    if user.isdecimal() and group:
        uid, gid = int(user), -1
    else:
        uid, gid = find_account(user)[2:4] if user else (-1, -1)
    if group:
        try:
            gid = int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
        except KeyError:
            raise ActionError(f"there is no group {group!r} on this node") from None
    if max(uid, gid) >= NO_ID:
        raise ActionError(f"the owner {owner!r} is out of range")
    return uid, gid


def become(account: pwd.struct_passwd) -> list[str]:
    """The words that make the command after them run as `account`, with its groups."""
    if os.geteuid() != 0:
        raise ActionError(f"cannot run as {account.pw_name!r}: the agent is not root")
    ids = [account.pw_name, str(account.pw_uid), str(account.pw_gid)]
    return [sys.executable, "-I", "-S", "-c", _BECOME, *ids]


def usual_environment(account: pwd.struct_passwd) -> dict[str, str]:
    name = account.pw_name
    return {"HOME": account.pw_dir, "USER": name, "LOGNAME": name, "SHELL": account.pw_shell or "/bin/sh"}


def own_environment() -> dict[str, str]:
    """This process's, without Reconvene's settings, and with what a service manager may have left out."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("RECONVENE_")}
    try:
        return usual_environment(pwd.getpwuid(os.geteuid())) | env
    except KeyError:  # a container may run under a bare number
        return env


def let_through(folder: Path) -> None:
    """Let anyone reach what is in `folder` by name, as far as its own mode allows."""
    folder.chmod(stat.S_IMODE(folder.stat().st_mode) | 0o011)


def can_reach(folder: Path, account: pwd.struct_passwd) -> bool:
    """Whether the modes of `folder` and all above it let `account` through."""
    groups = os.getgrouplist(account.pw_name, account.pw_gid)
    return all(
        each.st_mode & (0o100 if each.st_uid == account.pw_uid else 0o010 if each.st_gid in groups else 0o001)
        for each in map(os.stat, (folder, *folder.parents))
    )
