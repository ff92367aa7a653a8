"""`make soak` runs the long form of the tests that have one."""

import os

SOAK = os.environ.get("RECONVENE_SOAK") == "1"
SOAK_CUTS = 400
"""Of a story that has thousands."""
