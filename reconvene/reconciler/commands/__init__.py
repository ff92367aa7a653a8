"""Deciders for what operators ask: each takes the state and returns events, or raises."""
