"""Warnings: what is legal, and almost surely not meant. Nothing here changes what a stack does."""

from reconvene.projections.slips.neighbours import shared_nodes
from reconvene.projections.slips.stack import slips_in

__all__ = ["shared_nodes", "slips_in"]
