"""The loop that turns the log and the nodes' reports into work."""
