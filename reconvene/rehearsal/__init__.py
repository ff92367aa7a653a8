"""Finds scripts that are not safe to repeat, on real processes."""

from reconvene.rehearsal.search import RUN_SECONDS, replay_real
from reconvene.rehearsal.verdicts import RealReport, Unsafe

__all__ = ["RUN_SECONDS", "RealReport", "Unsafe", "replay_real"]
