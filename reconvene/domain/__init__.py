"""Frozen values that every other layer shares. No clocks, randomness or I/O."""
