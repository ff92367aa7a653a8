"""The loop that runs on each node."""
