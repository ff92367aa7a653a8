"""Seeded runs in which everything goes wrong at once."""
