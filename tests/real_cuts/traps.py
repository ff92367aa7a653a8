"""Runs in the agent, and stops it just before some of its calls to the file system.

A switch lasts a millisecond, so cuts that were only timed from outside would hardly ever fall in one.
"""

import os
import signal
import sys
from random import Random

CALLS = {"open", "os.mkdir", "os.chmod", "os.link", "os.symlink", "os.rename", "os.remove", "os.rmdir"}
CHANCES = {
    ".reconvene-link": 0.2,
    ".reconvene-partial": 0.15,
    ".part": 0.3,
    "/content": 0.01,
    "/proc/self/fd/": 0.01,
}
"""By the first of these that is in the call's arguments."""


def lay(armed, seed):
    """They act for as long as the file `armed` exists."""
    random = Random(seed)

    def hook(call, arguments):
        if call in CALLS:
            text = str(arguments)
            chance = next((chance for mark, chance in CHANCES.items() if mark in text), 0)
            if chance and random.random() < chance and os.path.exists(armed):
                signal.raise_signal(signal.SIGSTOP)

    sys.addaudithook(hook)
