"""State is a fold of the log, and nothing else.

The fold never renders or plans, so an old log gives the same state under new code.
"""

from reconvene.projections.fold.dispatch import fold, fold_all

__all__ = ["fold", "fold_all"]
