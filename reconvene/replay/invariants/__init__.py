"""Checks on the log, the wire and the machines. They share no code with the planner that they judge."""
